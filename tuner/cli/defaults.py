"""`defaults`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli import flags
from tiletune.cli.output import print_json, print_table, printable
from tiletune.cli.progress import ProgressLine
from tiletune.spaces.config import format_config
from tiletune.spaces.objective import LEAST_TIME, parse_objective

if TYPE_CHECKING:
    from tiletune.selectors.selector import Leaf, Selector, Split

app = typer.Typer()


@app.command()
@flags.result_filters
def defaults(
    filters: dict[str, Any],
    max_configs: Annotated[int, typer.Option(metavar="N", help="The most to choose among.")] = 8,
    depth: Annotated[int, typer.Option(metavar="N", help="The tree's greatest depth.")] = 3,
    metric: flags.Metrics = None,
    cluster: flags.Cluster = None,
    json: flags.Json = False,
) -> None:
    """Fit a few configs and a decision tree to the tuned shapes. This measures on the device."""
    with ProgressLine() as progress:
        selectors = tiletune.fit_defaults(
            max_configs=max_configs,
            depth=depth,
            cluster=cluster,
            progress=progress,
            metrics=flags.read_metrics(metric),
            **filters,
        )
    if json:
        print_json([each.model_dump() for each in selectors])
        return
    for selector in selectors:
        _print_selector(selector)
    _print_weak_spots(filters)


def _print_weak_spots(filters: dict[str, Any]) -> None:
    from tiletune.api.defaults import find_weak_spots

    if spots := find_weak_spots(**filters):
        print("Where the compiler's own choice is worst:")
    for spot in spots:
        figures = "{:.2f}x as slow (95% interval {:.2f} to {:.2f})".format(
            spot.slowdown, *spot.interval
        )
        print("\n" + printable(f"{spot.setup}: {figures}"))
        mended = spot.mended or format_config(spot.config)
        for label, lines in (("it chooses:", spot.chosen), ("mended by: ", mended)):
            for number, line in enumerate(lines.splitlines()):
                print(printable(f"  {'' if number else label:11} {line}"))


def _print_selector(selector: "Selector") -> None:
    print(printable(selector.provenance), end="\n\n")
    configs = (format_config(each.config) for each in selector.configs)
    print_table(("config", "values"), enumerate(configs))
    print()
    for number, option in enumerate(selector.configs):
        if option.reach:
            print(printable(f"config {number} {option.reach}."))
    if any(each.reach for each in selector.configs):
        print("Other sizes get no config. To reach further, tune a larger size.\n")
    _print_tree(selector.tree, "")
    print()
    if selector.predicts:
        print(
            "These times were recorded. A config that ran at every one of their shapes serves any "
            "other as a prediction: nothing shows that it is legal there.\n"
        )
    if any("listed_shapes" in each.rules for each in selector.configs):
        print(
            "Where the shapes that a config is legal for cannot be written as arithmetic, it "
            "serves only those at which it was timed.\n"
        )
        if selector.backend == "iree":
            print("For other shapes, and their score: tiletune export --format iree --ranges\n")
        # A score at other shapes would be that of configs that no export gives there.
        if all("listed_shapes" in e.rules or not e.rules for e in selector.configs):
            return
    if selector.quality is None:
        print("Tune three shapes or more to learn how well it serves others.\n")
        return
    labels = {"selector": "this selector", "default": "the default", "best_single": "one config"}
    objective = parse_objective(selector.objective)
    measure = "slowdown" if objective == LEAST_TIME else f"loss in {objective.metric}"
    print_table(
        (f"{measure} on held-out shapes", "geometric mean", "worst"),
        (
            (labels[name], *(vars(slowdown).values() if slowdown else (None, None)))
            for name, slowdown in selector.quality
        ),
    )
    print("1 is each shape's own winner. Below 1, a config beat it when both were timed again.\n")


def _print_tree(tree: "Split | Leaf", indent: str) -> None:
    from tiletune.selectors.selector import Leaf

    if isinstance(tree, Leaf):
        print(f"{indent}use the first legal config among {', '.join(map(str, tree.order))}")
        return
    print(f"{indent}if {tree.condition}:")
    _print_tree(tree.below, indent + "  ")
    print(f"{indent}else:")
    _print_tree(tree.above, indent + "  ")
