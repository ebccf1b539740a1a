"""A selector, as the database keeps it and as the JSON export shows it."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from tiletune.selectors.plans import PlanTerms
from tiletune.spaces.config import Config, Value
from tiletune.spaces.objective import LEAST_TIME
from tiletune.spaces.workload import Problem, without_scalars

SCHEMA_VERSION = 1
# Below this, the built-in rules' arithmetic fits in 64 bits.
MAX_ELEMENTS = 2**48
_ABOUT = {"workload", "dtype", "options", "variant", "rank", "backend", "checked_against"}


class Option(BaseModel):
    """A config, which is legal for a shape that meets every one of `rules`. Each is a term.

    The first of `plans` that holds for a shape says how to build and launch the config there.
    It has passed at the shapes `checked`, and not at those `failed`. `reach` says in words which
    shapes a config of a user's kernel serves.
    """

    config: Config
    rules: dict[str, Any]
    plans: list[PlanTerms] = []
    checked: list[list[PositiveInt]] = []
    failed: list[list[PositiveInt]] = []
    reach: str = ""


class Leaf(BaseModel):
    """Positions among the selector's configs. The first that is legal is chosen.

    Those that follow it are the next best to time.
    """

    order: list[NonNegativeInt]


class Split(BaseModel):
    """`below` takes the shapes whose extents along `axes` multiply to at most `limit`.

    With a `modulus`, it is the product's remainder that is compared.
    """

    axes: list[NonNegativeInt]
    modulus: PositiveInt | None = None
    limit: int
    below: "Split | Leaf"
    above: "Split | Leaf"

    @property
    def condition(self) -> str:
        """In C and in Python alike."""
        product = " * ".join(f"shape[{axis}]" for axis in self.axes)
        if self.modulus:
            return f"{product} % {self.modulus} {'<=' if self.limit else '=='} {self.limit}"
        return f"{product} <= {self.limit}"


class Slowdown(BaseModel):
    """Time over that of each shape's own winner; or how many times worse by another objective."""

    geometric_mean: float
    worst: float


class Quality(BaseModel):
    """On shapes held out of the fit. A slowdown is None where some shape got no config."""

    selector: Slowdown | None
    default: Slowdown | None
    best_single: Slowdown | None


class Selector(BaseModel):
    """`shapes` are those that it was fitted to. `quality` needs at least three.

    With `predicts`, its configs come from a recording, and nothing says that they run elsewhere.
    In an export, `default` is the position of the config for a device that was not tuned.
    """

    workload: str
    dtype: str
    options: dict[str, Value]
    variant: str = ""
    rank: NonNegativeInt
    backend: str
    device: str
    device_kind: str
    target: str
    compiler: str
    driver: str
    timing: str
    checked_against: str
    shapes: list[list[PositiveInt]]
    quality: Quality | None
    configs: list[Option]
    tree: Split | Leaf
    predicts: bool = False
    default: NonNegativeInt | None = None
    objective: str = str(LEAST_TIME)

    @property
    def problem(self) -> str:
        options = dict(sorted(self.options.items()))
        return str(Problem(self.workload, (), self.dtype, options))

    @property
    def title(self) -> str:
        return f"{self.problem} {self.variant}".rstrip()

    @property
    def about(self) -> dict[str, Any]:
        """What it takes to make its workload again. Every form of an export carries this."""
        return self.model_dump(include=_ABOUT)

    @property
    def provenance(self) -> str:
        place = f"{self.device} (target {self.target}; {self.device_kind} times)"
        fitted = f"fitted to {len(self.shapes)} shapes on {place} with {self.compiler}"
        remarks = {
            f"chosen for {self.objective}": self.objective != str(LEAST_TIME),
            "unchecked": self.checked_against == "unchecked",
            "a prediction at other shapes": self.predicts,
        }
        return "; ".join([f"{self.title}: {fitted}", *filter(remarks.get, remarks)])

    def __repr__(self) -> str:
        return f"<Selector of {len(self.configs)} configs for {self.provenance}>"


def lookup_names(selectors: Sequence[Selector]) -> list[list[str]]:
    """For each selector, its full name and then the shorter ones that mean nothing else here."""
    titles = {each.title for each in selectors}
    spellings = [_spellings(each, titles) for each in selectors]
    meanings: dict[str, set[str]] = {}
    for names in spellings:
        for name in names:
            meanings.setdefault(name, set()).add(names[0])
    return [
        [name for name in dict.fromkeys(names) if name == names[0] or len(meanings[name]) == 1]
        for names in spellings
    ]


def _spellings(selector: Selector, titles: set[str]) -> list[str]:
    backend, title, problem = selector.backend, selector.title, selector.problem
    plain = f"{problem} {without_scalars(selector.variant)}".rstrip()
    names = (title, title if plain in titles else plain, problem)
    return [*(name for each in names for name in (f"{backend} {each}", each)), selector.workload]
