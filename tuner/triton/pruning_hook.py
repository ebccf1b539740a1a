"""PyTorch never calls an autotuner's `run`, but it does call `early_config_prune`.

So that attribute gives a function of ours, which outside PyTorch's tracing only calls the user's.
It cannot be there for the tracing alone, since Dynamo reads it again in the guards of each call.
"""

import inspect
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tiletune.common.errors import TiletuneError
from tiletune.triton.notices import warn_once

# The user's function stays in the autotuner's `vars`, under the attribute's name.
PRUNE = "early_config_prune"
_HOOK, _UNHOOKED = "_tiletune_hook", "_tiletune_unhooked"


def users_pruning(tuner: Any) -> Any:
    return vars(tuner)[PRUNE]


def private_copy(tuner: Any) -> Any:
    """For Triton's own methods, which keep a call's arguments where other threads see them."""
    private = object.__new__(type(tuner))
    vars(private).update(vars(tuner), **{_UNHOOKED: True})
    return private


def _tracers_locals() -> Mapping[str, Any] | None:
    """None unless PyTorch is tracing a call of a kernel."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_qualname != "TritonHOPifier.call_triton_kernel":
        # The user's function may wrap ours, and is being called by it.
        if frame.f_code is PruningHook._configs_for_graph.__code__:
            return None
        frame = frame.f_back
    return frame.f_locals if frame else None


class _Handed:
    """Dynamo guards each config by a path to it, so those of each traced call stay here."""


class PruningHook:
    """`state_of` gives our state on an autotuner, and `choose` the configs of a traced call."""

    def __init__(
        self, state_of: Callable[[Any], Any], choose: Callable[[Any, Mapping[str, Any]], list[Any]]
    ) -> None:
        self._state_of, self._choose = state_of, choose

    def __set__(self, tuner: Any, function: Any) -> None:
        vars(tuner)[PRUNE] = function
        vars(tuner).pop(_HOOK, None)
        # PyTorch makes autotuners of its own, and would prune their configs for ever.
        if _tracers_locals():
            vars(tuner)[_UNHOOKED] = True

    def __get__(self, tuner: Any, _: object = None) -> Any:
        if tuner is None:
            return self
        if not self._applies_to(tuner):
            return users_pruning(tuner)
        if _HOOK not in vars(tuner):
            vars(tuner)[_HOOK] = self._make(tuner)
        return vars(tuner)[_HOOK]

    def _applies_to(self, tuner: Any) -> bool:
        is_built = "base_fn" in vars(tuner)
        if "torch._dynamo" not in sys.modules or _UNHOOKED in vars(tuner) or not is_built:
            return False
        state = self._state_of(tuner)
        return not state.is_skipped and (state.options.is_decorated or len(tuner.configs) > 1)

    def _configs_for_graph(self, tuner: Any, tracers: Mapping[str, Any]) -> list[Any]:
        """Empty if the call cannot be read, as under a version of PyTorch that traces otherwise."""
        state, name = self._state_of(tuner), tuner.base_fn.__name__
        try:
            return self._choose(tuner, tracers)
        except Exception as error:
            if isinstance(error, TiletuneError) or not state.options.is_plain:
                raise
            message = f"{name} gets its first config under torch.compile, unchecked: {error!r}"
            warn_once(("traced", name), message)
            return []

    def _make(self, tuner: Any) -> Callable[..., Any]:
        import torch

        prune, handed, numbers = users_pruning(tuner), _Handed(), itertools.count()

        def choose() -> str:
            if (tracers := _tracers_locals()) is None:
                return ""
            name = f"call_{next(numbers)}"
            setattr(handed, name, self._configs_for_graph(tuner, tracers))
            return name

        # Dynamo then runs it, and does not trace it.
        choose = torch.compiler.assume_constant_result(choose)

        def hook(configs: Any, named: Any, /, **kwargs: Any) -> Any:
            if (name := choose()) and (chosen := getattr(handed, name)):
                return chosen
            kept = prune(configs, named, **kwargs) if prune else configs
            return kept[:1] if name else kept

        return hook
