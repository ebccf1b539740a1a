"""Asks the front end of Triton's compiler what a config does. That needs no device.

A process that interprets cannot compile, so it asks one that runs this module.
"""

import copy
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from tiletune.backends.triton import sources
from tiletune.backends.triton.building import triton_for
from tiletune.backends.triton.call import Call, named_tensors
from tiletune.backends.triton.effects import Effects, read_effects
from tiletune.backends.triton.packing import dumps, loads
from tiletune.backends.triton.tensors import View, float_name
from tiletune.spaces.config import Config
from tiletune.spaces.targets import TARGETS

_ANSWER_SECONDS = 120.0
_MAX_REMEMBERED = 4096
_remembered: dict[object, Effects] = {}


def effects_of(call: Call, config: Config) -> Effects | None:
    """None if the config does not compile. The call's tensors are left untouched."""
    try:
        function, arguments = _specialise(call, config)
        if sources.is_interpreted(function):
            return _helper.ask(function, arguments)
        return _compile(function, arguments)
    # Whatever it is, building or launching the config reports it.
    except Exception:
        return None


def first_effects(call: Call, configs: Sequence[Config]) -> Effects:
    """Those of the first config that compiles."""
    return next(filter(None, (effects_of(call, each) for each in configs)), any_effects(call))


def any_effects(call: Call) -> Effects:
    """For Python that only the interpreter runs, which may do anything with its arguments."""
    tensors = named_tensors(call.named)
    floats = frozenset(filter(None, (float_name(each.dtype) for each in tensors.values())))
    return Effects(read=frozenset(tensors), written=frozenset(tensors), floats=floats)


def _without_data(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_without_data, value))
    if _has_base(value):
        value = copy.copy(value)
        value.base = _without_data(value.base)
    elif hasattr(value, "data_ptr"):
        return View(str(value.dtype).rpartition(".")[2], 1, (1,), (1,))
    return value


def _has_base(value: Any) -> bool:
    return hasattr(getattr(value, "base", None), "data_ptr")


def _specialise(call: Call, config: Config) -> tuple[Any, dict[str, Any]]:
    """The jit function, and what it gets once hooks and heuristics have had their say."""
    *wrappers, function = sources.layers(call.kernel)
    real = call.named | call.keywords(config)
    arguments = {name: _without_data(value) for name, value in real.items()}
    descriptors = {name: arguments[name] for name in real if _has_base(real[name])}
    if descriptors and (hook := call.hook(config)):
        # It sets their block shapes, and may go on to need real tensors.
        with suppress(Exception):
            hook(arguments)
    for wrapper in wrappers:
        for name, heuristic in getattr(wrapper, "values", {}).items():
            real[name] = arguments[name] = heuristic(real | descriptors)
    # Gluon's layouts are checked against these two.
    wanted = (*function.arg_names, "num_warps", "num_ctas")
    return function, {name: arguments[name] for name in wanted if name in arguments}


def _compile(function: Any, arguments: Mapping[str, Any]) -> Effects:
    import triton
    from triton._C.libtriton import ir, passes

    device = triton.runtime.driver.active.get_current_device()
    *_, target, backend, binder = function.device_caches[device]
    bound, specialisation, rest = binder(**arguments)
    options, signature, constants, _ = function._pack_args(backend, rest, bound, specialisation, {})
    source = function.ASTSource(function, signature, constants)
    tensors = [*named_tensors({n: v for n, v in bound.items() if signature[n] != "constexpr"})]
    key = source.hash(), str(signature), target
    if key not in _remembered:
        context = ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        # The interpreter multiplies blocks that are too small for tensor cores.
        lowering = backend.get_codegen_implementation(options) | {
            "min_dot_size": lambda *_: (1, 1, 1)
        }
        module = source.make_ir(target, options, lowering, backend.get_module_map(), context)
        manager = ir.pass_manager(context)
        for add in ("add_inliner", "add_canonicalizer", "add_symbol_dce"):
            getattr(passes.common, add)(manager)
        manager.run(module, "effects")
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        _remembered[key] = read_effects(module, tensors)
    return _remembered[key]


class _Helper:
    """Its process ends when the connection closes, which happens however this one ends."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._turn = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def ask(self, function: Any, arguments: Mapping[str, Any]) -> Effects | None:
        question = dumps((function, arguments))
        with self._turn:
            process, connection = self._running or _start_helper()
            self._running = None
            try:
                connection.send_bytes(question)
                if not connection.poll(_ANSWER_SECONDS):
                    raise TimeoutError
                answer: Effects | None = connection.recv()
            except BaseException:
                process.kill()
                process.wait()
                raise
            self._running = process, connection
            return answer


def _start_helper() -> tuple["subprocess.Popen[bytes]", Connection]:
    connection, far_end = Pipe()
    with far_end:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(far_end.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[far_end.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
    return process, connection


_helper = _Helper()
os.register_at_fork(after_in_child=_helper.forget)


def _serve(connection: Connection) -> None:
    triton_for(TARGETS["sm_90"])
    while True:
        question, answer = connection.recv_bytes(), None
        with suppress(Exception):
            answer = _compile(*loads(question))
        connection.send(answer)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
