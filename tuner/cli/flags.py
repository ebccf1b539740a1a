"""The arguments and flags that several commands take."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from tiletune.common.errors import InputError, choose
from tiletune.spaces.config import Value

Command = Callable[..., None]


def text(flag: str, metavar: str, help: str, *aliases: str) -> Any:
    return Option(flag, *aliases, metavar=metavar, help=help, show_default=False)


_WORKLOADS = (
    "reduction, matmul, scatter or relayout; with IREE, convolution or attention; with vLLM or "
    "SGLang, moe; or a .toml job, a T1 .json, a recorded table, a Triton .call or a model (.mlir, "
    ".mlirbc or .onnx)."
)
Workload = Annotated[str, Argument(help=_WORKLOADS)]
WorkloadOrCalls = Annotated[
    str | None, Argument(help=f"{_WORKLOADS} Default: the Triton calls that were recorded.")
]
Shape = Annotated[str | None, text("--shape", "SHAPE", "Such as 4096x4096.")]
Shapes = Annotated[
    list[str] | None,
    text("--shape", "SHAPE", "Such as 4096x4096, 64..4096x1024 or @FILE. May be repeated."),
]
Dtype = Annotated[str | None, text("--dtype", "TYPE", "Such as f32, f16 or bf16.")]
Target = Annotated[str | None, text("--target", "NAME", "Such as sm_90, gfx942 or cpu.")]
Backend = Annotated[
    str,
    text(
        "--backend", "NAME", "auto, cuda, hip, opencl, iree, triton, python, replay or a plug-in."
    ),
]
Db = Annotated[
    str | None, text("--db", "PATH_OR_URL", "The database; else TILETUNE_DB or tiletune.db.")
]
Cluster = Annotated[
    str | None, text("--cluster", "ADDRESS", "A Dask scheduler, as tcp://HOST:PORT.")
]
IreeFlags = Annotated[
    list[str] | None,
    text("--iree-flag", "FLAG", "A model's flag for iree-compile, or @FILE. May be repeated."),
]
Dispatch = Annotated[
    str | None, text("--dispatch", "NAME", "A model's dispatch, by its number or name.")
]
Metrics = Annotated[
    list[str] | None,
    text("--metric", "NAME=EXPRESSION", "Such as 'GB/s=8.4/time_ms'. May be repeated."),
]
Unit = Annotated[str | None, text("--unit", "UNIT", "A table's times are in s, ms, us or ns.")]
TimeColumn = Annotated[str | None, text("--time-column", "NAME", "The heading of a table's times.")]
Decimal = Annotated[str | None, text("--decimal", "MARK", "A table's decimal mark: . or ,")]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Seed = Annotated[int, Option(help="Seeds the sampler.")]


def read_metrics(items: list[str] | None) -> dict[str, str] | None:
    metrics = {}
    for item in items or ():
        name, _, expression = (part.strip() for part in item.partition("="))
        if not (name and expression):
            raise InputError(f"--metric takes NAME=EXPRESSION, and got {item!r}.")
        if name in metrics:
            raise InputError(f"--metric defines {name!r} twice.")
        metrics[name] = expression
    return metrics or None


def flag_group(name: str, gather: Callable[..., Any]) -> Callable[[Command], Command]:
    """Gives a command the flags of `gather`, and passes it their result as the argument `name`."""
    flags = inspect.signature(gather).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**given: Any) -> None:
            gathered = gather(**{flag: given.pop(flag) for flag in flags})
            command(**given, **{name: gathered})

        parameters = [
            each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for each in (flags.values() if own.name == name else [own])
        ]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate


def _operation_options(
    op: Annotated[
        str | None,
        text("--op", "NAME", "reduction: such as sum or argmax. scatter: add. relayout: relu."),
    ] = None,
    transpose_b: Annotated[bool, Option("--transpose-b", help="matmul: B is N x K.")] = False,
    indices: Annotated[
        str | None, text("--indices", "KIND", "scatter: unique, repeated, or a .npy file.")
    ] = None,
    rows: Annotated[int | None, text("--rows", "N", "scatter: the destination's rows.")] = None,
    chain: Annotated[
        str | None, text("--chain", "STEPS", "relayout: such as 'reshape 8x64; transpose 1,0'.")
    ] = None,
    to: Annotated[str | None, text("--to", "TYPE", "relayout: the type to cast to.")] = None,
    option: Annotated[
        list[str] | None, text("--option", "NAME=VALUE", "Any option of an operation.")
    ] = None,
    unit: Unit = None,
    time_column: TimeColumn = None,
    decimal: Decimal = None,
) -> dict[str, Value]:
    named = {"op": op, "indices": indices, "rows": rows, "chain": chain, "to": to}
    named |= {"unit": unit, "time_column": time_column, "decimal": decimal}
    options: dict[str, Value] = {name: value for name, value in named.items() if value is not None}
    if transpose_b:
        options["transpose_b"] = True
    for item in option or ():
        name, _, value = item.partition("=")
        if not value:
            raise InputError(f"--option takes NAME=VALUE, and got {item!r}.")
        options[name.strip()] = value.strip()
    return options


def _filters(
    named: Annotated[str | None, Argument(metavar="[WORKLOAD]", show_default=False)] = None,
    workload: Annotated[str | None, text("--workload", "NAME", "The same as WORKLOAD.")] = None,
    shape: Shape = None,
    dtype: Dtype = None,
    op: Annotated[str | None, text("--op", "NAME", "Such as sum or max.")] = None,
    option: Annotated[
        list[str] | None, text("--option", "NAME=VALUE", "Any option of an operation.")
    ] = None,
    variant: Annotated[
        str | None, text("--variant", "WORDS", "Of your kernel, such as T=float or f16.")
    ] = None,
    backend: Annotated[str | None, text("--backend", "NAME", "Such as cuda.")] = None,
    device: Annotated[str | None, text("--device", "TEXT", "Part of the device's name.")] = None,
    kind: Annotated[
        str | None, text("--kind", "KIND", "gpu, cpu, emulated, replayed or imported.")
    ] = None,
    compiler: Annotated[str | None, text("--compiler", "TEXT", "Part of its version.")] = None,
    target: Target = None,
    objective: Annotated[
        str | None, text("--objective", "METRIC", "Such as time, energy or 'max GB/s'.")
    ] = None,
    include_stale: Annotated[
        bool, Option("--include-stale", help="Also results of an older source or compiler.")
    ] = False,
    db: Db = None,
) -> dict[str, Any]:
    given = {
        "workload": named or workload,
        "shape": shape,
        "dtype": dtype,
        "options": _operation_options(op=op, option=option),
        "variant": variant,
        "backend": backend,
        "device": device,
        "kind": kind,
        "compiler": compiler,
        "target": target,
        "objective": objective,
        "include_stale": include_stale,
        "db": db,
    }
    return {name: value for name, value in given.items() if value}


def _style(
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    format: Annotated[str | None, text("--format", "NAME", "table, json or csv.")] = None,
) -> str:
    chosen = {"json"} if json else set()
    chosen |= {"csv"} if csv else set()
    chosen |= {choose("format", format, ("table", "json", "csv"))} if format else set()
    if len(chosen) > 1:
        raise InputError(f"Choose one format, and not {' and '.join(sorted(chosen))}.")
    return chosen.pop() if chosen else "table"


output_style = flag_group("style", _style)
operation_options = flag_group("options", _operation_options)
# The keyword arguments of `tiletune.best`.
result_filters = flag_group("filters", _filters)
