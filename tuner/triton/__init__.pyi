from .autotuner import Autotuner as Autotuner
from .autotuner import autotune as autotune
from .autotuner import install as install
from .described_calls import workload as workload
