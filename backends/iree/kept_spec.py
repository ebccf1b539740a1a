"""Makes a user's tuning spec a part of the one that tiletune writes."""

import re
from pathlib import Path
from typing import Any

from tiletune.backends.iree.guards import OP
from tiletune.backends.iree.model import mlir
from tiletune.backends.iree.spec import KEPT_ENTRY_POINT
from tiletune.common.errors import InputError
from tiletune.common.user_files import read_text

MAX_SPEC_MIB = 64
_ENTRY_POINT = "iree_codegen.tuning_spec_entrypoint"


def kept_sequences(path: Path) -> str:
    """Its named sequences under names of their own, and KEPT_ENTRY_POINT to run them."""
    with mlir.context() as ir:
        try:
            module = ir.Module.parse(read_text(path, max_mib=MAX_SPEC_MIB))
        except ir.MLIRError as error:
            raise InputError(f"{path} is no tuning spec. {error}") from None
        sequences = [op for op in module.body if op.operation.name == "transform.named_sequence"]
        starts = [op for op in sequences if _ENTRY_POINT in op.attributes]
        starts = starts or [op for op in sequences if mlir.symbol(op) == "__kernel_config"]
        if len(starts) != 1 or len(sequences) != len(module.body.operations):
            raise InputError(
                f"To be kept, {path} must be one module of named sequences, with one entry point "
                "such as @__kernel_config."
            )
        (start,) = starts
        if _ENTRY_POINT in start.attributes:
            del start.attributes[_ENTRY_POINT]
        names = "|".join(re.escape(mlir.symbol(op)) for op in sequences)
        text = "".join(f"{op.get_asm(use_local_scope=True)}\n" for op in sequences)
        renamed = re.sub(rf'@("?)({names})(?![\w$.])', r"@\1users_\2", text)
        return renamed + _entry_point(start)


def _entry_point(start: Any) -> str:
    call = (
        f'transform.include @"users_{mlir.symbol(start)}" failures(propagate) (%function) : ({OP})'
    )
    returns = bool(start.attributes["function_type"].value.results)
    return f"""\
transform.named_sequence @{KEPT_ENTRY_POINT}(%function: {OP} {{transform.consumed}}) {{
  {call} -> {OP if returns else "()"}
  transform.yield
}}

"""
