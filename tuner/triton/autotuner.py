"""The `Autotuner` that users get, and its path for calls that it has met before."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import autotuner as stock
from triton.runtime.errors import OutOfResources, PTXASError

from tiletune.backends.triton import sources
from tiletune.common.errors import InputError, suggests_keywords
from tiletune.triton.call_keys import CallKeys, stock_key
from tiletune.triton.options import Options, read_options
from tiletune.workloads.triton_calls.signatures import KernelTraits

if TYPE_CHECKING:
    from tiletune.triton.choosing import Choice

_stock_run = stock.Autotuner.run
_DOES_NOT_FIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
# One call is tuned at a time. The interpreter needs it for launches too: it patches the language.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True, slots=True)
class _Known:
    """It holds while the autotuner's `cache` has `cached` under `stock_key`."""

    config: Any
    keywords: Mapping[str, Any]
    stock_key: tuple[Any, ...]
    cached: Any


class _State:
    """What tiletune keeps on an autotuner, whichever class that has."""

    def __init__(self, tuner: Any, options: Options) -> None:
        self.options, self.is_plain = options, options.is_plain
        function = sources.layers(tuner.fn)[-1]
        self.is_jit = sources.is_jit_function(function)
        self.is_interpreted = sources.is_interpreted(function)
        self.traits = KernelTraits(function)
        constexprs = self.traits.constexprs if self.is_jit else ()
        self.keys = CallKeys(tuner.arg_names, {*tuner.keys, *options.ruled, *constexprs})
        self.known: dict[tuple[Any, ...], _Known] = {}
        self.provisional: dict[tuple[Any, ...], Choice] = {}
        # What tiletune put into the autotuner's `cache`. Anything else there is a library's choice.
        self.published: dict[tuple[Any, ...], Any] = {}


def state_of(tuner: Any) -> _State:
    found: _State = vars(tuner).get("_tiletune") or vars(tuner).setdefault(
        "_tiletune", _State(tuner, Options())
    )
    return found


def _run(self: Any, *args: Any, **kwargs: Any) -> Any:
    state = state_of(self)
    if state.is_interpreted:
        with _lock:
            return _dispatch(self, state, args, kwargs)
    return _dispatch(self, state, args, kwargs)


def _dispatch(tuner: Any, state: _State, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if state.is_plain and len(tuner.configs) == 1:
        config = tuner.configs[0]
        return _launch(tuner, config, config.all_kwargs(), args, kwargs)
    key = state.keys.of(args, kwargs)
    known = state.known.get(key)
    if known is None or tuner.cache.get(known.stock_key) is not known.cached:
        return _run_new_call(tuner, state, key, args, kwargs)
    return _launch(tuner, known.config, known.keywords, args, kwargs)


def _launch(
    tuner: Any,
    config: Any,
    keywords: Mapping[str, Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Any:
    tuner.best_config = config
    if config.pre_hook is not None:
        config.pre_hook({**dict(zip(tuner.arg_names, args, strict=False)), **kwargs, **keywords})
    return tuner.fn.run(*args, **kwargs, **keywords)


def _run_new_call(
    tuner: Any, state: _State, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    from tiletune.triton.choosing import Choice

    cache_key = stock_key(tuner, args, kwargs)
    cached = tuner.cache.get(cache_key)
    if cached is not None and cached is not state.published.get(cache_key):
        choice: Choice | None = Choice([cached])
    else:
        choice = _choose(tuner, state, key, args, kwargs)
    if choice is None:
        # Triton's own keeps the arguments on the autotuner, where another thread would clear them.
        with _lock:
            return _stock_run(tuner, *args, **kwargs)
    for config in choice.configs:
        keywords = config.all_kwargs()
        try:
            result = _launch(tuner, config, keywords, args, kwargs)
            break
        except _DOES_NOT_FIT:
            if config is choice.configs[-1]:
                raise
    if choice.is_provisional:
        state.provisional[key] = choice
        return result
    with _lock:
        if cache_key not in tuner.cache:
            tuner.cache[cache_key] = state.published[cache_key] = config
        state.known[key] = _Known(config, keywords, cache_key, tuner.cache[cache_key])
    return result


def _choose(
    tuner: Any, state: _State, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> "Choice | None":
    from tiletune.triton.choosing import can_be_measured, choose
    from tiletune.triton.live_calls import LiveCall

    if not state.is_jit:
        return None
    is_real = can_be_measured(args, kwargs, is_interpreted=state.is_interpreted)
    if not is_real and key in state.provisional:
        return state.provisional[key]
    with _lock:
        start = time.perf_counter()
        choice = choose(LiveCall(tuner, state.options, state.traits, args, kwargs), is_real=is_real)
        if choice and choice.timings:
            tuner.configs_timings = choice.timings
            tuner.bench_time = time.perf_counter() - start
            _announce(tuner, state, choice, stock_key(tuner, args, kwargs))
        return choice


def _announce(tuner: Any, state: _State, choice: "Choice", key: tuple[Any, ...]) -> None:
    """Through the two channels that Triton's own autotuner has."""
    knobs, best = triton.knobs.autotuning, choice.configs[0]
    if knobs.print and choice.measured:
        print(
            f"tiletune measured {choice.measured} configs of {tuner.base_fn.__name__},\n"
            f"with key as {key},\nfinished after {tuner.bench_time:.2f}s,\n"
            f"best config selected: {best};"
        )
    if listener := getattr(knobs, "listener", None):
        listener(
            fn=state.traits.function,
            key=key,
            best_config=best,
            configs_timings=choice.timings,
            duration=tuner.bench_time if choice.measured else None,
            cache_hit=not choice.measured,
        )


class Autotuner(stock.Autotuner):  # type: ignore[misc]
    """Takes the arguments of Triton's class, and the keywords that `autotune` adds."""

    def __init__(
        self, fn: Any, arg_names: Sequence[str], configs: Any, *args: Any, **kwargs: Any
    ) -> None:
        added = {name: kwargs.pop(name) for name in _ADDED if name in kwargs}
        super().__init__(fn, arg_names, configs, *args, **kwargs)
        self._tiletune = _State(self, read_options(arg_names, configs or (), **added))
        if not self._tiletune.is_jit and not self._tiletune.is_plain:
            raise InputError("space, rules and reference need a kernel made by @triton.jit.")

    run = _run


_ADDED = ("space", "rules", "budget", "reference", "atol", "rtol", "timeout")


@suggests_keywords
def autotune(
    configs: Sequence[Any],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    space: Mapping[str, Iterable[Any]] | None = None,
    rules: Mapping[str, Any] | Sequence[Any] | str = (),
    budget: int | None = None,
    reference: Callable[..., Any] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    timeout: float | str | None = None,
) -> Callable[[Any], Autotuner]:
    """As `triton.autotune`, but candidates run on copies, are checked, and are remembered.

    Args:
        space: Further values of parameters. The search goes outward from `configs`.
        rules: Expressions or functions of parameters and scalar arguments, which must hold.
        budget: The most configs to try for one call. By default the list, and 30 of `space`.
        reference: Names the arguments that it reads, and returns what the kernel writes. Without
            it, the first config that runs gives the right answer.
        atol: With `rtol`, replaces the tolerance that follows from the dtypes.
        rtol: See `atol`.
        timeout: The limit for one build or launch, in seconds or as text such as `"2m"`.
    """
    given = dict(locals())
    del given["configs"]
    return lambda fn: Autotuner(fn, fn.arg_names, configs, **given)


def install() -> None:
    """From now on, tiletune tunes every `triton.autotune` kernel, whenever it was defined."""
    stock.Autotuner.run = _run
