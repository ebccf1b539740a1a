"""Flags and tensors, as users type them for `iree-compile` and `iree-run-module`."""

import numpy as np
import pytest

from tiletune.backends.iree.flags import flag_choices, read_flags
from tiletune.backends.iree.model.arguments import read_tensor
from tiletune.common.errors import InputError
from tiletune.spaces.targets import TARGETS

CPU = TARGETS["cpu"]
O3, TILING = "--iree-opt-level=O3", "--iree-opt-data-tiling"


@pytest.mark.parametrize(
    "given",
    [
        [O3, TILING],
        [f"{O3} {TILING}"],
        ["--iree-opt-level O3", "-iree-opt-data-tiling", O3],
        ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host", O3, TILING],
        ["@my.flags"],
    ],
)
def test_flags_mean_the_same_however_they_are_typed(folder, given):
    lines = [
        "# mine",
        O3,
        "",
        TILING,
        "--mlir-disable-threading",
        "--iree-codegen-tuning-spec-path=s",
    ]
    (folder / "my.flags").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert read_flags(given, CPU) == (O3, TILING)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("O3", "no flag of iree-compile"),
        ("--iree-rocm-target=gfx942", "does not suit the target cpu"),
        ("--iree-codegen-tuning-spec-path=s.mlir", "use tune --spec"),
        ("-o out.vmfb", "tiletune decides what the compiler writes"),
        ("--iree-hal-dump-executable-files-to=d", "tiletune decides what the compiler writes"),
    ],
)
def test_a_flag_that_tiletune_cannot_honour_is_refused(flag, cause):
    with pytest.raises(InputError, match=cause):
        read_flags([flag], CPU)


def test_a_flag_search_never_overrides_a_given_flag():
    choices = flag_choices(CPU, [O3], has_convolutions=True)
    assert "channels last" in choices
    assert not [flag for flags in choices.values() for flag in flags if "opt-level" in flag]


@pytest.mark.parametrize(
    "text",
    ["2x2xi32=1 2 3 4", "2X2XI32=[1, 2][3, 4]", "@x.npy", "big.npy", "2x2xi32=@x.bin"],
)
def test_a_tensor_means_the_same_however_it_is_given(folder, text):
    values = np.array([[1, 2], [3, 4]], np.int32)
    np.save("x.npy", values)
    np.save("big.npy", np.asfortranarray(values.astype(">i4")))
    values.tofile("x.bin")
    tensor = read_tensor(text)
    assert (str(tensor), tensor.values.tolist()) == ("2x2xi32", values.tolist())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1x128", "is no tensor"),
        ("4xfloat32", "element type"),
        ("4xf32=1 2", "takes 1 or 4 values"),
        ("4xi8=300", "does not fit"),
        ("99999x99999x99xf32", "A tensor holds"),
        ("@missing.npy", "Cannot read missing.npy"),
        ("@objects.npy", "no .npy file of numbers"),
    ],
)
def test_a_bad_tensor_gets_a_message(folder, text, cause):
    np.save("objects.npy", np.array([{}], object))
    with pytest.raises(InputError, match=cause):
        read_tensor(text)
