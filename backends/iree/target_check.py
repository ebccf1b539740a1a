"""Makes a spec miss on every target but its own, where its configs could break the build.

The transform dialect can compare only whole attributes. So the compiler is asked how it describes
the target under the spec's flags, and the spec looks for that description.
"""

import contextlib
import re
from functools import cache

from tiletune.backends.interface import CandidateError
from tiletune.backends.iree.compiler import compile_module
from tiletune.backends.iree.guards import target_guard
from tiletune.backends.iree.recipe import TRIVIAL_MODULE
from tiletune.spaces.targets import Target

# The compiler also takes a product's name as the target, and then describes that differently.
_PRODUCTS = {
    "gfx90a": ("mi210", "mi250", "mi250x"),
    "gfx942": ("mi300a", "mi300x", "mi308x", "mi325x"),
    "gfx950": ("mi350x", "mi355x"),
    "gfx1100": ("rx7900xt", "rx7900xtx", "w7800", "w7900"),
    "gfx1201": ("r9700", "rx9070", "rx9070xt"),
    "sm_80": ("a100",),
}
_TARGET_FLAGS = {"amd": "--iree-rocm-target", "nvidia": "--iree-cuda-target"}
_VARIANT = re.compile(r"hal\.executable\.variant \w+ @(\S+) target\((<.*>)\)")


@cache
def target_check(target: Target, flags: tuple[str, ...]) -> str:
    """As `render_spec` takes it. For a CPU, it asks only for the instruction set."""
    name, description = _variant(target, flags)
    if target.family == "cpu":
        linked = {name, name.replace("embedded_", "system_"), name.replace("system_", "embedded_")}
        return target_guard(f'sym_name = "{each}"' for each in sorted(linked))
    descriptions, flag = [description], _TARGET_FLAGS[target.family]
    others = tuple(each for each in flags if each.partition("=")[0] != flag)
    for product in (target.name, *_PRODUCTS.get(target.name, ())):
        with contextlib.suppress(CandidateError):
            descriptions.append(_variant(target, (*others, f"{flag}={product}"))[1])
    return target_guard(f"target = #hal.executable.target{e}" for e in dict.fromkeys(descriptions))


def _variant(target: Target, flags: tuple[str, ...]) -> tuple[str, str]:
    (text,) = compile_module(TRIVIAL_MODULE, target, flags=flags, configure_only=True).configured
    ((name, description),) = _VARIANT.findall(text)
    return name, description
