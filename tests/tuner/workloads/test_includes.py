"""`include_dirs` is an include path, and all that a compiler reads travels with the source."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tiletune
from tiletune.backends.cuda import nvrtc
from tiletune.common.errors import InputError
from tiletune.workloads.kernels.includes import gather_source

TEXT = "#define TEXT_(x) #x\n#define TEXT(x) TEXT_(x)\n#define JOIN_(a, b) a##b\n"
TEXT += "#define JOIN(a, b) JOIN_(a, b)\n"
# In each tree, the kernel `k` gets VALUE as 7, with `inc` and `more` on the include path.
TREES = {
    "angle brackets pass a neighbour by": {
        "k": "#include <v.h>",
        "v.h": "#define VALUE 1",
        "inc/v.h": "#define VALUE 7",
    },
    "quotes prefer it": {
        "k": '#include "v.h"',
        "v.h": "#define VALUE 7",
        "inc/v.h": "#define VALUE 1",
    },
    "nested, with one name in three folders": {
        "k": '#include <a/top.h>\n#include "b/top.h"\n#include <v.h>\n#define VALUE (A + B + C)',
        "inc/a/top.h": '#pragma once\n#include "v.h"\n#include "../a/top.h"',
        "inc/a/v.h": "#define A 1",
        "more/b/top.h": '#include "./v.h"',
        "more/b/v.h": "#define B 2",
        "more/v.h": "#define C 4",
    },
    "a macro": {"k": '#define H "v.h"\n#include H', "inc/v.h": "#define VALUE 7"},
    "a macro in angle brackets, and on from there": {
        "k": "#define H <lib/top.cuh>\n#  include \\\n  H",
        "more/lib/top.cuh": '#define NEXT "v.inc"\n#include NEXT',
        "more/lib/v.inc": '#include "../top.cuh"',
        "more/top.cuh": "#define VALUE 7",
    },
    "a name pasted from a parameter": {
        "k": f"{TEXT}#include TEXT(tiles/JOIN(JOIN(flavour, _), width).h)",
        "inc/tiles/fast_4.h": "#define VALUE 7",
        "inc/tiles/fast_8.h": "#define VALUE 1",
    },
    "a macro whose own name is pasted": {
        "k": f'{TEXT}#define H_4 "four.h"\n#include JOIN(H_, width)',
        "four.h": "#define VALUE 7",
    },
    "a flag's macro": {"k": "#include FROM_FLAG", "more/flagged.h": "#define VALUE 7"},
    "a macro that leaves the folder": {
        "k": "#include <a/top.h>",
        "inc/a/top.h": '#define H "../../outside/v.h"\n#include H',
        "outside/v.h": "#define VALUE 7",
    },
    "one macro that means a different file in each folder": {
        "k": '#define H "v.h"\n#include <a/top.h>\n#include <b/top.h>\n#define VALUE (A + B)',
        "inc/a/top.h": "#include H\n#if __LINE__ != 2\n#error\n#endif",
        "inc/a/v.h": "#define A 3",
        "inc/b/top.h": "#include H",
        "inc/b/v.h": "#define B 4",
    },
    "a test for a header": {
        "k": '#if __has_include(<a/v.h>) && !__has_include("v.h")\n#define VALUE 7\n#endif',
        "inc/a/v.h": "",
    },
    "include_next": {
        "k": "#include <v.h>",
        "inc/v.h": "#include_next <v.h>\n#define VALUE (A + 1)",
        "more/v.h": "#define A 6",
    },
}
FLAGS = ["-isystem more", "-DFROM_FLAG='\"flagged.h\"'"]
PARAMETERS = {"flavour": ["fast"], "width": [4]}
DEFINES = "#define flavour fast\n#define width 4\n"


def write(folder, files):
    for name in ("inc", "more"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())


def gather(folder, flags=FLAGS, macros=PARAMETERS):
    return gather_source(folder / "k", flags, [Path("inc")], folder, macros)


def preprocessed_value(folder, text, *flags):
    (folder / "main.c").write_text(f"{DEFINES}{text}\nVALUE\n")
    command = ["gcc", "-E", "-P", "-w", FLAGS[1].replace("'", ""), *flags, "main.c"]
    return subprocess.check_output(command, cwd=folder, text=True).split("\n")[-2]


@pytest.mark.parametrize("files", TREES.values(), ids=TREES)
def test_gathered_headers_mean_what_the_folders_mean_to_gcc(tmp_path, files):
    write(tmp_path / "job", files)
    source = gather(tmp_path / "job")
    expected = preprocessed_value(tmp_path / "job", files["k"], "-Iinc", "-Imore")
    shutil.rmtree(tmp_path / "job")
    write(tmp_path / "worker", source.headers)
    assert preprocessed_value(tmp_path / "worker", source.text, "-I.") == expected
    assert eval(expected) == 7


@pytest.mark.parametrize("files", TREES.values(), ids=TREES)
def test_nvrtc_builds_them(tmp_path, files):
    pytest.importorskip("cuda.bindings")
    write(tmp_path, files)
    source = gather(tmp_path)
    text = f"{DEFINES}{source.text}static_assert(VALUE == 7);"
    assert nvrtc.compile_source(replace(source, text=text), "sm_90", []).binary


def opencl_kernel():
    return tiletune.Kernel(
        "k",
        "k",
        parameters=PARAMETERS | {"block_size_x": [4]},
        size=4,
        arguments=[np.zeros(4, np.int32)],
        outputs=[0],
        reference=lambda: np.full(4, 7),
        flags=FLAGS,
        include_dirs=["inc"],
    )


OPENCL = "\n__kernel void k(__global int *y) { y[get_global_id(0)] = VALUE; }"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [each for each in TREES if "pasted from" in each or "each" in each]
)
def test_opencl_runs_them(folder, name):
    write(folder, TREES[name] | {"k": TREES[name]["k"] + OPENCL})
    assert [each.status for each in tiletune.tune(opencl_kernel()).trials] == ["ok"]


@pytest.mark.slow
def test_a_change_to_a_header_that_a_macro_names_is_built_and_measured(folder):
    kernel = f'// Jos\xe9 \xa9\n#define H "v.h"\n#include H{OPENCL}'.encode("latin-1")
    write(folder, {"k": kernel, "v.h": "#define VALUE 7"})
    assert [each.status for each in tiletune.tune(opencl_kernel()).trials] == ["ok"]
    write(folder, {"v.h": "#define VALUE 8"})
    assert [each.status for each in tiletune.tune(opencl_kernel()).trials] == ["wrong_result"]


def test_files_that_no_macro_can_name_stay_out(tmp_path):
    write(tmp_path, TREES["a name pasted from a parameter"])
    before = gather(tmp_path)
    write(tmp_path, {"defaults.h": "", "inc/tiles/slow_4.h": "", "tiletune.db": b"\0", "12": ""})
    (tmp_path / "inc/tiles/tiles").symlink_to(".")
    assert gather(tmp_path) == before


def test_literal_includes_are_gathered_as_stored_results_have_them(tmp_path):
    files = {
        "k": b'#include <cuda_fp16.h>\r\n # include <a/v.h>\r\n#include "v.h" // two\r\n',
        "inc/a/v.h": '#include "../kernel.cu"',
        "inc/kernel.cu": "",
        "v.h": "\ufeff// \xe9",
    }
    write(tmp_path, files)
    source = gather(tmp_path, ["-I more -D A=1", "-O3"])
    assert source.text == '#include <cuda_fp16.h>\n # include "v.h"\n#include "1_v.h" // two\n'
    assert [*source.headers.items()] == [
        ("v.h", '#include "2_kernel.cu"\n'),
        ("1_v.h", "// \xe9\n"),
        ("2_kernel.cu", "\n"),
    ]
    assert source.flags == ("-DA=1", "-O3")


def test_a_header_does_not_hide_the_compilers_own_of_that_name(tmp_path):
    write(tmp_path, {"k": '#include "util/math.h"', "util/math.h": "#include <math.h>"})
    assert gather(tmp_path).headers == {"0_math.h": "#include <math.h>\n"}


def test_a_header_that_a_flag_includes_is_gathered(tmp_path):
    write(tmp_path, {"k": "int x;", "more/v.h": "#define VALUE 7"})
    source = gather(tmp_path, ["--include-path=more", "-include v.h"])
    assert (source.text, source.flags) == ('#include "v.h"\n#line 1\nint x;\n', ())
    assert [*source.headers] == ["v.h"]


def test_latin_1_keeps_its_bytes_in_a_string_and_utf_16_is_refused(tmp_path):
    write(tmp_path, {"k": b'"caf\xe9e"'})
    assert gather(tmp_path).text == r'"caf\351e"'
    write(tmp_path, {"k": "int x;".encode("utf-16")})
    with pytest.raises(InputError, match="Save it as UTF-8"):
        gather(tmp_path)


def test_a_parameter_cannot_name_a_header_outside_the_folders(tmp_path):
    write(tmp_path / "job", {"k": "#include header", "../v.h": ""})
    with pytest.raises(InputError, match=r"\.\./v\.h\. Add its folder to include_dirs"):
        gather(tmp_path / "job", macros={"header": ['"../v.h"']})
