"""Fitting selectors, and that all their exported forms choose the same legal config."""

import json
import math
import runpy
import subprocess
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import tiletune
from tests.command import call, call_json
from tests.samples import TRAPS, trap_kernel
from tiletune.backends import load_backend
from tiletune.db.records import Setup
from tiletune.exports import c_header_format, python_format
from tiletune.selectors.guards import Guards
from tiletune.selectors.selector import Leaf, Option, Selector, Split
from tiletune.selectors.table import TunedShape, measure_table
from tiletune.selectors.tree import leaf_of, renumbered
from tiletune.spaces.config import format_config
from tiletune.spaces.enumeration import enumerate_legal
from tiletune.spaces.operations import make_operation
from tiletune.spaces.targets import TARGETS

DEVICE = 'A "card" */ \\ ??/ \u00e9\n'
DRIVER = """
#include <stdio.h>
#include "defaults.h"
int main(int count, char **words) {
  long long read[8]; int64_t shape[8]; int rank; tiletune_match match;
  while (count == 4 && scanf("%d", &rank) == 1) {
    for (int i = 0; i < rank && scanf("%lld", read + i) == 1; ++i) shape[i] = read[i];
    const tiletune_config *c = tiletune_select(words[1], shape, rank, words[2], words[3], &match);
    printf("%d %s\\n", (int)match, c && tiletune_get(c, c->values[0].name) ? c->text : "");
  }
  return 0;
}
"""
MATCHES = [None, "device", "architecture"]


def user_kernel(shape):
    rules = [
        "n % tile == 0 or (tile < 8 and m // (n % 3) >= -2 * tile)",
        "1 <= max(m - 40, 1) * tile <= n * m if pad else not gcd(problem_size[0], 6) > tile",
        lambda tile, m: tile <= 4 * m,
    ]
    parameters = {
        "tile": [1, 2, 4, 8, 32],
        "pad": [True, False],
        "block_size_x": [32],
        "kind": ["a?"],
    }
    arguments = {"arguments": lambda *_: {"out": np.zeros(1), "in_": np.zeros(1)}}
    kernel = trap_kernel(
        [], parameters=parameters, rules=rules, size=shape, dimensions=["m", "n"], **arguments
    )
    return kernel.workloads(None)[0]


FAMILIES = {
    "reduction": (2, "cuda", "sm_90", lambda shape: make_operation("reduction", shape, "f16")),
    "matmul": (3, "cuda", "sm_80", lambda shape: make_operation("matmul", shape, "f16")),
    "scatter": (2, "opencl", "gfx942", lambda shape: make_operation("scatter", shape)),
    "twice": (2, "opencl", "cpu", user_kernel),
}


def random_shapes(rank, count, seed):
    rng = np.random.default_rng(seed)
    ragged = np.ceil(2 ** rng.uniform(-0.5, 14, (count, rank)))
    whole = 2 ** rng.integers(0, 15, (count, rank))
    return [
        tuple(map(int, row)) for row in np.where(rng.random((count, rank)) < 0.5, ragged, whole)
    ]


def invented_selector(name):
    """Real spaces and rules. The times are made up, since only the choice is under test."""
    rank, backend, target_name, make = FAMILIES[name]
    target, rng = TARGETS[target_name], np.random.default_rng(0)

    def space_at(shape):
        return load_backend(backend).program(make(shape), target, None).space

    def tuned(shape):
        space = space_at(shape)
        (winner,) = enumerate_legal(space).sample(1, seed=sum(shape))
        times = lambda configs: [1 if c == winner else rng.uniform(2, 9) for c in configs]  # noqa: E731
        return TunedShape(
            shape=shape, winner=winner, default=None, allows=space.__contains__, measure=times
        )

    shapes = [each for each in random_shapes(rank, 16, 1) if len(enumerate_legal(space_at(each)))]
    about = {"backend": backend, "device": DEVICE, "device_kind": "emulated", "timing": "cold"}
    about |= {"driver": "", "compiler": "", "checked_against": "reference"}
    problem = make(shapes[0]).problem
    guards = Guards(make(shapes[0]), Setup(problem=problem, target=target, source_hash="", **about))
    rows = list(map(tuned, shapes))
    table = measure_table(rows, [each.winner for each in rows], guards.last_resort)
    chosen, tree = table.fit(range(len(shapes)), 8, 3)
    options = [
        Option(config=table.configs[c], rules=guards.rules(table.configs[c], [])) for c in chosen
    ]
    selector = Selector(
        **about | vars(problem),
        rank=rank,
        target=target_name,
        shapes=shapes,
        quality=None,
        configs=options,
        tree=renumbered(tree, chosen),
    )
    return selector, space_at


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_all_forms_choose_the_first_legal_config(folder, name):
    selector, space_at = invented_selector(name)
    ragged = Leaf(order=list(reversed(range(len(selector.configs)))))
    selector.tree = Split(axes=[0, 1], modulus=4, limit=0, below=selector.tree, above=ragged)
    with mock.patch(
        "tiletune.exports.selectors.exportable_selectors", return_value=([selector], [])
    ):
        (folder / "defaults.h").write_text(c_header_format.render(None).text)
        (folder / "defaults.py").write_text(python_format.render(None).text)
    document = {"format": "tiletune", "schema_version": 1, "defaults": [selector.model_dump()]}
    (folder / "defaults.json").write_text(json.dumps(document))
    (folder / "driver.c").write_text(DRIVER)
    strict = ("-Wall", "-Wextra", "-Werror", "-pedantic", "-ftrapv", "driver.c")
    subprocess.run(["g++", "-x", "c", "-std=c99", *strict, "-o", "from_c"], check=True)
    subprocess.run(["g++", "-x", "c++", "-std=c++11", *strict, "-fsyntax-only"], check=True)
    selects = [
        tiletune.load_defaults("defaults.json").select,
        runpy.run_path("defaults.py")["select"],
    ]
    shapes = random_shapes(selector.rank, 2000, 2)
    odd = [(0,) * selector.rank, (2**62,) * selector.rank, (4,) * 5]
    for device, target, tried in (
        (DEVICE, "other", shapes + odd),
        ("other", selector.target, shapes[:9]),
        ("other", "other", shapes[:9]),
    ):
        typed = "".join(f"{len(each)} {' '.join(map(str, each))}\n" for each in tried)
        output = subprocess.check_output(["./from_c", name, device, target], input=typed, text=True)
        for shape, line in zip(tried, output.splitlines(), strict=True):
            first, second = (
                select(name, shape, device=device, target=target) for select in selects
            )
            assert first == second
            assert line == (
                f"{MATCHES.index(first.match)} {format_config(first.config)}" if first else "0 "
            )
            assert not first or first.match == ("device" if device == DEVICE else "architecture")
            assert not first or device != target
    used = set()
    for shape in shapes[:: 4 if name == "twice" else 2]:
        space = space_at(shape)
        order = (selector.configs[each].config for each in leaf_of(selector.tree, shape).order)
        legal = next((config for config in order if config in space), None)
        choice = selects[0](name, shape)
        assert (choice and choice.config) == legal
        assert legal or name == "twice"
        used.add(str(legal))
    assert len(used) >= 3


@pytest.mark.slow
def test_the_tree_finds_a_pattern_and_is_judged_on_shapes_it_never_saw():
    def tuned(shape):
        best = 8 if math.prod(shape) > 4096 else 1
        times = lambda configs: [1 + abs(math.log2(each["tile"] / best)) for each in configs]  # noqa: E731
        return TunedShape(
            shape=shape, winner={"tile": best}, default={"tile": 4}, allows=bool, measure=times
        )

    rows = [tuned((m, n)) for m in (4, 32, 256, 2048) for n in (4, 32, 256, 2048)]
    quality = measure_table(rows, [each.winner for each in rows], None).cross_validate(8, 3)
    assert (quality.selector.geometric_mean, quality.default.worst) == pytest.approx((1, 3))
    assert quality.best_single.worst == pytest.approx(4)

    def lone(number, row):
        times = lambda configs: [1.0 if each["tile"] == number else 2.0 for each in configs]  # noqa: E731
        return replace(row, winner={"tile": number}, default=None, measure=times)

    rows = [lone(*each) for each in enumerate(rows)]
    quality = measure_table(rows, [each.winner for each in rows], None).cross_validate(16, 3)
    assert quality.selector.geometric_mean == pytest.approx(2)


def test_noise_does_not_grow_a_tree():
    rng = np.random.default_rng(0)

    def measure(configs):
        return [(1 + 0.1 * min(each["tile"], 1)) * rng.lognormal(0, 0.1) for each in configs]

    rows = [
        TunedShape(shape=shape, winner={"tile": n % 12}, default=None, allows=bool, measure=measure)
        for n, shape in enumerate(random_shapes(2, 24, 0))
    ]
    chosen, tree = measure_table(rows, [each.winner for each in rows], None).fit(range(24), 8, 3)
    assert tree.order[0] == chosen[0] == 0


@pytest.mark.slow
def test_a_winner_that_is_wrong_at_another_shape_serves_only_where_it_is_right(folder):
    def arguments(n):
        return {"out": np.zeros(n, np.float32), "in_": np.ones(n, np.float32), "n": n}

    # Mode 4 is fast, and spoils element 7, which only the larger size has.
    parameters = {"mode": [0, 4], "block_size_x": [4]}
    kernel = trap_kernel(
        [], source=TRAPS, parameters=parameters, size=None, sizes=[4, 8], arguments=arguments
    )
    assert [each.best.config["mode"] for each in tiletune.sweep(kernel)] == [4, 0]
    assert "Pass its Kernel" in tiletune.export().notes[0]
    (selector,) = tiletune.fit_defaults(kernel)
    tiletune.export("defaults.json")
    select = tiletune.load_defaults("defaults.json").select
    modes = [select(selector.workload, (n,)).config["mode"] for n in range(4, 40, 4)]
    assert modes == [4, *[0] * 8]
    # No mode has a bounds check.
    assert select(selector.workload, (9,)) is None


@pytest.mark.slow
def test_a_sweep_shares_its_budget_and_gives_defaults_that_export_alike_every_time(folder):
    shapes = ("--shape", "16..256*4x512", "--shape", "3x70001")
    results = call_json("tune", "reduction", *shapes, "--budget", 24)
    assert [len(each["trials"]) for each in results] == [6, 8, 4, 6]
    assert "64x512" in results[0]["warm_start"][0]
    assert "slowdown on held-out shapes" in call("defaults", "--max-configs", 3).stdout
    runs = len(tiletune.runs())
    texts = [tiletune.export(format=name).text for name in ("json", "c-header", "python") * 2]
    assert (texts[:3], len(tiletune.runs())) == (texts[3:], runs)
    (selector,) = json.loads(texts[0])["defaults"]
    assert len(selector["configs"]) <= 3
    assert results[0]["device"] in texts[1]
    tiletune.export("defaults.json")
    choice = tiletune.load_defaults("defaults.json").select("reduction", (5, 77), target="cpu")
    assert choice.match == "architecture"
    assert tiletune.check("reduction", choice.config, shape=(5, 77)).legal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "not a JSON export"),
        ('{"format": "tiletune", "schema_version": 2}', "Upgrade tiletune"),
        ('{"format": "tiletune", "schema_version": 1, "defaults": [{}]}', "damaged"),
    ],
)
def test_a_bad_export_is_refused(folder, text, cause):
    (folder / "bad.json").write_text(text)
    with pytest.raises(tiletune.InputError, match=cause):
        tiletune.load_defaults("bad.json")


def by_alignment(shape):
    """Wide loads are fastest, except in rows that 16 does not divide."""
    best = 1 if shape[1] % 16 else 16
    return TunedShape(
        shape=shape,
        winner={"width": best},
        default=None,
        allows=bool,
        measure=lambda configs: [1 if each["width"] == best else 1.5 for each in configs],
    )


def widths_chosen(tuned_shapes, shapes):
    rows = list(map(by_alignment, tuned_shapes))
    table = measure_table(rows, [each.winner for each in rows], None)
    tree = table.fit(range(len(rows)), 8, 3)[1]
    return [table.configs[leaf_of(tree, each).order[0]]["width"] for each in shapes]


def test_the_tree_finds_an_alignment():
    tuned = [(m, n) for m in (8, 100) for n in (48, 56, 208, 200, 1008, 1001, 4112, 4104)]
    assert widths_chosen(tuned, [(9, 80), (9, 88), (500, 9008), (500, 9007)]) == [16, 1, 16, 1]


def test_a_sweep_of_powers_of_two_shows_no_alignment():
    tuned = [(m, 2**n) for m in (8, 100) for n in range(1, 9)]
    assert widths_chosen(tuned, [(9, 3), (9, 1001)]) == [1, 16]
