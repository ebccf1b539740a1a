"""All that is stubbed or mended so that the libraries run with no GPU. No kernel is changed.

`torch.cuda.is_available()` stays false and Triton gets no driver, so tiletune sees a plain
interpreter.
"""

import ast
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

Execute = Callable[[], None]

# Some kernels start a program for each multiprocessor. Two give partial sums, and are quick.
# No GPU has this name, so gemlite loads none of the winners that it ships.
GPU = SimpleNamespace(name="none", major=8, minor=0, multi_processor_count=2)
SHARED_MEMORY_BYTES = 163 * 1024


def answer_cuda_queries(cuda: ModuleType, execute: Execute) -> None:
    execute()
    cuda.get_device_properties = lambda device=None: GPU
    cuda.get_device_capability = lambda device=None: (GPU.major, GPU.minor)
    cuda.device.__enter__ = cuda.device.__exit__ = lambda *_: None


def skip(package: ModuleType, execute: Execute) -> None:
    """mamba_ssm's `__init__` imports its CUDA extension and models. The kernels need neither."""


def lend_a_driver(utilities: ModuleType, execute: Execute) -> None:
    """gemlite asks Triton's driver for the vendor on import, and for shared memory when pruning."""
    from triton.runtime import driver

    stub = SimpleNamespace(
        get_current_target=lambda: SimpleNamespace(backend="cuda"),
        utils=SimpleNamespace(
            get_device_properties=lambda _: {"max_shared_mem": SHARED_MEMORY_BYTES}
        ),
    )
    driver.set_active(stub)
    try:
        execute()
    finally:
        driver.set_active(None)
    utilities.driver = SimpleNamespace(active=stub)


def add_fp4_table(gemv: ModuleType, execute: Execute) -> None:
    """gemlite keeps this table for each GPU. Kernels for integer weights get it, but ignore it."""
    import torch

    execute()
    gemv.fp4_mapping = {None: torch.zeros(16, dtype=torch.int8)}


def leave_out_extensions(torchao: ModuleType, execute: Execute) -> None:
    os.environ["TORCHAO_FORCE_SKIP_LOADING_SO_FILES"] = "1"
    execute()


def claim_cuda(dyt: ModuleType, execute: Execute) -> None:
    """Liger's DyT counts multiprocessors only for the kinds of device that it knows."""
    execute()
    dyt.infer_device = lambda: "cuda"


def add_tanh(libdevice: ModuleType, execute: Execute) -> None:
    """The interpreter has no libdevice."""
    execute()

    @functools.wraps(libdevice.tanh)
    def tanh(x: Any) -> Any:
        import numpy as np

        return type(x)(type(x.handle)(np.tanh(x.handle.data), x.handle.dtype), x.type)

    libdevice.tanh = tanh


def _count_loops_in_tensors(interpreter: ModuleType) -> None:
    """The compiler makes a loop's counter a tensor, which has `to`. The interpreter's is an int."""

    def counters(numbers: range) -> Iterator[Any]:
        return map(interpreter.interpreter_semantic.to_tensor, numbers)

    def visit_for(transformer: ast.NodeTransformer, loop: ast.For) -> ast.For:
        transformer.generic_visit(loop)
        if isinstance(loop.iter, ast.Call) and ast.unparse(loop.iter.func) in ("range", "tl.range"):
            loop.iter = ast.Call(ast.Name("_tensor_counters", ast.Load()), [loop.iter], [])
        return loop

    # A kernel sees the globals of the interpreter's module.
    interpreter._tensor_counters = counters
    interpreter.ASTTransformer.visit_For = visit_for


def _save_time(interpreter: ModuleType) -> None:
    """Leaves out work that changes no result, and takes most of a small launch's time."""
    # A GPU checks for overflow only when debugging.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # Each call of a function such as `tl.sum` patches the whole language again.
    call, launch = interpreter.InterpretedFunction.__call__, interpreter.GridExecutor.__call__
    patched: set[int] = set()

    def launch_afresh(executor: Any, *args: Any, **kwargs: Any) -> Any:
        patched.clear()
        return launch(executor, *args, **kwargs)

    def call_patching_once(function: Any, *args: Any, **kwargs: Any) -> Any:
        if id(function.fn.__globals__) in patched:
            return function.rewrite()(*args, **kwargs)
        patched.add(id(function.fn.__globals__))
        return call(function, *args, **kwargs)

    interpreter.GridExecutor.__call__ = launch_afresh
    interpreter.InterpretedFunction.__call__ = call_patching_once


def mend_interpreter(interpreter: ModuleType, execute: Execute) -> None:
    execute()
    _count_loops_in_tensors(interpreter)
    _save_time(interpreter)


AROUND_IMPORT: dict[str, Callable[[ModuleType, Execute], None]] = {
    "torch.cuda": answer_cuda_queries,
    "mamba_ssm": skip,
    "gemlite.triton_kernels.utils": lend_a_driver,
    "gemlite.triton_kernels.gemv_kernels": add_fp4_table,
    "torchao": leave_out_extensions,
    "liger_kernel.ops.dyt": claim_cuda,
    "triton.language.extra.libdevice": add_tanh,
    "triton.runtime.interpreter": mend_interpreter,
}
