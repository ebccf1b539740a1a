"""flash-linear-attention's chunked attentions, and the smaller kernels around them."""

import torch
import torch.nn.functional as functional

from libraries.answers import Answer, with_gradients

# Two chunks of 64, of which the second is not full.
SHAPE = (1, 80, 1, 32)


def fla_gla() -> Answer:
    from fla.ops.gla import chunk_gla
    from fla.ops.gla.naive import naive_recurrent_gla

    q, k, v, gates = torch.randn(4, *SHAPE)
    return with_gradients(
        lambda *inputs: chunk_gla(*inputs, output_final_state=True),
        lambda *inputs: naive_recurrent_gla(*inputs, output_final_state=True),
        *(q, k, v, functional.logsigmoid(gates) / 16),
    )


def fla_gated_delta_rule() -> Answer:
    """Some configs of the last backward kernel overwrite their input `dv`, as scratch."""
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule
    from fla.ops.gated_delta_rule.naive import naive_recurrent_gated_delta_rule

    def library(q, k, v, g, beta):
        return chunk_gated_delta_rule(q, k, v, g=g, beta=beta, output_final_state=True)

    def reference(q, k, v, g, beta):
        return naive_recurrent_gated_delta_rule(q, k, v, g=g, beta=beta, output_final_state=True)

    (q, k, v), (gates, beta) = torch.randn(3, *SHAPE), torch.randn(2, *SHAPE[:3])
    k, gates = functional.normalize(k, dim=-1), functional.logsigmoid(gates) / 16
    return with_gradients(library, reference, q, k, v, gates, beta.sigmoid())


def fla_cumsum() -> Answer:
    from fla.ops.utils.cumsum import chunk_global_cumsum

    inputs = torch.randn(SHAPE[:3]), torch.randn(SHAPE)
    return Answer([chunk_global_cumsum(e) for e in inputs], [e.cumsum(1) for e in inputs])


def fla_l2norm() -> Answer:
    from fla.modules.norm.l2norm import l2norm

    return with_gradients(l2norm, lambda x: functional.normalize(x, dim=-1), torch.randn(20, 96))


OPERATIONS = (fla_gla, fla_gated_delta_rule, fla_cumsum, fla_l2norm)
