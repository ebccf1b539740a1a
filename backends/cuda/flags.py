"""Turns a kernel's flags, which are usually written for nvcc, into NVRTC's options."""

import re
from collections.abc import Iterator, Sequence

from tiletune.backends.native.macro_flags import flags_by_macro, split_macro_lists
from tiletune.common.errors import InputError

# Flags are listed without their dashes. A flag that is in no list is passed on unchanged, and NVRTC
# accepts it or names it in an error.
_ARCH, _CODE = {"arch", "gpu-architecture"}, {"code", "gpu-code"}
_GENCODE = {"gencode", "generate-code"}
_ARCHITECTURE = _ARCH | _CODE | _GENCODE
_PTXAS = {"Xptxas", "ptxas-options"}
# nvcc takes the value of these as the next word too, and NVRTC only after an equals sign.
_VALUED = {
    *("std", "maxrregcount", "ftz", "prec-div", "prec-sqrt", "fmad", "dopt", "Ofast-compile"),
    *("split-compile", "diag-error", "diag-suppress", "diag-warn"),
}
# These concern host code, linking, messages or nvcc's own files, and do not change the cubin.
_IGNORED_VALUED = {
    *("O", "optimize", "Xcompiler", "compiler-options", "ccbin", "compiler-bindir", "m", "machine"),
    *("Xlinker", "linker-options", "Xcudafe", "cudart", "l", "library", "L", "library-path"),
    *("o", "output-file", "x", "t", "threads", "Werror", "default-stream", "keep-dir"),
    *("Xfatbin", "fatbin-options", "compress-mode", "Xnvlink", "nvlink-options"),
    *("Xarchive", "archive-options", "odir", "output-directory"),
}
# A kernel is one translation unit here, so relocatable code makes no difference to it.
_RDC = {"rdc", "relocatable-device-code"}
_IGNORED = re.compile(
    r"-(O[0-3]|m64|l(?!ineinfo)[\w+.-]+|L.+|t\d+|Wall|Wextra|Wno-deprecated-[\w-]+|fPIC)"
    r"|--?(g|debug|c|compile|dc|device-c|cubin|ptx|shared|keep|v|verbose|res-usage|resource-usage"
    r"|src-in-ptx|source-in-ptx|(expt-)?extended-lambda|allow-unsupported-compiler"
    r"|forward-unknown-to-host-compiler|Wno-deprecated-gpu-targets)"
)
_REFUSED = {
    **dict.fromkeys(
        ("dlto", "dlink-time-opt", "lto", "dlink", "device-link", "optix-ir"),
        "needs a link step, and a kernel is built as one translation unit. Remove it.",
    ),
    **dict.fromkeys(
        ("optf", "options-file"), "is not supported. Copy the file's flags to `flags`."
    ),
}
_TARGET_MACRO = re.compile(r"__CUDA_ARCH_\w+")


def nvrtc_options(flags: Sequence[str], target: str) -> list[str]:
    """The options begin with the architecture, which is `target` or a variant such as sm_90a."""
    options: list[str] = []
    architectures: list[tuple[str, str]] = []
    flags = split_macro_lists(flags)
    for macro, flag in flags_by_macro(flags).items():
        if _TARGET_MACRO.fullmatch(macro):
            raise _changes_target(flag, target)
    for flag, name, value in _parsed(flags):
        if name in _ARCHITECTURE:
            architectures.append((flag, value or ""))
        elif name == "m32" or (name in ("m", "machine") and value != "64"):
            raise _changes_target(f"{flag}={value}" if value else flag, f"64-bit {target}")
        elif name in _PTXAS:
            options += _ptxas_options(value, target)
        elif name in _VALUED:
            options.append(f"{flag}={value}")
        elif name == "expt-relaxed-constexpr":
            options.append("--device-as-default-execution-space")
        elif name not in _IGNORED_VALUED | _RDC and not _IGNORED.fullmatch(flag):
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
        if name in _REFUSED:
            raise InputError(f"The flag {flag} {_REFUSED[name]}")
        if name in _RDC:
            value = value or next(words, None)
            if value not in ("true", "false"):
                raise InputError(
                    f"The flag {flag} takes true or false. You can also remove it: a kernel is "
                    "built as one translation unit and never linked, so it has no effect."
                )
        elif value is None and name in _ARCHITECTURE | _PTXAS | _VALUED | _IGNORED_VALUED:
            value = next(words, None)
            if value is None:
                raise InputError(f"The flag {flag} needs a value.")
        yield flag, name, value


def _ptxas_options(value: str | None, target: str) -> list[str]:
    words = re.split(r"[,\s]+", (value or "").strip())
    if any(re.match(r"-arch\b|--gpu-name\b", word) for word in words):
        raise _changes_target(f"-Xptxas={value}", target)
    if any(re.match(r"-optf\b|--options-file\b", word) for word in words):
        raise InputError(f"The flag -Xptxas={value} {_REFUSED['options-file']}")
    return [f"--ptxas-options={word}" for word in words]


def _changes_target(flag: str, target: str) -> InputError:
    return InputError(f"The flag {flag} would change the target, which is {target}. Remove it.")


def _architecture(flags: Sequence[tuple[str, str]], target: str) -> str:
    """Build files often list many architectures, and that is fine if the target is among them."""
    capability = target.removeprefix("sm_")
    names_target = re.compile(rf"\b(?:sm|compute)_{capability}([af]?)\b")
    builds = [each for each in _builds(flags) if names_target.search(each[1])]
    exact = [f"{arch} {code}" for arch, code in builds if names_target.search(arch)]
    if exact:
        # sm_100a has all the instructions of sm_100f, which has all those of sm_100.
        suffixes = names_target.findall(" ".join(exact))
        return target + next((each for each in "af" if each in suffixes), "")
    if not flags or any(value in ("native", "all", "all-major") for _, value in flags):
        return target
    written = " ".join(f"{flag}={value}" for flag, value in flags)
    if builds:
        raise InputError(
            f"The flag {written} compiles the source for {builds[0][0]} and assembles it for "
            f"{target}. NVRTC uses one architecture for both, so __CUDA_ARCH__ would differ from "
            f"nvcc's. Remove the flag, or write -arch={target}."
        )
    raise InputError(
        f"The flag {written} does not name the target, which is {target}. Leave it out, since "
        "kernels are built for the device, or choose another device or --target."
    )


def _builds(flags: Sequence[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """What nvcc would build: the virtual architecture, and the list of those that get code."""

    def values(names: set[str]) -> list[str]:
        return [value for flag, value in flags if flag.lstrip("-") in names]

    codes = ",".join(values(_CODE))
    for value in values(_ARCH) or [codes]:
        yield value, codes or value
    for value in values(_GENCODE):
        arch, code = re.search(r"arch=(\w+)", value), re.search(r"code=(.*?)(,arch=|$)", value)
        if not arch or not code:
            raise InputError(f"The flag -gencode={value} needs both arch= and code=.")
        yield arch[1], code[1]
