"""Lists a model's dispatches for a target, and picks one by name. Neither needs a device."""

import logging
import re
from dataclasses import dataclass

from tiletune.backends.iree import compiler
from tiletune.backends.iree.limits import amd_target, ask_compiler
from tiletune.backends.iree.model.dispatches import DispatchGroup
from tiletune.backends.iree.model.reading import Model
from tiletune.backends.iree.model.roots import Root
from tiletune.common.display import Shown
from tiletune.common.errors import InputError
from tiletune.execution.devices import discover, select_devices
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.iree import tuning_for
from tiletune.spaces.iree.lowerings import rows_by_kind
from tiletune.spaces.shapes import Shape, format_shape
from tiletune.spaces.targets import Target, find_target

log = logging.getLogger("tiletune")

_AMD_NAME = re.compile(r"gfx\d{2,3}[\da-f]")


@dataclass(frozen=True, kw_only=True)
class ListedDispatch(Shown):
    """`shape` is its root op's loops, with ? for a dynamic one. Those with one `id` share a config.

    `legal` counts its configs. Without any, `skipped` says why. `default` is the pipeline and the
    intrinsics of the compiler's own config, and `holds_default` whether a legal one has those too.
    With `lacks_sizes`, it is tuned only once inputs give its sizes.
    """

    name: str
    calls: int
    id: str | None = None
    kind: str | None = None
    shape: str | None = None
    dtype: str | None = None
    legal: int | None = None
    skipped: str | None = None
    default: str | None = None
    holds_default: bool | None = None
    lacks_sizes: bool = False


def target_or_this_machines(name: str | None) -> Target:
    if name:
        return amd_target(name) if _AMD_NAME.fullmatch(name) else find_target(name)
    compiler.find_tool()
    return select_devices(discover(["iree"]).devices, None, None)[0].target


def list_dispatches(model: Model) -> list[ListedDispatch]:
    listed = {
        each.name: ListedDispatch(name=each.name, calls=each.calls, skipped=each.reason)
        for each in model.skipped
    }
    target = ask_compiler(model.lowered.target)
    for group in model.groups:
        try:
            tuning = tuning_for(group.root, target)
            found = enumerate_legal(tuning.space)
            legal, kinds = found.count, rows_by_kind(tuning, found)
            reason = None if legal else "no config is legal for its shape"
        except InputError as error:
            legal, kinds, reason = 0, {}, str(error)
        for each in group.executables:
            default = each.root.default if isinstance(each.root, Root) else None
            listed[each.name] = ListedDispatch(
                name=each.name,
                calls=each.calls,
                id=str(group.problem.options["dispatch"]),
                kind=group.root.kind,
                shape=group.root.extents_text,
                dtype=group.root.input_dtype,
                legal=legal or None,
                skipped=reason,
                default=str(default) if default else None,
                holds_default=default in kinds if default else None,
                lacks_sizes=group.lacks_sizes,
            )
    return [listed[each.name] for each in model.executables]


def pick_dispatch(
    model: Model, wanted: str | None, shape: Shape | None, *, or_first: bool
) -> DispatchGroup:
    """`wanted` is a dispatch's number, its id, or its name or a part of that."""
    path = model.lowered.path
    groups = [each for each in model.groups if shape in (None, each.problem.shape)]
    if wanted is not None:
        part = re.escape(wanted.strip())
        pattern = rf"dispatch_{part}(_|$)" if wanted.strip().isdecimal() else part

        def is_named(*names: object) -> bool:
            return any(re.search(pattern, str(name), re.IGNORECASE) for name in names)

        groups = [e for e in groups if is_named(*e.names, e.problem.options["dispatch"])]
        for each in () if groups else model.skipped:
            if is_named(each.name):
                raise InputError(f"{each.name} cannot be tuned: {each.reason}.")
    if not groups:
        named = f" named {wanted!r}" if wanted is not None else ""
        of_shape = f" of the shape {format_shape(shape)}" if shape else ""
        raise InputError(
            f"{path} has no dispatch{named}{of_shape} that can be tuned. "
            "`tiletune dispatches` lists them."
        )
    if len(groups) > 1:
        advice = f"Choose with --dispatch from: {', '.join(each.names[0] for each in groups)}."
        if wanted is not None or not or_first:
            raise InputError(f"{path} has several such dispatches. {advice}")
        log.warning("This is the first of the %d spaces in %s. %s", len(groups), path, advice)
    return groups[0]
