"""The keys of T1, the field's input format, in KTT's dialect and in Kernel Tuner's."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat

from tiletune.spaces.config import Value
from tiletune.workloads.kernels.documents import StrictModel

Extent = int | str


class TuningParameter(StrictModel):
    Name: str
    Type: str = ""
    Values: str | list[Value]
    Default: Value | list[Value] | None = None


class Condition(StrictModel):
    Expression: str
    # Files leave some out, so the expression itself says what it reads.
    Parameters: list[str] = []


class ConfigurationSpace(StrictModel):
    TuningParameters: list[TuningParameter]
    Conditions: list[Condition] = []


class LaunchSize(StrictModel):
    X: Extent
    Y: Extent = 1
    Z: Extent = 1


class Fill(StrictModel):
    FillType: str = "Constant"
    FillValue: int | float | None = None
    DataSource: str | None = None
    RandomSeed: int | None = None


class KernelArgument(Fill):
    Name: str = ""
    Type: str
    TypeSize: int | None = None
    Size: Extent | None = None
    MemoryType: str
    AccessType: str = "ReadWrite"
    MemType: str | None = None
    Output: bool = False


class ReferenceArgument(Fill):
    Name: str = ""
    TargetName: str
    ValidationMethod: str = "SideBySideComparison"
    ValidationThreshold: NonNegativeFloat = 1e-4


class KernelSpecification(StrictModel):
    Language: str
    KernelName: str
    KernelFile: str
    KernelTypeNames: list[str] = []
    CompilerOptions: list[str] = []
    BenchmarkName: str = ""
    Device: dict[str, Any] = {}
    GlobalSizeType: str | None = None
    GlobalSize: LaunchSize | None = None
    LocalSize: LaunchSize
    ProblemSize: int | list[int] | None = None
    GridDivX: list[Extent] = []
    GridDivY: list[Extent] = []
    GridDivZ: list[Extent] = []
    SharedMemory: Extent = 0
    Arguments: list[KernelArgument] = []
    ReferenceArguments: list[ReferenceArgument] = []
    # NVRTC always compiles, which is all that its one entry, jitify, asks for.
    Misc: dict[str, Any] = {}
    Profiling: bool = False
    SimulationInput: str | None = None
    Stream: Any = None


class Limit(StrictModel):
    Type: str
    BudgetValue: PositiveFloat


class Searcher(StrictModel):
    Name: str
    Attributes: list[dict[str, Any]] = []


class Document(StrictModel):
    """Only the space is checked at once, since `tiletune space` needs no more."""

    ConfigurationSpace: ConfigurationSpace
    KernelSpecification: dict[str, Any] | None = None
    General: dict[str, Any] = {}
    BenchmarkConfig: dict[str, Any] = {}
    Budget: list[Limit] = []
    Search: Searcher | None = None
