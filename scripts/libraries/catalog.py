"""Every operation by name, and the configs that give wrong answers in them."""

from collections.abc import Callable, Mapping
from typing import Any

from libraries import fla, gemlite, liger, mamba, torchao
from libraries.answers import Answer

Operation = Callable[[], Answer]

LIBRARIES: dict[str, tuple[Operation, ...]] = {
    each.__name__.rpartition(".")[2]: each.OPERATIONS
    for each in (mamba, fla, liger, gemlite, torchao)
}
FEW = (
    "mamba_state_passing",
    "fla_l2norm",
    "liger_dyt",
    "gemlite_gemm_split_k",
    "torchao_mixed_mm",
)

# By kernel, at this package's sizes. `library_check.py --each-config` proves that these are wrong,
# and that no others are.
WRONG: dict[str, Callable[[Mapping[str, Any]], bool]] = {
    # It finds a group's scales by k * BLOCK_K * stride // 64. With a block of half a group, every
    # other step starts in the middle of a row of scales, and the last reads past their end.
    "_mixed_mm_kernel": lambda config: config["BLOCK_K"] == 32,
}


def is_wrong(kernel: str, config: Mapping[str, Any]) -> bool:
    return kernel in WRONG and WRONG[kernel](config)


def select(names: list[str]) -> list[tuple[str, Operation]]:
    """The operations with these names or of these libraries, or else all, each with its library."""
    every = [(library, each) for library, operations in LIBRARIES.items() for each in operations]
    known = [*LIBRARIES, *(each.__name__ for _, each in every)]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    return [(lib, each) for lib, each in every if not names or {lib, each.__name__} & set(names)]
