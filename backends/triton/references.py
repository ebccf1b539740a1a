"""Runs the user's reference on the copies, and finds out which outputs it speaks for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tiletune.backends.triton.building import explain
from tiletune.backends.triton.call import Hook, argument_name, reference_arguments
from tiletune.backends.triton.pieces import same_bits
from tiletune.backends.triton.rig import Rig
from tiletune.backends.triton.shortages import as_shortage
from tiletune.common.errors import InputError
from tiletune.spaces.config import Config


class Reference:
    """`outputs` are those that it gives, `ignored` those that it gives None for.

    `reads` are the tensors that it takes.
    """

    def __init__(self, function: Hook, rig: Rig, configs: Sequence[Config]) -> None:
        """The copies hold the call's data, and must be loaded again afterwards."""
        self._function, self._rig, self._configs = function, rig, configs
        named = rig.call.defaults | rig.call.named
        self._arguments = reference_arguments(function, named)
        taken = {argument_name(name, list(named)) for name in self._arguments}
        self.reads = rig.with_aliases(n for n in rig.views if n.partition("[")[0] in taken)
        self._order: Sequence[str] | None = None
        with rig.hooks(configs[0]):
            returned = self._call()
            changed = [n for each in rig.copies.changed_inputs() for n in rig.names_in(each)]
        if returned is None:
            results = dict.fromkeys([*rig.effects.written, *changed], True)
        else:
            results = self._by_name(returned)
        self.outputs = rig.with_aliases(n for n, each in results.items() if each is not None)
        self.ignored = rig.with_aliases(results) - self.outputs

    def _call(self) -> Any:
        try:
            with torch.no_grad():
                return self._function(**self._arguments)
        except Exception as error:
            failure = InputError(f"The reference fails. {explain(error)}")
            raise as_shortage(error) or failure from None

    def write(self) -> None:
        """Leaves its results in the outputs."""
        if (returned := self._call()) is None:
            return
        rig = self._rig
        results = self._by_name(returned).items()
        storages = {each.untyped_storage().data_ptr() for each in rig.copies.work}
        values = {n: _tensor(n, each, storages) for n, each in results if n in self.outputs}
        for name, each in values.items():
            output = rig.now(name)
            try:
                output.copy_(each.reshape(output.shape))
            except RuntimeError as error:
                raise InputError(
                    f"The reference's result does not fit {name}, of shape {list(output.shape)}. "
                    f"{error}"
                ) from None

    def _by_name(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, Mapping):
            names = [*self._rig.views, *self._rig.call.named]
            return {argument_name(name, names): each for name, each in returned.items()}
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        if self._order is None:
            self._order = next((e for e in self._orders() if len(e) == len(values)), None)
        if self._order is None or len(self._order) != len(values):
            written = ", ".join(self._rig.distinct(self._rig.effects.written)) or "nothing"
            raise InputError(
                f"The reference returns {len(values)} result{'s' * (len(values) != 1)}, and the "
                f"kernel writes {written}. Return a dict by argument name."
            )
        return dict(zip(self._order, values, strict=True))

    def _orders(self) -> Iterator[list[str]]:
        """What results without names may stand for, the likeliest first."""
        rig = self._rig
        written = rig.effects.written
        yield rig.distinct(written)
        yield rig.distinct(written - rig.call.checking.ignored(rig.views))
        yield rig.distinct(written - rig.effects.scratch)
        # A store may lie on a path that this call does not take.
        rig.copies.restore()
        with rig.launched(self._configs[0]):
            names = rig.distinct(written)
            changed = [name for name in names if not same_bits(rig.now(name), rig.at_start(name))]
        yield changed
        yield rig.distinct(name for each in self._configs for name in rig.effects_of(each).written)


@dataclass(frozen=True, kw_only=True)
class Authority:
    """The reference speaks for the outputs that it gives, and the first of `configs` for the rest.

    Unless it `invents`, only the call's own data is ever launched. `passed` are the latest configs
    that did, and are known to be safe to launch.
    """

    configs: Sequence[Config]
    reference: Reference | None
    invents: bool
    passed: Sequence[Config] = ()

    @property
    def referenced(self) -> set[str]:
        return self.reference.outputs if self.reference else set()


def _tensor(name: str, values: Any, storages: set[int]) -> Any:
    try:
        tensor = torch.as_tensor(values).detach()
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The reference's result for {name} is no tensor. {error}") from None
    # It may be a view of an output that is about to be written.
    return tensor.clone() if tensor.untyped_storage().data_ptr() in storages else tensor
