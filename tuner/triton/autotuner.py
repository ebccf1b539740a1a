"""The `Autotuner` that users get, and its path for calls that it has met before."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import autotuner as stock
from triton.runtime.errors import OutOfResources, PTXASError

from tiletune.backends.triton import sources
from tiletune.common.errors import InputError, suggests_keywords
from tiletune.spaces.config import Config
from tiletune.triton.call_keys import CallKeys, sizes_of, stock_key
from tiletune.triton.options import Installation, Options, read_options, require_valid_top_k
from tiletune.triton.pruning_hook import PRUNE, PruningHook, private_copy, users_pruning
from tiletune.workloads.triton_calls.signatures import KernelTraits

if TYPE_CHECKING:
    from tiletune.triton.choosing import CallChoice
    from tiletune.triton.guesses import Unstored

_stock_run = stock.Autotuner.run
_DOES_NOT_FIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
_MAX_PRUNED_SIZES = 4096
_installation = Installation()
atexit.register(lambda: _installation.warn_of_unmet())
# The interpreter patches Triton's language, so it can run only one kernel at a time.
_interpreter = threading.RLock()


def _renew_lock() -> None:
    global _interpreter
    _interpreter = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True, slots=True)
class _Known:
    """It holds while the autotuner's `cache` has `cached` under `stock_key`.

    If the kernel prunes, `kept_for` has the sizes for which pruning is known to keep the config.
    """

    config: Any
    keywords: Mapping[str, Any]
    stock_key: tuple[Any, ...]
    cached: Any
    kept_for: set[tuple[Any, ...]] | None


@dataclass(frozen=True)
class _Waiting:
    """A provisional choice. After `failures` to measure, the next try is not before `due`."""

    choice: "CallChoice"
    failures: int = 0
    due: float = 0.0


class _State:
    """What tiletune keeps on an autotuner, whichever class that has."""

    def __init__(self, tuner: Any, options: Options, installation: Installation | None) -> None:
        self.options, self.installation = options, installation
        function = sources.layers(tuner.fn)[-1]
        self.is_jit = sources.is_jit_function(function)
        self.is_skipped = not self.is_jit or bool(
            installation and tuner.base_fn.__name__ in installation.skip
        )
        self.is_interpreted = sources.is_interpreted(function)
        self.traits = KernelTraits(function)
        constexprs = self.traits.constexprs if self.is_jit else ()
        self.keys = CallKeys(tuner.arg_names, {*tuner.keys, *options.ruled, *constexprs})
        self.known: dict[tuple[Any, ...], _Known] = {}
        self.only: Any = None
        self.waiting: dict[tuple[Any, ...], _Waiting] = {}
        # What tiletune put into the autotuner's `cache`. Anything else there is a library's choice.
        self.published: dict[tuple[Any, ...], Any] = {}
        self.in_use: dict[tuple[Any, ...], dict[str, Config]] = {}

    @cached_property
    def unstored(self) -> "Unstored":
        from tiletune.triton.guesses import Unstored

        return Unstored()

    def sole_use(self) -> AbstractContextManager[Any]:
        return _interpreter if self.is_interpreted else nullcontext()


def state_of(tuner: Any) -> _State:
    state: _State | None = vars(tuner).get("_tiletune")
    if state is None or (state.installation and state.installation is not _installation):
        for key in state.published if state else ():
            tuner.cache.pop(key, None)
        options = _installation.options_for(tuner.base_fn.__name__, tuner.arg_names, tuner.configs)
        state = tuner._tiletune = _State(tuner, options, _installation)
    return state


def _run(self: Any, *args: Any, **kwargs: Any) -> Any:
    state = state_of(self)
    if state.is_skipped:
        return _leave_to_triton(self, state, args, kwargs)
    if state.only is not None and len(self.configs) == 1 and self.configs[0] is state.only:
        return _launch(self, state, state.only, state.only.all_kwargs(), args, kwargs)
    key = state.keys.of(args, kwargs)
    known = state.known.get(key)
    if vars(self)[PRUNE] and (known is None or not _is_kept(self, known, args, kwargs)):
        known = state.known.get((key, sizes_of(args, kwargs)))
    if known is None or self.cache.get(known.stock_key) is not known.cached:
        return _run_new_call(self, state, key, args, kwargs)
    return _launch(self, state, known.config, known.keywords, args, kwargs)


def _is_kept(tuner: Any, known: _Known, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Pruning may go by an argument that the key leaves out."""
    if known.kept_for is None or (sizes := sizes_of(args, kwargs)) in known.kept_for:
        return True
    # The config may come from `space`, and the function may also make configs of its own.
    offered = tuner.configs if known.config in tuner.configs else [*tuner.configs, known.config]
    named = dict(zip(tuner.arg_names, args, strict=False))
    kept = users_pruning(tuner)(list(offered), named, **kwargs)
    if not any(each.all_kwargs() == known.keywords for each in kept or ()):
        return False
    if len(known.kept_for) >= _MAX_PRUNED_SIZES:
        known.kept_for.clear()
    known.kept_for.add(sizes)
    return True


def _launch(
    tuner: Any,
    state: _State,
    config: Any,
    keywords: Mapping[str, Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> Any:
    tuner.best_config = config
    if config.pre_hook is not None:
        config.pre_hook({**dict(zip(tuner.arg_names, args, strict=False)), **kwargs, **keywords})
    if state.is_interpreted:
        with _interpreter:
            return tuner.fn.run(*args, **kwargs, **keywords)
    return tuner.fn.run(*args, **kwargs, **keywords)


def _leave_to_triton(
    tuner: Any, state: _State, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    # Triton keeps the arguments on the autotuner, where another thread would clear them. A lock
    # would be held while Triton waits for the device.
    private = private_copy(tuner)
    with state.sole_use():
        result = _stock_run(private, *args, **kwargs)
    results = ("best_config", "configs_timings", "bench_time")
    vars(tuner).update({name: vars(private)[name] for name in results if name in vars(private)})
    return result


def _run_new_call(
    tuner: Any, state: _State, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    from tiletune.triton.choosing import CallChoice

    cache_key = stock_key(tuner, args, kwargs)
    cached = tuner.cache.get(cache_key)
    is_librarys = cached is not None and cached is not state.published.get(cache_key)
    if cached is None and state.published.pop(cache_key, None):
        state.in_use.pop(cache_key, None)
    choice = CallChoice([cached]) if is_librarys else _choose(tuner, state, key, args, kwargs)
    if choice is None:
        return _leave_to_triton(tuner, state, args, kwargs)
    for config in choice.configs:
        keywords = config.all_kwargs()
        try:
            result = _launch(tuner, state, config, keywords, args, kwargs)
            break
        except _DOES_NOT_FIT:
            if config is choice.configs[-1]:
                raise
    if choice.holds_for_all:
        state.only = config
    elif not choice.is_provisional:
        if choice.replaces_others or cache_key not in tuner.cache:
            tuner.cache[cache_key] = state.published[cache_key] = config
        is_pruned = users_pruning(tuner) and not is_librarys
        is_pruned = is_pruned and (state.options.is_decorated or len(tuner.configs) > 1)
        kept_for = {sizes_of(args, kwargs)} if is_pruned else None
        # A config that stands in for the key's own serves only the sizes that need it.
        if is_pruned and keywords != tuner.cache[cache_key].all_kwargs():
            key = key, sizes_of(args, kwargs)
        state.known[key] = _Known(config, keywords, cache_key, tuner.cache[cache_key], kept_for)
    return result


def _choose(
    tuner: Any, state: _State, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> "CallChoice | None":
    from tiletune.triton.choosing import can_be_measured, choose
    from tiletune.triton.live_calls import LiveCall

    is_real = can_be_measured(args, kwargs, is_interpreted=state.is_interpreted)
    cache_key, start = stock_key(tuner, args, kwargs), time.perf_counter()
    # Pruning may give another list for the next call with this key.
    key = (*key, sizes_of(args, kwargs)) if users_pruning(tuner) else key
    waiting = state.waiting.get(key)
    if waiting and (not is_real or start < waiting.due):
        return waiting.choice
    live = LiveCall(tuner, state.options, state.traits, args, kwargs, state.sole_use())
    choice = choose(live, state.in_use.setdefault(cache_key, {}), state.unstored, is_real=is_real)
    end = time.perf_counter()
    state.waiting.pop(key, None)
    if choice and choice.is_provisional:
        # The first try again is at once. Later ones take an ever smaller share of the job's time.
        failures = (waiting.failures if waiting else 0) + choice.is_put_off
        state.waiting[key] = _Waiting(choice, failures, end + (2**failures - 2) * (end - start))
    if choice and choice.timings:
        tuner.configs_timings, tuner.bench_time = choice.timings, end - start
        _announce(tuner, state, choice, cache_key)
    return choice


def _announce(tuner: Any, state: _State, choice: "CallChoice", key: tuple[Any, ...]) -> None:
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


def _choose_for_graph(tuner: Any, tracers: Mapping[str, Any]) -> list[Any]:
    from tiletune.triton import graphs, traced_calls

    return graphs.configs_for(tuner, state_of(tuner), traced_calls.read(tracers))


_PRUNING_HOOK = PruningHook(state_of, _choose_for_graph)


class Autotuner(stock.Autotuner):  # type: ignore[misc]
    """Takes the arguments of Triton's class, and the keywords that `autotune` adds."""

    def __init__(
        self, fn: Any, arg_names: Sequence[str], configs: Any, *args: Any, **kwargs: Any
    ) -> None:
        added = {name: kwargs.pop(name) for name in _ADDED if name in kwargs}
        super().__init__(fn, arg_names, configs, *args, **kwargs)
        self._tiletune = _State(self, read_options(arg_names, configs or (), **added), None)
        if self.perf_model:
            require_valid_top_k(self.configs_top_k)
        if not self._tiletune.is_jit and not self._tiletune.options.is_plain:
            raise InputError("space, rules and reference need a kernel made by @triton.jit.")

    run = _run
    early_config_prune = _PRUNING_HOOK


_ADDED = ("space", "rules", "budget", "reference", "atol", "rtol", "ignore", "timeout")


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
    atol: float | Mapping[str, float] | None = None,
    rtol: float | Mapping[str, float] | None = None,
    ignore: Sequence[str] = (),
    timeout: float | str | None = None,
) -> Callable[[Any], Autotuner]:
    """As `triton.autotune`, but candidates run on copies, are checked, and are remembered.

    Args:
        space: Further values of parameters. The search goes outward from `configs`.
        rules: Expressions or functions of parameters and scalar arguments, which must hold.
        budget: The most configs to try for one call. By default the list, and 30 of `space`.
        reference: Names the arguments that it reads, and returns what the kernel writes. Without
            it, the configs are compared with one another.
        atol: With `rtol`, replaces the tolerance: of all outputs, or of those that it names.
        rtol: See `atol`.
        ignore: Outputs whose values are not compared, since they depend on the config.
        timeout: The limit for one build or launch, in seconds or as text such as `"2m"`.
    """
    given = dict(locals())
    del given["configs"]
    return lambda fn: Autotuner(fn, fn.arg_names, configs, **given)


@suggests_keywords
def install(
    *,
    reference: Mapping[str, Callable[..., Any]] | None = None,
    ignore: Mapping[str, Sequence[str]] | None = None,
    skip: Sequence[str] = (),
    strict: bool = False,
) -> None:
    """From now on, tiletune tunes every `triton.autotune` kernel, whenever it was defined.

    Args:
        reference: By the name of a kernel's function, what `autotune` takes.
        ignore: Likewise.
        skip: The names of kernels that are left to Triton.
        strict: Raise where configs disagree and nothing decides. Otherwise the fastest is used.
    """
    global _installation
    wanted = Installation(reference=reference or {}, ignore=ignore or {}, skip=skip, strict=strict)
    _installation = _installation if wanted == _installation else wanted
    stock.Autotuner.run = _run
    stock.Autotuner.early_config_prune = _PRUNING_HOOK
