"""What an operation returns, and how that is judged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Answer:
    """`tolerance` is a share of the largest magnitude in each right tensor."""

    results: list[Tensor]
    right: list[Tensor]
    tolerance: float = 1e-4

    def error(self) -> float:
        shares = []
        for result, right in zip(self.results, self.right, strict=True):
            assert result.shape == right.shape, (result.shape, right.shape)
            shares.append((result.double() - right.double()).abs().max() / right.abs().max())
        # Unlike Python's, this maximum keeps a NaN.
        return torch.stack(shares).max().item()

    def is_right(self) -> bool:
        return self.error() <= self.tolerance


def with_gradients(
    library: Callable[..., Any], reference: Callable[..., Any], *inputs: Tensor
) -> Answer:
    """Both functions' outputs, and their gradients for every input."""
    found = []
    for function in (library, reference):
        leaves = [each.clone().requires_grad_() for each in inputs]
        outputs = function(*leaves)
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        generator = torch.Generator().manual_seed(1)
        upstream = [torch.randn(each.shape, generator=generator) for each in outputs]
        gradients = torch.autograd.grad(outputs, leaves, upstream)
        found.append([each.detach() for each in (*outputs, *gradients)])
    return Answer(*found)
