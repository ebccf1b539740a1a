"""Names the arguments of a launch, from its kernel's signature where the user gave no names.

An export has no device, and so no compiler to ask. This reads the source instead.
"""

import re
from functools import lru_cache

from tiletune.spaces.workload import KernelPlan, KernelSource

_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_NESTED = re.compile(rf"\b__attribute__\s*{_PARENTHESES}|{_PARENTHESES}|<[^()<>]*>|\[[^\]]*\]")


def argument_names(plan: KernelPlan, source: KernelSource) -> tuple[tuple[str, ...], ...]:
    """A buffer has one name in all launches, and no other buffer has it."""
    texts, found = (source.text, *source.headers.values()), []
    buffers: dict[str, str] = {}
    for number, launch in enumerate(plan.launches):
        own = [each if isinstance(each, str) else "" for each in launch.arguments]
        names = list(plan.argument_names[number] if plan.argument_names else own)
        declared = () if all(names) else _declared(texts, launch.kernel, len(names))
        for place, buffer in enumerate(own):
            name = names[place] or (declared[place] if declared else buffer or f"argument_{place}")
            if buffer:
                name = buffers.setdefault(buffer, buffer if name in buffers.values() else name)
            names[place] = name
        found.append(tuple(names))
    return tuple(found)


@lru_cache(maxsize=128)
def _declared(texts: tuple[str, ...], kernel: str, count: int) -> tuple[str, ...]:
    """Empty unless all definitions with this many parameters agree, and none has an #if in it."""
    name = kernel.partition("<")[0].rpartition(":")[2]
    code = _COMMENT.sub(" ", "\n".join(texts))
    found = set()
    for parameters in re.findall(rf"\b{name}\s*({_PARENTHESES})\s*\{{", code):
        plain, removed = parameters[1:-1], 1
        while removed:
            plain, removed = _NESTED.subn(" ", plain)
        words = [re.findall(r"\w+", each.partition("=")[0]) for each in plain.split(",")]
        if "#" in plain:
            return ()
        if len(words) == count and all(len(each) > 1 for each in words):
            found.add(tuple(each[-1] for each in words))
    return found.pop() if len(found) == 1 else ()
