"""Turns the winners of `moe` into an engine's files.

An engine ignores a file with the wrong name, and says next to nothing. So the installed engine
names each file, and its own loader then reads it, before anything is written.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tiletune.backends.python.devices import list_devices
from tiletune.common.errors import NoResultError, UnavailableError
from tiletune.db.queries import find_best
from tiletune.db.records import Best, Setup
from tiletune.execution.child import Child
from tiletune.exports.request import Export, ExportRequest, exportable_winners
from tiletune.spaces.config import Config, is_compilers_choice
from tiletune.spaces.outcomes import TIME_LABELS
from tiletune.workloads.moe.engine import Engine, EngineChoice
from tiletune.workloads.moe.engines import read_engine
from tiletune.workloads.moe.shipped import gpu_model
from tiletune.workloads.moe.token_counts import (
    LAST_COUNT,
    USUAL_COUNTS,
    keys_for,
    served_counts,
    serving_entry,
)
from tiletune.workloads.moe.workload import NAME

_ENGINE_SECONDS = 600


@dataclass(frozen=True)
class LayerFiles:
    """`texts` are by their paths within the folder. `changed` are the tuned counts that gain."""

    texts: dict[str, str]
    entries: int
    changed: list[int]


class _LeftOutError(Exception):
    """Says why a layer gets no file."""


def render_files(name: str, request: ExportRequest) -> Export:
    winners, notes = exportable_winners(request, _results_of(name, request))
    layers = defaultdict[object, list[Best]](list)
    for best in sorted(winners, key=lambda each: -each.setup_id):
        layers[best.setup.problem.family, best.setup.device, best.setup.compiler].append(best)
    texts, entries = dict[str, str](), 0
    with Child(role=name) as child:
        for members in layers.values():
            setup = members[0].setup
            engine = read_engine(setup.problem.dtype, setup.problem.options)
            configs = {e.setup.problem.shape[0]: e.verdict.best_config for e in reversed(members)}
            try:
                if not request.selection.include_stale:
                    _require_same_baseline(setup, engine)
                _require_same_device(
                    setup, child.call(list_devices, timeout=_ENGINE_SECONDS)[0].name
                )
                files = child.call(make_files, engine, configs, timeout=_ENGINE_SECONDS)
                _require_fit_name(first := next(iter(files.texts)), setup, texts)
            except _LeftOutError as reason:
                notes.append(f"Left out {_title(setup)}: {reason}")
                continue
            texts, entries = texts | files.texts, entries + files.entries
            notes.append(
                f"{first}: {len(files.changed)} of {len(configs)} tuned token counts beat "
                f"{engine.title}'s own choice ({TIME_LABELS[setup.device_kind]})."
            )
    if not texts:
        raise NoResultError("\n".join(["There is nothing to export.", *notes]))
    notes.append(engine.how_to_serve(Path(request.output).resolve()))
    by_path = {str(Path(request.output, path)): text for path, text in texts.items()}
    return Export(next(iter(texts.values())), entries, tuple(notes), by_path)


def _results_of(name: str, request: ExportRequest) -> list[Best]:
    """One engine's winners say little of the other's, whose kernel differs."""
    found = find_best(request.database, request.selection)
    problems = ((each, each.setup.problem) for each in found if each.setup.backend == "python")
    ours = [e for e, p in problems if (p.workload, p.options.get("engine")) == (NAME, name)]
    if not ours:
        raise NoResultError(
            f"No result that matches was tuned for {name}. Run: tiletune tune moe "
            f"--option model=config.json --option engine={name}"
        )
    return ours


def _title(setup: Setup) -> str:
    options = " ".join(f"{name}={value}" for name, value in setup.problem.options.items())
    return f"{NAME} {setup.problem.dtype} {options} on {setup.device}"


def _require_same_baseline(setup: Setup, engine: Engine) -> None:
    if (today := engine.version()) not in setup.compiler:
        raise _LeftOutError(
            f"it was tuned against {setup.compiler}, and today there is {today}. Tune it again, "
            f"or set {engine.variable} as it was."
        )


def _require_same_device(setup: Setup, device: str) -> None:
    if setup.device != device:
        raise _LeftOutError(
            f"the engine names its files by its first device, which here is {device}. Export "
            "where it was tuned, or choose the GPU with CUDA_VISIBLE_DEVICES."
        )


def _require_fit_name(path: str, setup: Setup, taken: Collection[str]) -> None:
    named = path.partition("device_name=")[2].partition(",")[0]
    if setup.device_kind != "gpu" and not named.startswith(setup.device.replace(" ", "_")):
        raise _LeftOutError(f"its times are not a GPU's, and must not pass for those of {path}.")
    # vLLM asks NVML, which may order unlike GPUs differently from CUDA.
    if setup.target.family == "nvidia" and gpu_model(named) != gpu_model(setup.device):
        raise _LeftOutError(
            f"the engine takes it for another GPU, in {path}. Set CUDA_DEVICE_ORDER=PCI_BUS_ID."
        )
    if path in taken:
        raise _LeftOutError(f"later results have the same file, {path}. --option chooses a layer.")


def make_files(engine: Engine, winners: Mapping[int, Config]) -> LayerFiles:
    """Runs in a child. Every count that no winner was checked for keeps what it has today."""
    with engine.known_interface():
        engine.load()
        names, today = engine.file_names(), [engine.choice(n) for n in range(1, LAST_COUNT + 1)]
    served = {tokens: served_counts(tokens) for tokens in winners}
    wanted, changed = list(today), set()
    for count, choice in enumerate(today, 1):
        entry = serving_entry(count, served)
        # If the engine's own choice cannot be timed as it is served, nothing has beaten it.
        if entry and not is_compilers_choice(winners[entry]) and engine.times_as_served(choice):
            wanted[count - 1] = EngineChoice(winners[entry])
            changed.add(entry)
    keys = keys_for(wanted, {*USUAL_COUNTS, *winners})
    up = {key: wanted[key - 1].up for key in keys}
    down = {key: wanted[key - 1].down or up[key] for key in keys}
    # The second file is written even if it repeats the first, or an older one would be found.
    texts = {
        name: json.dumps(e, indent=4) + "\n" for name, e in zip(names, (up, down), strict=False)
    }
    _require_read_back(engine, texts, wanted)
    return LayerFiles(texts, len(keys), sorted(changed))


def _require_read_back(
    engine: Engine, texts: Mapping[str, str], wanted: Sequence[EngineChoice]
) -> None:
    with tempfile.TemporaryDirectory() as folder, engine.reading(folder):
        for name, text in texts.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        for count, choice in enumerate(wanted, 1):
            if (found := engine.choice(count)) != choice:
                raise UnavailableError(
                    f"{engine.title} does not follow {next(iter(texts))}: for {count} tokens it "
                    f"takes {found.up}. Its batch-invariant mode ignores these files, and "
                    f"tiletune knows the formats as of {engine.title} {engine.known_version}."
                )
