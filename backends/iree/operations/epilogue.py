"""Fuses an elementwise op to an operation's result, as a model does with a bias.

It multiplies by a broadcast row of signs. That rounds nothing, so the operation's own reference and
tolerance still hold.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tiletune.backends.iree.calls import FunctionSignature
from tiletune.backends.iree.matchers import indexing_maps
from tiletune.backends.iree.operations.description import dtype_of, module_text, type_of
from tiletune.backends.iree.program import IreeProgram
from tiletune.spaces.dtypes import is_float
from tiletune.spaces.verification import Case
from tiletune.spaces.workload import Buffer


def with_epilogue(program: IreeProgram, body: str) -> IreeProgram:
    """`body` is that of the operation's description."""
    (result,) = program.signature.results
    signs = Buffer("signs", result.shape[-1:], result.dtype, "input")
    signature = FunctionSignature((signs, *program.signature.buffers))
    loops = [f"d{axis}" for axis in range(len(result.shape))]
    iterators = ", ".join(['"parallel"'] * len(loops))
    tensor, dtype = type_of(result), dtype_of(result)
    body += f"""
%signed_empty = tensor.empty() : {tensor}
%signed = linalg.generic {{{indexing_maps(loops, [loops, loops[-1:], loops])},
  iterator_types = [{iterators}]}}
  ins(%result, %signs : {tensor}, {type_of(signs)}) outs(%signed_empty : {tensor}) {{
^bb0(%value: {dtype}, %sign: {dtype}, %unused: {dtype}):
  %product = {"arith.mulf" if is_float(result.dtype) else "arith.muli"} %value, %sign : {dtype}
  linalg.yield %product : {dtype}
}} -> {tensor}"""
    return replace(
        program,
        module=module_text(signature, body, "%signed"),
        signature=signature,
        case=partial(_signed_case, program, signs),
    )


def _signed_case(program: IreeProgram, signs: Buffer) -> Case:
    case, row = program.case(), np.random.default_rng(0).choice([-1, 1], signs.shape)
    expected = {
        name: replace(each, values=each.values * row.astype(each.values.dtype))
        for name, each in case.expected.items()
    }
    inputs = {**case.inputs, signs.name: row.astype(signs.dtype)}
    return replace(case, inputs=inputs, expected=expected)
