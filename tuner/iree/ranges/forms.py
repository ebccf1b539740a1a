"""The forms in which models have an operation, and a range's entry for each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property

from tiletune.backends.iree.guards import as_raced_guard
from tiletune.backends.iree.matchers import of_any_size
from tiletune.backends.iree.operations import describe
from tiletune.backends.iree.operations.description import Description
from tiletune.backends.iree.spec import RANGE_PREFIX, Placement, SpecEntry
from tiletune.common.errors import InputError, unknown
from tiletune.common.hashing import fingerprint
from tiletune.iree.examples import Example
from tiletune.iree.ranges.boxes import Box, Span
from tiletune.spaces.config import Config
from tiletune.spaces.iree import tuning_for
from tiletune.spaces.iree.attributes import CompilationInfo
from tiletune.spaces.iree.root_ops import ContractionRoot, ConvolutionRoot, RootOp
from tiletune.spaces.shapes import Shape
from tiletune.spaces.space import Derived
from tiletune.spaces.targets import Target
from tiletune.spaces.workload import Problem

MAX_BATCH = 64
# A batch makes an example no larger than this many products, unless a batch of 2 does.
_BATCH_WORK = 2**28
# The hidden value by which a space knows that every tile divides its loop.
_ALIGNED = "is_aligned"
# The CPU applies a spec before this pass. After it, a data-tiled product is another op, which no
# entry matches. An entry that knows no sizes has no other way to tell.
_MATERIALIZE_ENCODINGS = "iree-codegen-materialize-device-encoding"


@dataclass(frozen=True)
class Setting:
    """A config, as it is written for shapes that its tiles divide, or else for any shape.

    A `ragged` one pads or peels, which does no harm where nothing remains.
    """

    config: Config
    ragged: bool


@dataclass(frozen=True, kw_only=True)
class Forms:
    """Forms of one operation that share their ranges, so that a loss in any counts against all.

    With `adds_batch`, a matmul comes both without a batch and with one of up to MAX_BATCH.
    """

    problem: Problem
    target: Target
    adds_batch: bool = False
    _written: dict[object, object] = field(default_factory=dict, init=False, compare=False)

    def __str__(self) -> str:
        return str(replace(self.problem, shape=()))

    @cached_property
    def batches(self) -> tuple[Span | None, ...]:
        """One for each entry of a range."""
        return (None, Span(1, MAX_BATCH)) if self.adds_batch else (None,)

    @cached_property
    def kinds(self) -> list[tuple[int, bool]]:
        """The kinds of example: the largest batch, or 0; and whether an op is fused."""
        if self.adds_batch:
            return [(0, False), (1, True), (MAX_BATCH, True), (0, True)]
        buffers = self._at(self.problem.shape).operation.buffers()
        is_in_place = any(each.role == "inout" for each in buffers)
        return [(0, False)] if is_in_place else [(0, False), (0, True)]

    def example(self, shape: Shape, batch: int, epilogue: bool) -> Example:
        batch = min(batch, max(2, _BATCH_WORK // math.prod(shape)))
        return self._at((batch, *shape) if batch else shape, epilogue)

    def _at(self, shape: Shape, epilogue: bool = False) -> Example:
        return Example.of(replace(self.problem, shape=shape), epilogue=epilogue)

    def _described(self, shape: Shape) -> Description:
        return describe(self._at(shape).operation, self.target)

    def matcher(self, batch: Span | None) -> str:
        """Two forms with the same one would compete for the same dispatches."""
        return self._described((*([batch.high] if batch else []), *self.problem.shape)).any_size

    def written(self, setting: Setting, shape: Shape) -> object:
        """What its entries say for this shape, or None if it breaks a rule there.

        One range can take two shapes only if this is the same for both.
        """
        key = *setting.config.items(), setting.ragged, shape
        if key not in self._written:
            try:
                ends = [(), (1,), (MAX_BATCH,)] if self.adds_batch else [()]
                described = [self._described((*each, *shape)) for each in ends]
                infos = [self._info(setting, each.root) for each in described]
            except InputError:
                described, infos = [], [None]
            said = (infos, [each.any_size for each in described])
            self._written[key] = said if all(infos) and infos[1:2] == infos[2:] else None
        return self._written[key]

    def why_illegal(self, config: Config, shape: Shape) -> str | None:
        try:
            self._info(self.setting_at(config, shape), self._described(shape).root)
        except InputError as error:
            return str(error)
        return None

    def _info(self, setting: Setting, root: RootOp) -> CompilationInfo | None:
        """Raises InputError if it is illegal, and gives None if it is wrongly taken as aligned.

        A space lists only tiles that suit its own extents, so for numbers the rules alone decide.
        """
        tuning = tuning_for(root, self.target)
        space, config = tuning.space, {**tuning.space.implied, **setting.config}
        known = [*space.names, *(each.name for each in space.derived)]
        for name in (each for each in setting.config if each not in known):
            raise unknown("parameter", name, space.names)
        if missing := [each for each in space.names if each not in config]:
            raise InputError(f"It lacks {', '.join(missing)}.")
        for each in space.parameters:
            is_word = any(isinstance(e, str) for e in (each.values[0], config[each.name]))
            if is_word and config[each.name] not in each.values:
                what = f"{each.name} for {self.target.name}"
                raise unknown(what, config[each.name], map(str, each.values))
        if setting.ragged:
            never = Derived(_ALIGNED, lambda: False, hidden=True)
            derived = (never if each.name == _ALIGNED else each for each in space.derived)
            space = replace(space, derived=tuple(derived))
        for rule in (each for each in space.violations(config) if each in space.rules):
            raise InputError(f"It breaks the rule {rule.name}: {rule.reason}")
        values = space.complete(config, hidden=True)
        return tuning.compilation_info(values) if setting.ragged or values.get(_ALIGNED) else None

    def setting_at(self, config: Config, shape: Shape) -> Setting:
        """As a trial at this shape has it."""
        aligned = Setting(config, ragged=False)
        return aligned if self.written(aligned, shape) else Setting(config, ragged=True)

    def moves_one_loop(self, shape: Shape, other: Shape) -> bool:
        """Bounds cannot say that two loops are equally long, as attention's depths are."""
        first, second = (self._described(each).root.sizes for each in (shape, other))
        return sum(a != b for a, b in zip(first, second, strict=True)) == 1

    def entries(self, setting: Setting, box: Box) -> list[SpecEntry]:
        """One for each of `batches`."""
        boxes = (Box((batch, *box.spans)) if batch else box for batch in self.batches)
        return [self._entry(setting, each) for each in boxes]

    def _entry(self, setting: Setting, box: Box) -> SpecEntry:
        described = self._described(box.low)
        root, is_cpu = described.root, self.target.family == "cpu"
        matcher = "\n".join([described.any_size, *_bounds(described, self._loop_spans(box))])
        info = self._info(setting, root)
        assert info
        is_product = isinstance(root, ContractionRoot | ConvolutionRoot)
        # A GPU's config for a product that accumulates has further keys.
        guard = as_raced_guard(
            of_any_size(root), 1 + is_product, needs_fill=is_product and not is_cpu
        )
        passes = self._at(box.low).program(self.target).early_passes
        digest = fingerprint(matcher, astuple(info))[:8]
        return SpecEntry(
            name=f"{RANGE_PREFIX}{root.kind}_{root.input_dtype}_{digest}",
            matcher=matcher,
            info=info,
            placements=(Placement(guard=guard),),
            early_passes=(*passes, *[_MATERIALIZE_ENCODINGS] * (is_cpu and is_product)),
        )

    def _loop_spans(self, box: Box) -> list[Span]:
        """The op's loops are not always the shape's axes: some are fixed, and some are merged."""
        steps = (
            box.with_span(axis, Span(each.low + each.step, each.high)).low
            for axis, each in enumerate(box.spans)
            if each.low < each.high
        )
        sizes = [self._described(each).root.sizes for each in (box.low, box.high, *steps)]
        return [Span(each[0], each[1], math.gcd(*each)) for each in zip(*sizes, strict=True)]


def _bounds(described: Description, spans: Sequence[Span]) -> Iterator[str]:
    value = "!transform.any_value"
    places = {
        loop: (operand, dimension)
        for operand, loops in reversed(list(enumerate(described.indexing)))
        for dimension, loop in enumerate(loops)
    }
    for loop, span in enumerate(spans):
        operand, dimension = places[loop]
        yield f"%loop{loop} = transform.get_operand %op[{operand}] : (!transform.any_op) -> {value}"
        extent = f"%loop{loop}[{dimension}]"
        yield (
            f"transform.iree.match.dim_bounds {extent}, umin = {span.low}, umax = {span.high}"
            f" : {value}"
        )
        if span.step > 1 and span.low < span.high:
            yield f"transform.iree.match.dim_is_multiple_of {extent}, {span.step} : {value}"


def forms_of(swept: Sequence[Problem], target: Target) -> list[list[Forms]]:
    """For each sweep, its own form and those that it lends its configs to.

    A form that was swept itself borrows nothing. Of two sweeps of one form, the first has it.
    """
    taken: set[str] = set()

    def claims(problem: Problem, batch: Span | None = None) -> bool:
        matcher = Forms(problem=problem, target=target).matcher(batch)
        is_free = matcher not in taken
        taken.add(matcher)
        return is_free

    problems = [[each] if claims(each) else [] for each in swept]
    for mine in (each for each in problems if each and each[0].workload == "matmul"):
        options = {} if mine[0].options else {"transpose_b": True}
        mine += filter(claims, [replace(mine[0], options=options)])

    def with_batch(problem: Problem) -> Forms:
        lacks_one = problem.workload == "matmul" and len(problem.shape) == 3
        adds_batch = lacks_one and claims(problem, Span(1, MAX_BATCH))
        return Forms(problem=problem, target=target, adds_batch=adds_batch)

    return [list(map(with_batch, each)) for each in problems]
