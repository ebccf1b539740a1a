"""Attention as `iree_linalg_ext.attention`."""

from tiletune.backends.iree.matchers import attention_matcher, indexing_maps, of_any_size
from tiletune.backends.iree.operations.description import Description, NamedLoops, type_of
from tiletune.spaces.iree.root_ops import AttentionRoot
from tiletune.spaces.operations.attention import Attention
from tiletune.spaces.targets import Target

# Query, key, value, scale and output.
_OPERANDS = (("b", "m", "k1"), ("b", "k2", "k1"), ("b", "k2", "n"), (), ("b", "m", "n"))
# Inside a dispatch, the op also carries each query's running maximum and sum.
_ONLINE_OPERANDS = (*_OPERANDS, ("b", "m"), ("b", "m"))


def describe_attention(attention: Attention, target: Target) -> Description:
    batch, queries, keys, depth = attention.shape
    query, key, value, output = map(type_of, attention.buffers())
    loops = NamedLoops({"b": batch, "m": queries, "k1": depth, "k2": keys, "n": depth})
    body = f"""\
%scale = arith.constant {attention.scale:.9e} : {attention.dtype}
%empty = tensor.empty() : {output}
%result = iree_linalg_ext.attention <{indexing_maps(loops.extents, _OPERANDS)}>
  ins(%query, %key, %value, %scale : {query}, {key}, {value}, {attention.dtype})
  outs(%empty : {output}) {{
^bb0(%score: f32):
  iree_linalg_ext.yield %score : f32
}} -> {output}"""
    loops = loops.without_unit_dims()
    root = AttentionRoot(
        sizes=loops.sizes,
        batch=loops.positions("b"),
        m=loops.positions("m"),
        k1=loops.positions("k1"),
        k2=loops.positions("k2"),
        n=loops.positions("n"),
        input_dtype=attention.dtype,
    )
    operands = [loops.among(*each) for each in _ONLINE_OPERANDS]
    maps = indexing_maps(loops.extents, operands)
    exact, any_size = (attention_matcher(each, maps) for each in (root, of_any_size(root)))
    return Description(body, root, exact, any_size, loops.indexing(operands))
