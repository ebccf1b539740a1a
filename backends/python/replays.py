"""Decides whether a graph holds all of a call.

It leaves out work on the host, and on a stream that another library has made. What that work wrote
during the capture is still there, so a replay may be right, and far too quick.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiletune.backends.answers import checksum
from tiletune.backends.python.arrays import TORCH, library_of
from tiletune.backends.python.cases import FunctionCase
from tiletune.backends.python.outputs import returned
from tiletune.backends.triton.graphs import Captured
from tiletune.spaces.config import Config
from tiletune.spaces.tolerance import are_labels


def left_out_of(graph: Captured, config: Config, case: FunctionCase) -> str:
    """Why the replay is not the whole call. Empty if nothing shows that."""
    arguments, examiner = case.arguments, case.examiner
    for name in examiner.outputs.gradients:
        return f"A replay does not set {name}."
    written = {name: arguments.arrays[name] for name in examiner.outputs.written}
    for name, each in (returned(graph.result, arguments) | written).items():
        if library_of(each) is not TORCH:
            return f"{name} is no tensor of PyTorch's."

    def checksums() -> tuple[dict[str, int], dict[str, int]]:
        arguments.restore()
        graph.replay()
        replayed = examiner.outputs.read(graph.result, arguments)
        first, second = (
            {name: checksum(array) for name, array in each.items()}
            for each in (replayed, examiner.run(config, arguments))
        )
        return first, second

    read = (name for name in case.movable_names() if name not in examiner.outputs.restored)
    tensors = [arguments.arrays[e] for e in read if library_of(arguments.arrays[e]) is TORCH]
    if not tensors:
        return ""
    replayed, called = checksums()
    with _halved(tensors):
        replayed_now, called_now = checksums()
    for name in called:
        if called_now.get(name) != called[name] and replayed_now.get(name) == replayed.get(name):
            return f"In a replay, {name} does not follow the inputs."
    return ""


@contextmanager
def _halved(tensors: list[Any]) -> Iterator[None]:
    """In place, since a graph knows only addresses. Whole numbers may be indices, and stay."""
    kept = [(each, TORCH.copy(each)) for each in tensors]
    try:
        for tensor, contents in kept:
            if contents.is_complex() or not are_labels(contents):
                TORCH.write(tensor, contents / 2)
        yield
    finally:
        for tensor, contents in kept:
            TORCH.write(tensor, contents)
