"""The operation `scale`, y = 2 * x, with an OpenCL kernel."""

import numpy as np

from tiletune.plugins import (
    Buffer,
    Case,
    Expected,
    KernelOperation,
    KernelPlan,
    KernelSource,
    Launch,
    Parameter,
    Rule,
    Space,
    scalar,
)

SOURCE = """
__kernel void scale(__global float *y, __global const float *x, const int n) {
  const int first = get_global_id(0) * items;
  for (int i = first; i < min(first + items, n); ++i) y[i] = 2 * x[i];
}
"""


class Scale(KernelOperation):
    name = "scale"
    shape_help = "LENGTH"
    default_shape = "1048576"
    ranks = (1,)
    dtypes = ("f32",)
    languages = ("opencl",)

    def source(self, language):
        return KernelSource(text=SOURCE, filename="scale.cl")

    def space(self, target, language):
        parameters = Parameter("threads", (16, 64, 256)), Parameter("items", (1, 4, 16))
        has_work = Rule(
            "has_work",
            "A thread's items do not exceed the array.",
            lambda items: items <= self.shape[0],
        )
        return Space(parameters, (has_work,))

    def default(self, target, language):
        return {"threads": 64, "items": 1}

    def plan(self, config, target, language):
        (length,) = self.shape
        per_workgroup = config["threads"] * config["items"]
        launch = Launch(
            kernel="scale",
            grid=((length + per_workgroup - 1) // per_workgroup,),
            workgroup=(config["threads"],),
            arguments=("y", "x", scalar(length, np.int32)),
        )
        return KernelPlan(defines={"items": config["items"]}, launches=(launch,))

    def buffers(self):
        return (
            Buffer("x", self.shape, self.element, "input"),
            Buffer("y", self.shape, self.element, "output"),
        )

    def case(self):
        x = np.random.default_rng(0).standard_normal(self.shape, self.element)
        return Case(inputs={"x": x}, expected={"y": Expected(2 * x)})
