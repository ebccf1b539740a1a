"""One description of a kernel to tune, from which each tuner's input is written."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

import tiletune

# The values of the parameter `variant`. The first two are right.
DEFAULT, OPTIMISED, MUTANT = 0, 1, 2
KERNEL_NAME = "subject"
WORKGROUP = 64

_C_TYPES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "uint8": "uchar",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
}
_PRELUDE = f"""
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define DEFAULT (variant == {DEFAULT})
#define OPTIMISED (variant == {OPTIMISED})
#define MUTANT (variant == {MUTANT})

// A real race shows too erratically on a CPU to be a test. A hash of x86's cycle counter stands in
// for the scheduler, so that a race is lost at a known rate. Clang's builtin for it crashes PoCL.
static inline bool loses_race(const uint one_in) {{
  uint low, high;
  __asm__ volatile("rdtsc" : "=a"(low), "=d"(high));
  return (low * 0x9E3779B97F4A7C15ul >> 40) % one_in == 0;
}}
"""
# What is faster on a GPU need not be on a CPU. Idle work makes the mutant the fastest anywhere,
# so that it wins unless a check stops it.
_HANDICAP = """
  const int i = get_global_id(0), lane = get_local_id(0), group = get_group_id(0);
  if (i == 0) {
    volatile float idle = 1;
    for (int k = 0; k < (DEFAULT ? 40000 : OPTIMISED ? 20000 : 0); ++k) idle = idle * 0.5f + 1;
  }
"""


@dataclass(frozen=True)
class MadeUp:
    """An array of a job file whose values are left to tiletune."""

    size: int
    dtype: np.dtype = field(default=np.dtype(np.float32))


Argument = np.ndarray | np.generic | MadeUp


@dataclass(frozen=True, kw_only=True)
class Job:
    """`body` is OpenCL that can use the arguments, the ids `i`, `lane` and `group`, and the
    conditions DEFAULT, OPTIMISED and MUTANT. Paths are relative to the working folder.
    """

    body: str
    arguments: Mapping[str, Argument]
    threads: int
    outputs: Sequence[str] = ()
    in_place: Sequence[str] = ()
    reference: Callable | None = None
    form: Literal["python", "toml", "t1"] = "python"
    variants: Sequence[int] = (DEFAULT, OPTIMISED, MUTANT)
    atol: float | None = None
    grid: Callable[[], int] | None = None
    preamble: str = ""
    flags: Sequence[str] = ()
    include_dirs: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: str = "."

    @property
    def source(self) -> str:
        declared = ", ".join(map(self._declaration, self.arguments))
        kernel = f"__kernel void {KERNEL_NAME}({declared}) {{{_HANDICAP}{self.body}\n}}\n"
        return f"{_PRELUDE}{self.preamble}\n{kernel}"

    @property
    def parameters(self) -> dict[str, list[int]]:
        return {"block_size_x": [WORKGROUP], "variant": list(self.variants)}

    @property
    def written(self) -> list[str]:
        return [*self.outputs, *self.in_place]

    def expected(self, arguments: Mapping[str, Argument]) -> dict[str, np.ndarray]:
        names = inspect.signature(self.reference).parameters
        values = self.reference(*(arguments[name].copy() for name in names))
        values = values if isinstance(values, tuple) else (values,)
        return {
            name: np.asarray(value, arguments[name].dtype)
            for name, value in zip(self.written, values, strict=True)
        }

    def write_files(self) -> None:
        for name, text in self.files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    def workload(self) -> tiletune.Kernel | Path:
        """Writes the job's files, and returns what `tiletune.tune` takes."""
        self.write_files()
        if self.form == "python":
            return _python_kernel(self)
        folder = Path(self.folder)
        folder.mkdir(exist_ok=True)
        (folder / "kernel.cl").write_text(self.source)
        return _write_toml(self, folder) if self.form == "toml" else _write_t1(self, folder)

    def _declaration(self, name: str) -> str:
        value = self.arguments[name]
        c_type = _C_TYPES[value.dtype.name]
        return f"{c_type} {name}" if isinstance(value, np.generic) else f"__global {c_type} *{name}"


def _python_kernel(job: Job) -> tiletune.Kernel:
    return tiletune.Kernel(
        KERNEL_NAME,
        job.source,
        parameters=job.parameters,
        size=job.threads,
        arguments=dict(job.arguments),
        outputs=list(job.outputs),
        in_place=list(job.in_place),
        reference=job.reference,
        atol=job.atol,
        flags=list(job.flags),
        include_dirs=list(job.include_dirs),
        **({"grid": [job.grid]} if job.grid else {}),
    )


def _write_toml(job: Job, folder: Path) -> Path:
    def table(entries: Mapping[str, object]) -> str:
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in entries.items())

    top = {"kernel": KERNEL_NAME, "source": "kernel.cl", "size": str(job.threads)}
    if job.reference:
        code = f"import numpy as np\n\n\n{inspect.getsource(job.reference)}"
        (folder / "reference.py").write_text(code)
        top["reference"] = f"reference.py:{job.reference.__name__}"
    text = f"{table(top)}[parameters]\n{table(job.parameters)}"
    for name, value in job.arguments.items():
        entry = {"name": name, "dtype": f"{value.dtype.kind}{8 * value.dtype.itemsize}"}
        if isinstance(value, np.generic):
            entry["value"] = value.item()
        elif isinstance(value, MadeUp) or name in job.outputs:
            entry["shape"] = [value.size]
        else:
            np.save(folder / f"{name}.npy", value)
            entry["file"] = f"{name}.npy"
        if name in job.written:
            entry["role"] = "output" if name in job.outputs else "in_place"
        text += f"[[arguments]]\n{table(entry)}"
    (folder / "job.toml").write_text(text)
    return folder / "job.toml"


def _write_t1(job: Job, folder: Path) -> Path:
    def raw_fill(name: str, values: np.ndarray) -> dict[str, str]:
        values.tofile(folder / f"{name}.bin")
        return {"FillType": "BinaryRaw", "DataSource": f"{name}.bin"}

    def argument(name: str, value: Argument) -> dict[str, object]:
        is_float = value.dtype.kind == "f"
        entry = {"Name": name, "Type": _C_TYPES[value.dtype.name] if is_float else value.dtype.name}
        if isinstance(value, np.generic):
            return entry | {"MemoryType": "Scalar", "FillValue": value.item()}
        entry |= {"MemoryType": "Vector", "Size": value.size}
        if name in job.outputs:
            return entry | {"AccessType": "WriteOnly", "FillValue": 0}
        entry["AccessType"] = "ReadWrite" if name in job.in_place else "ReadOnly"
        if isinstance(value, MadeUp):
            return entry | {"FillType": "Random", "FillValue": 1}
        return entry | raw_fill(name, value)

    expected = job.expected(job.arguments) if job.reference else {}
    parameters = [
        {"Name": name, "Type": "int", "Values": str(values)}
        for name, values in job.parameters.items()
    ]
    kernel = {
        "Language": "OpenCL",
        "KernelName": KERNEL_NAME,
        "KernelFile": "kernel.cl",
        "GlobalSize": {"X": str(job.threads)},
        "LocalSize": {"X": "block_size_x"},
        "Arguments": [argument(name, value) for name, value in job.arguments.items()],
        "ReferenceArguments": [
            {"Name": f"right_{name}", "TargetName": name} | raw_fill(f"right_{name}", values)
            for name, values in expected.items()
        ],
    }
    space = {"TuningParameters": parameters}
    document = {"ConfigurationSpace": space, "KernelSpecification": kernel}
    (folder / "job.json").write_text(json.dumps(document))
    return folder / "job.json"
