"""One call of an autotuned kernel: all that launching it again with any config takes."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tiletune.backends.triton.sources import layers
from tiletune.common.errors import located, unknown
from tiletune.spaces.config import Config
from tiletune.spaces.tolerance import Limit, limit_for

Hook = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Checking:
    reference: Hook | None = None
    atol: Limit = None
    rtol: Limit = None
    ignore: Sequence[str] = ()

    def ignored(self, tensors: Iterable[str]) -> set[str]:
        return {name for name in tensors if name.partition("[")[0] in self.ignore}

    def limits(self, names: Iterable[str]) -> tuple[float | None, float | None]:
        """`atol` and `rtol` for the output that goes by these names."""
        arguments = [name.partition("[")[0] for name in names]
        atol, rtol = (
            next((e for name in arguments if (e := limit_for(limit, name)) is not None), None)
            for limit in (self.atol, self.rtol)
        )
        return atol, rtol


@dataclass(frozen=True, kw_only=True)
class Call:
    """`kernel` is what the autotuner wraps. `listed` has each of the user's configs with its hook.

    A config holds text in place of a value such as a dtype, and `objects` has the value by the
    parameter and that text. The fields after `checking` are `triton.autotune`'s.
    """

    kernel: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    grid: Any
    listed: Sequence[tuple[Config, Hook | None]]
    objects: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    checking: Checking = Checking()
    reset_to_zero: Sequence[str] = ()
    restore_value: Sequence[str] = ()
    pre_hook: Hook | None = None
    post_hook: Hook | None = None
    do_bench: Hook | None = None
    use_cuda_graph: bool = False

    @property
    def named(self) -> dict[str, Any]:
        return dict(zip(self.kernel.arg_names, self.args, strict=False)) | dict(self.kwargs)

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(layers(self.kernel)[-1].fn).parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    def keywords(self, config: Config) -> dict[str, Any]:
        return {name: self.objects.get((name, str(value)), value) for name, value in config.items()}

    def hook(self, config: Config) -> Hook | None:
        """A config that is not listed takes the hook of the most similar one that is.

        Of equally similar ones it takes one that has a hook, since a needless hook only costs time.
        """
        pairs = self.listed or [({}, None)]
        return min(pairs, key=lambda pair: (len(pair[0].items() ^ config.items()), not pair[1]))[1]

    def launcher(self, config: Config, *, warmup: bool = False) -> Callable[[], Any]:
        """Does what `kernel[grid]` does, after the config's hook."""
        keywords, hook = {**self.kwargs, **self.keywords(config)}, self.hook(config)
        everything = self.named | keywords

        def launch() -> Any:
            if hook:
                hook(everything)
            return self.kernel.run(*self.args, grid=self.grid, warmup=warmup, **keywords)

        return launch


def tensors_in(value: Any) -> Iterator[Any]:
    """Those of one argument, which may be a tuple, a descriptor or a reinterpreted tensor."""
    if isinstance(value, tuple | list):
        for each in value:
            yield from tensors_in(each)
    elif hasattr(getattr(value, "base", None), "data_ptr"):
        yield from tensors_in(value.base)
    elif hasattr(value, "data_ptr"):
        yield value


def named_tensors(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a tuple after its first are `name[1]` and so on."""
    return {
        f"{name}[{number}]" if number else name: tensor
        for name, value in arguments.items()
        for number, tensor in enumerate(tensors_in(value))
    }


def argument_name(given: str, names: Sequence[str], setting: str = "reference") -> str:
    """A reference may say `x` for `x_ptr`."""
    for spelling in (given, f"{given}_ptr"):
        if spelling in names:
            return spelling
    with located(setting):
        raise unknown("argument", given, names)


def reference_arguments(reference: Hook, named: Mapping[str, Any]) -> dict[str, Any]:
    """A reference names the arguments that it wants, or takes them all as `**keywords`."""
    wanted: dict[str, Any] = {}
    for name, parameter in inspect.signature(reference).parameters.items():
        is_passed = name in named or f"{name}_ptr" in named
        if parameter.kind is parameter.VAR_KEYWORD:
            wanted = dict(named) | wanted
        elif parameter.kind is not parameter.VAR_POSITIONAL and (
            is_passed or parameter.default is parameter.empty
        ):
            wanted[name] = named[argument_name(name, list(named))]
    return wanted
