"""The plug-in's own tests. With it installed, run `pytest contracts.py`."""

from tiletune.testing import BackendContract, OperationContract


class TestScale(OperationContract):
    operation = "scale"
    shapes = ("1001", "3")


class TestNumpy(BackendContract):
    backend = "numpy"
    operation, shape = "scale", "1001"
