"""`launch`."""

from collections.abc import Mapping

from tiletune.backends import choose_backend, load_backend
from tiletune.backends.interface import Candidate, CandidateError, Device, ProblemLoader
from tiletune.common.errors import NoResultError, suggests_keywords
from tiletune.execution.builder import build_alone
from tiletune.execution.child import Child, ChildDiedError, ChildKilledError
from tiletune.execution.devices import choose_devices
from tiletune.execution.locks import DeviceLock
from tiletune.search.settings import Settings
from tiletune.spaces.config import Value, format_config
from tiletune.spaces.dtypes import Array
from tiletune.spaces.legality import judge
from tiletune.workloads.loading import ShapeLike, WorkloadLike, load_workload


@suggests_keywords
def launch(
    workload: WorkloadLike,
    config: str | Mapping[str, Value] | None = None,
    *,
    shape: ShapeLike | None = None,
    backend: str = "auto",
    device: str | int | None = None,
    timeout: float | str | None = "10m",
) -> dict[str, Array]:
    """Runs one config of your kernel once, unchecked, and returns the arrays that it writes.

        outputs = tiletune.launch(kernel, tiletune.tune(kernel).best.config)

    What `config` leaves out is the default's. The kernel runs on copies, in a child process.

    Raises:
        NoResultError: The config is illegal, does not build, faults, or writes out of bounds.
    """
    seconds = Settings(timeout=timeout).timeout_seconds
    loaded = load_workload(workload, shape, None, None, choose_backend(backend)).unchecked()
    chosen = choose_devices(loaded, backend, device, None)[0][0]
    program = load_backend(chosen.backend).program(loaded, chosen.target, chosen)
    program.require_fit(chosen)
    legality = judge(program.space, config or {}, program.default)
    if not legality.legal:
        raise NoResultError(legality.explanation)
    recipe = program.recipe(legality.config)
    artifact = build_alone(recipe, seconds)
    try:
        if isinstance(artifact, CandidateError):
            raise artifact
        environment = load_backend(chosen.backend).runner_environment(chosen)
        with DeviceLock(chosen).timing(), Child(environment, "runner") as child:
            candidate, load = Candidate(recipe, artifact), program.problem_loader("warm")
            return child.call(_run_once, load, chosen, candidate, timeout=seconds)
    except ChildKilledError:
        raise
    except (CandidateError, ChildDiedError) as error:
        raise NoResultError(f"{format_config(legality.config)}: {error}") from None


def _run_once(load: ProblemLoader, device: Device, candidate: Candidate) -> dict[str, Array]:
    kernel = load(device).load(candidate)
    kernel.verify()
    return dict(kernel.outputs())
