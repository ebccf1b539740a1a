"""The keys of T1, the field's input format, in KTT's dialect and in Kernel Tuner's."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat

from tiletune.spaces.config import Value
from tiletune.workloads.kernels.documents import StrictModel

Extent = int | str
Item = TypeVar("Item")
# Stops at the first bad item, since a million errors would take gigabytes to describe.
Many = Annotated[list[Item], Field(fail_fast=True)]


class TuningParameter(StrictModel):
    Name: str
    Type: str = ""
    Values: str | Many[Value]
    Default: Value | Many[Value] | None = None


class Condition(StrictModel):
    Expression: str
    # Files leave some out, so the expression itself says what it reads.
    Parameters: Many[str] = []


class ConfigurationSpace(StrictModel):
    TuningParameters: Many[TuningParameter]
    Conditions: Many[Condition] = []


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
    KernelTypeNames: Many[str] = []
    CompilerOptions: Many[str] = []
    BenchmarkName: str = ""
    Device: dict[str, Any] = {}
    GlobalSizeType: str | None = None
    GlobalSize: LaunchSize | None = None
    LocalSize: LaunchSize
    ProblemSize: int | Many[int] | None = None
    GridDivX: Many[Extent] = []
    GridDivY: Many[Extent] = []
    GridDivZ: Many[Extent] = []
    SharedMemory: Extent = 0
    Arguments: Many[KernelArgument] = []
    ReferenceArguments: Many[ReferenceArgument] = []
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
    Attributes: Many[dict[str, Any]] = []


class Document(StrictModel):
    """Only the space is checked at once, since `tiletune space` needs no more."""

    ConfigurationSpace: ConfigurationSpace
    KernelSpecification: dict[str, Any] | None = None
    General: dict[str, Any] = {}
    BenchmarkConfig: dict[str, Any] = {}
    Budget: Many[Limit] = []
    Search: Searcher | None = None
