"""What a user says of a function, checked as far as that needs no call of it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tiletune.backends.python.binding import named_by, takes_keywords
from tiletune.common.display import Shown
from tiletune.common.errors import InputError, choose
from tiletune.spaces.config import Value
from tiletune.spaces.shape_lists import expand_shapes
from tiletune.spaces.shapes import Shape, parse_shape
from tiletune.spaces.tolerance import PRECISION_NAMES, Limit, require_valid_limits
from tiletune.workloads.kernels.description import read_rules
from tiletune.workloads.kernels.formulas import FormulaLike
from tiletune.workloads.kernels.job import SIZE_NAMES
from tiletune.workloads.kernels.search_space import checked_value, make_parameters

Configs = Iterable[Mapping[str, Value]]
_NAME = re.compile(r"\w+", re.ASCII)


@dataclass(frozen=True, eq=False)
class FunctionFields(Shown):
    fn: Callable[..., Any]
    _: KW_ONLY
    parameters: Mapping[str, Iterable[Value] | str]
    arguments: Mapping[str, Any] | Sequence[Any] | Callable[..., Any] = ()
    name: str = ""
    dtype: str = ""
    options: Mapping[str, Value] = field(default_factory=dict)
    size: str | int | Sequence[int] | None = None
    sizes: Sequence[str | int | Sequence[int]] = ()
    dimensions: Sequence[str] = ()
    rules: Mapping[str, FormulaLike] | Sequence[FormulaLike] = ()
    default: Mapping[str, Value] = field(default_factory=dict)
    baseline: Callable[..., Any] | None = None
    starts: Configs | Callable[..., Configs] = ()
    reference: Callable[..., Any] | None = None
    verify: Callable[..., Any] | None = None
    atol: Limit = None
    rtol: Limit = None
    precision: str | None = None
    outputs: Sequence[str] = ()
    in_place: Sequence[str] = ()
    scratch: Sequence[str] = ()
    fixed_inputs: Sequence[str] = ()
    metrics: Mapping[str, FormulaLike] = field(default_factory=dict)
    version: str = ""
    cuda_graph: bool | None = None
    check: bool = True

    def __post_init__(self) -> None:
        for name in ("fn", "baseline", "reference", "verify"):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name == "fn"):
                raise InputError(f"{name} must be a function, and is a {type(value).__name__}.")
        if not isinstance(self.parameters, Mapping):
            raise InputError('parameters must give values by name, as {"tile": [32, 64]} does.')
        if self.baseline and self.default:
            raise InputError("Give `default` or `baseline`, and not both.")
        if self.size is not None and self.sizes:
            raise InputError("Give `size` or `sizes`, and not both.")
        require_valid_limits(self.atol, self.rtol)
        self._normalise()
        self._check_names()
        if len(self.shapes) > 1 and not callable(self.arguments):
            raise InputError("With several sizes, `arguments` is a function of the size.")
        read_rules(self.rules, self.known_names)

    def _normalise(self) -> None:
        """An iterator can be read only once, and one name is no list of letters."""
        fields: dict[str, Any] = {
            "name": self.name or _name_of(self.fn),
            "parameters": {each.name: each.values for each in make_parameters(self.parameters)},
            "starts": self.starts if callable(self.starts) else list(self.starts),
            "precision": self.precision and choose("precision", self.precision, PRECISION_NAMES),
            "options": {name: checked_value(each) for name, each in self.options.items()},
        }
        for name in ("dimensions", "outputs", "in_place", "scratch", "fixed_inputs"):
            value = getattr(self, name)
            fields[name] = (value,) if isinstance(value, str) else tuple(value)
        if not (isinstance(fields["name"], str) and _NAME.fullmatch(fields["name"])):
            raise InputError(
                f"{self.name!r} cannot be a name: use letters, digits and underscores."
            )
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _check_names(self) -> None:
        names = self.known_names
        for name in (each for each in names if names.count(each) > 1):
            raise InputError(f"The name {name!r} stands for two things.")
        taken = named_by(self.fn)
        for name in () if takes_keywords(self.fn) else self.parameters:
            if name not in taken:
                raise InputError(
                    f"{self.name} does not take the parameter {name!r}, so tuning that would "
                    f"change nothing. It takes: {', '.join(taken) or 'nothing'}."
                )

    @property
    def known_names(self) -> tuple[str, ...]:
        """What a rule may read."""
        return (*self.parameters, *self.dimensions, *SIZE_NAMES)

    @property
    def shapes(self) -> list[Shape]:
        return expand_shapes(self.sizes) if self.size is None else [parse_shape(self.size)]


def _name_of(function: Any) -> str:
    """That of a partial is its function's, and that of an object its class's."""
    named = getattr(function, "func", function)
    words = _NAME.findall(getattr(named, "__name__", type(named).__name__))
    return "_".join(words) or "function"
