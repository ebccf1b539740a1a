"""What another package needs to add a backend or an operation. docs/plugins.md is the guide."""

from tiletune.backends.interface import (
    Artifact,
    Backend,
    Candidate,
    CandidateError,
    Device,
    LoadedKernel,
    LoadedProblem,
    Program,
    Recipe,
)
from tiletune.common.errors import MachineError
from tiletune.common.hashing import fingerprint
from tiletune.spaces.operations.base import KernelOperation, Operation, one_of, scalar
from tiletune.spaces.outcomes import Mismatch, Status
from tiletune.spaces.space import Derived, Parameter, Rule, Space
from tiletune.spaces.targets import Target, find_target
from tiletune.spaces.verification import Case, Expected
from tiletune.spaces.workload import Buffer, KernelPlan, KernelSource, Launch, LocalMemory

__all__ = [
    "Artifact",
    "Backend",
    "Buffer",
    "Candidate",
    "CandidateError",
    "Case",
    "Derived",
    "Device",
    "Expected",
    "KernelOperation",
    "KernelPlan",
    "KernelSource",
    "Launch",
    "LoadedKernel",
    "LoadedProblem",
    "LocalMemory",
    "MachineError",
    "Mismatch",
    "Operation",
    "Parameter",
    "Program",
    "Recipe",
    "Rule",
    "Space",
    "Status",
    "Target",
    "find_target",
    "fingerprint",
    "one_of",
    "scalar",
]
