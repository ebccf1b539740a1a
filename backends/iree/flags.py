"""The user's flags for `iree-compile`, and the compiler's choices that can be searched."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from tiletune.backends.iree.compiler import ONE_THREAD, target_flags
from tiletune.common.errors import InputError
from tiletune.common.user_files import read_text
from tiletune.spaces.targets import Target

log = logging.getLogger("tiletune")

_SPEC_FLAGS = ("--iree-codegen-tuning-spec-path", "--iree-codegen-transform-dialect-library")
_OWN_FLAGS = ("-o", "--o", "--compile-", "--mlir-", "--output-format", "--dump-compilation-phases")
_WRITING_FLAGS = ("--iree-hal-dump-", "--iree-opt-export-parameters", "--iree-opt-splat-parameters")
_LEGACY_BACKENDS = {"cpu": "llvm-cpu", "amd": "rocm", "nvidia": "cuda"}
# One machine runs code for older chips of its own family, so the user may name another chip.
_CHIP_FLAGS = ("--iree-llvmcpu-target-cpu", "--iree-cuda-target")
_DEVICE_FLAGS = (
    "--iree-hal-target-device",
    "--iree-hal-target-backends",
    "--iree-hal-local-target-device-backends",
    "--iree-rocm-target",
    "--iree-hip-target",
)
# These act before dispatches are formed, or on the model's interface.
_MODEL_FLAGS = (
    "--iree-input-",
    "--iree-torch-",
    "--iree-preprocessing-",
    "--iree-global-opt-",
    "--iree-dispatch-creation-",
    "--iree-opt-data-tiling",
    "--iree-opt-experimental-early-data-tiling",
    "--iree-opt-import-parameter",
    "--iree-execution-model",
)

_PREPROCESS = "--iree-preprocessing-pass-pipeline=builtin.module({})"
_CHANNELS_LAST = _PREPROCESS.format("iree-preprocessing-convert-conv-to-channels-last")
_IM2COL = "--iree-global-opt-use-im2col-for-convs"
DATA_TILING = "--iree-opt-data-tiling"
_LEVELS = {"O2": ("--iree-opt-level=O2",), "O3": ("--iree-opt-level=O3",)}
_CPU_CHOICES = {"data tiling": (DATA_TILING,), **_LEVELS}
_CPU_CONVOLUTION_CHOICES = {
    "channels last": (_CHANNELS_LAST,),
    "channels last, O2": (_CHANNELS_LAST, *_LEVELS["O2"]),
    "channels last, im2col, data tiling": (_CHANNELS_LAST, _IM2COL, DATA_TILING),
}
_GPU_CHOICES = {
    **_LEVELS,
    "split reductions": ("--iree-dispatch-creation-enable-split-reduction",),
    "fused contractions": ("--iree-dispatch-creation-enable-fuse-horizontal-contractions",),
}
_GPU_CONVOLUTION_CHOICES = {
    "channels last": (_CHANNELS_LAST,),
    "channels last, O3": (_CHANNELS_LAST, *_LEVELS["O3"]),
}


def flag_name(flag: str) -> str:
    return flag.partition("=")[0]


def read_flags(given: Sequence[str] | str, target: Target) -> tuple[str, ...]:
    """Each as `--name` or `--name=value`, without those that tiletune passes anyway."""
    ours = target_flags(target)
    implied = {*ours, ONE_THREAD, f"--iree-hal-target-backends={_LEGACY_BACKENDS[target.family]}"}
    flags = []
    for flag in _split([given] if isinstance(given, str) else given):
        name = flag_name(flag)
        if flag in implied or flag in flags:
            continue
        is_other_chip = name in _CHIP_FLAGS and name not in map(flag_name, ours)
        if name in _DEVICE_FLAGS or is_other_chip:
            raise InputError(
                f"{flag} does not suit the target {target.name}. Leave it out, and choose with "
                "--target or --device."
            )
        if name in _SPEC_FLAGS:
            raise InputError(f"Leave out {name}. To start from a spec, use tune --spec FILE.")
        if name in _OWN_FLAGS[:2] or name.startswith(_OWN_FLAGS[2:] + _WRITING_FLAGS):
            raise InputError(f"Leave out {name}: tiletune decides what the compiler writes.")
        flags.append(_with_absolute_path(flag))
    return tuple(flags)


def _split(given: Sequence[str]) -> Iterator[str]:
    """One item may hold several flags, or be `@FILE` for a file of them."""
    for item in (each.strip() for each in given):
        text = read_text(Path(item[1:]), max_mib=1) if item.startswith("@") else item
        is_one = item.startswith("-") and " -" not in item and "=" in item.split()[0]
        try:
            words = [item] if is_one else shlex.split(text, comments=True)
        except ValueError as error:
            raise InputError(f"Cannot read the flags {item!r}: {error}.") from None
        flags: list[str] = []
        for word in words:
            if word.startswith("-"):
                flags.append(f"-{word}" if word.startswith("-iree") else word)
            elif flags and "=" not in flags[-1]:
                flags[-1] += f"={word}"
            else:
                raise InputError(
                    f"{word!r} is no flag of iree-compile. One looks like --iree-opt-level=O3."
                )
        # A flag file that `export` wrote names its spec, which is given separately.
        is_file = item.startswith("@")
        for flag in flags:
            if is_file and flag_name(flag) in _SPEC_FLAGS:
                log.warning("Passed over %s. To start from a spec, use tune --spec FILE.", flag)
            else:
                yield flag


def _with_absolute_path(flag: str) -> str:
    """The compiler runs in another folder."""
    head, equals, value = flag.rpartition("=")
    is_file = equals and Path(value).suffix and len(value) < 256 and Path(value).is_file()
    return f"{head}={Path(value).resolve()}" if is_file else flag


def names_a_spec(flag_file: bytes) -> bool:
    return any(each.encode() in flag_file for each in _SPEC_FLAGS)


def dispatch_flags(flags: Sequence[str]) -> tuple[str, ...]:
    """Those that matter to a dispatch that has been formed already."""
    return tuple(flag for flag in flags if not flag.startswith(_MODEL_FLAGS))


def flag_choices(
    target: Target, given: Sequence[str], *, has_convolutions: bool
) -> dict[str, tuple[str, ...]]:
    """By name, the flags to try on top of the given ones. None overrides one of those."""
    is_cpu = target.family == "cpu"
    choices: dict[str, tuple[str, ...]] = dict(_CPU_CHOICES if is_cpu else _GPU_CHOICES)
    if has_convolutions:
        choices |= _CPU_CONVOLUTION_CHOICES if is_cpu else _GPU_CONVOLUTION_CHOICES
    taken = set(map(flag_name, given))
    return {name: each for name, each in choices.items() if taken.isdisjoint(map(flag_name, each))}
