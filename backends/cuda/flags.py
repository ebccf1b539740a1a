"""Turns a kernel's flags, which are usually written for nvcc, into NVRTC's options."""

import re
from collections.abc import Iterator, Sequence

from tiletune.common.errors import InputError

# Flags are listed without their dashes. One that is in no list goes to NVRTC as it is, which
# takes it or refuses it by name.
_ARCHITECTURE = {"arch", "gpu-architecture", "code", "gpu-code", "gencode", "generate-code"}
_PTXAS = {"Xptxas", "ptxas-options"}
# nvcc takes the value of these as the next word too, and NVRTC only after an equals sign.
_VALUED = {
    *("std", "maxrregcount", "ftz", "prec-div", "prec-sqrt", "fmad", "dopt", "Ofast-compile"),
    *("define-macro", "undefine-macro", "split-compile"),
    *("diag-error", "diag-suppress", "diag-warn"),
}
# These concern host code, linking, messages or nvcc's own files. A kernel is one translation unit
# here, so relocatable code makes no difference to it either.
_IGNORED_VALUED = {
    *("O", "optimize", "Xcompiler", "compiler-options", "ccbin", "compiler-bindir", "m", "machine"),
    *("Xlinker", "linker-options", "Xcudafe", "cudart", "l", "library", "L", "library-path"),
    *("o", "output-file", "x", "t", "threads", "Werror", "default-stream", "keep-dir"),
    *("rdc", "relocatable-device-code"),
}
_IGNORED = re.compile(
    r"-(O[0-3]|m64|l(?!ineinfo)[\w+.-]+|L.+|t\d+|Wall|Wextra|Wno-deprecated-[\w-]+|fPIC)"
    r"|--?(g|debug|c|compile|dc|device-c|cubin|ptx|shared|keep|v|verbose|res-usage|resource-usage"
    r"|src-in-ptx|source-in-ptx|(expt-)?extended-lambda|allow-unsupported-compiler"
    r"|forward-unknown-to-host-compiler|Wno-deprecated-gpu-targets)"
)
# With these, NVRTC gives no cubin.
_NO_CUBIN = {"dlto", "dlink-time-opt", "lto", "dlink", "device-link", "optix-ir"}


def nvrtc_options(flags: Sequence[str], target: str) -> list[str]:
    """The options begin with the architecture, which is `target` or a variant such as sm_90a."""
    options: list[str] = []
    architectures: list[str] = []
    for flag, name, value in _parsed(flags):
        if name in _ARCHITECTURE:
            architectures.append(f"{flag}={value}")
        elif name in _PTXAS:
            options += _ptxas_options(value, target)
        elif name in _VALUED:
            options.append(f"{flag}={value}")
        elif name in _NO_CUBIN:
            raise InputError(f"The flag {flag} needs a link step, and a kernel is built alone.")
        elif name == "expt-relaxed-constexpr":
            options.append("--device-as-default-execution-space")
        elif name not in _IGNORED_VALUED and not _IGNORED.fullmatch(flag):
            options.append(f"{flag}={value}" if value is not None else flag)
    return [f"-arch={_architecture(architectures, target)}", *options]


def _parsed(flags: Sequence[str]) -> Iterator[tuple[str, str, str | None]]:
    """Each flag as it is written, its name, and its value."""
    words = iter(flags)
    for word in words:
        flag, equals, given = word.partition("=")
        name, value = flag.lstrip("-"), given if equals else None
        if not flag.startswith("-"):
            raise InputError(f"{word!r} is not a compiler flag, nor the value of a known one.")
        if value is None and name in _ARCHITECTURE | _PTXAS | _VALUED | _IGNORED_VALUED:
            value = next(words, None)
            if value is None:
                raise InputError(f"The flag {flag} needs a value.")
        yield flag, name, value


def _ptxas_options(value: str | None, target: str) -> list[str]:
    words = re.split(r"[,\s]+", (value or "").strip())
    if any(re.match(r"-arch\b|--gpu-name\b", word) for word in words):
        raise InputError(f"The flag -Xptxas={value} would change the target, which is {target}.")
    return [f"--ptxas-options={word}" for word in words]


def _architecture(flags: Sequence[str], target: str) -> str:
    """Build files often list many architectures, and that is fine if the target is among them."""
    named = " ".join(flags)
    capability = target.removeprefix("sm_")
    suffixes = re.findall(rf"\b(?:sm|compute)_{capability}([af]?)\b", named)
    if suffixes:
        # An `a` has all the instructions of an `f`, and that has all those of the plain one.
        return target + next((each for each in "af" if each in suffixes), "")
    if flags and not re.search(r"=(native|all|all-major)\b", named):
        raise InputError(
            f"The flag {named} does not name the target, which is {target}. Leave it out, since "
            "kernels are built for the device, or choose another device or --target."
        )
    return target
