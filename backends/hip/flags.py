"""Turns a kernel's flags, which are usually written for hipcc, into hiprtc's options."""

import re
from collections.abc import Iterator, Sequence

from tiletune.common.errors import InputError

# A flag that is in no list is passed on unchanged, and clang accepts it or names it in an error.
_ARCHITECTURE = ("--offload-arch", "--amdgpu-target", "--gpu-architecture", "-mcpu")
# These concern host code, linking or hipcc's own files. A kernel is one translation unit here,
# and with -fgpu-rdc hiprtc would give bitcode.
_IGNORED_VALUED = ("-o", "-x", "-l", "-L", "-Xlinker", "-Xcompiler", "-Xarch_host", "-MF", "-MT")
_IGNORED = re.compile(
    r"-(c|S|E|v|MM?D?|shared|fPIC|fpic|pthread|emit-llvm|fgpu-rdc|l[\w+.-]+|L.+|Wl,.+|Werror.*"
    r"|march=.+|mtune=.+|fopenmp(=.+)?|Xcompiler=.+|-?save-temps(=.+)?)"
    r"|--(genco|hip-link|rocm-path=.+|hip-path=.+|(cuda|offload)-device-only|offload-compress)"
)
# These take the next word, whatever it looks like.
_VALUED = ("-mllvm", "-Xclang", "-Xarch_device")
# The macros by which a user configures HIP's headers, or the C library's.
HEADER_SETTING = re.compile(r"_\w+|N?DEBUG|(HIP|ROCM|ROCWMMA|ROCPRIM|HIPCUB|OCML)_\w+")


def hiprtc_options(flags: Sequence[str], target: str) -> tuple[list[str], str]:
    """The options, and the lines that stand for other macros' -D and -U flags.

    As a flag, a macro such as T would also be seen by the header that hiprtc reads first.
    """
    options, lines, architectures = [], "", []
    for flag, *value in _grouped(flags):
        name, _, given = flag.partition("=")
        macro = re.fullmatch(r"-([DU])(\w+)(.*)", flag, re.DOTALL)
        if name in _ARCHITECTURE:
            architectures += (given or value[0]).split(",")
        elif macro and not HEADER_SETTING.fullmatch(macro[2]):
            parameters, equals, text = macro[3].partition("=")
            lines += f"#undef {macro[2]}\n"
            if macro[1] == "D":
                lines += f"#define {macro[2]}{parameters} {text if equals else 1}\n"
        elif flag not in _IGNORED_VALUED and not _IGNORED.fullmatch(flag):
            options += [flag, *value]
    # hipcc builds C++17, and hiprtc before ROCm 7 builds C++14.
    return [f"--offload-arch={_architecture(architectures, target)}", "-std=c++17", *options], lines


def _grouped(flags: Sequence[str]) -> Iterator[list[str]]:
    """Each flag, with the next word if that is its value."""
    words = iter(flags)
    for word in words:
        if not word.startswith("-"):
            raise InputError(f"{word!r} is not a compiler flag, nor the value of a known one.")
        if word.removesuffix("=") not in (*_ARCHITECTURE, *_IGNORED_VALUED, *_VALUED):
            yield [word]
        elif (value := next(words, None)) is None:
            raise InputError(f"The flag {word} needs a value.")
        else:
            yield [word, value]


def _architecture(listed: Sequence[str], target: str) -> str:
    """Build files often list many architectures, and that is fine if the target is among them."""
    if not listed or "native" in listed:
        return target
    # One may have features, as gfx90a:xnack- does. With none, a binary runs in every mode.
    own = {each for each in listed if each.partition(":")[0] == target}
    if not own:
        raise InputError(
            f"The flag --offload-arch={','.join(listed)} does not name the target, which is "
            f"{target}. Leave it out, since kernels are built for the device, or choose another "
            "device or --target."
        )
    if bad := [each for each in own if not re.fullmatch(r"\w+(:(xnack|sramecc)[+-])*", each)]:
        raise InputError(f"--offload-arch={bad[0]} has a feature that is not xnack or sramecc.")
    return own.pop() if len(own) == 1 else target
