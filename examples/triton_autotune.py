"""An in-place Triton kernel whose list holds a wrong config. Without a GPU, run:

TRITON_INTERPRET=1 python examples/triton_autotune.py
"""

import torch
import triton
import triton.language as tl

import tiletune
from tiletune.triton import autotune


# The last config covers only half of each row. That makes it the fastest, and wrong.
@autotune(
    configs=[
        triton.Config({"BLOCK": 64, "STEPS": 8}),
        triton.Config({"BLOCK": 128, "STEPS": 4}),
        triton.Config({"BLOCK": 256, "STEPS": 2}),
        triton.Config({"BLOCK": 256, "STEPS": 1}),
    ],
    key=["width"],
    reference=lambda x, y, alpha: y + alpha * x,
)
@triton.jit
def add_rows(x_ptr, y_ptr, alpha, width, BLOCK: tl.constexpr, STEPS: tl.constexpr):
    start = tl.program_id(0) * width
    for step in tl.static_range(STEPS):
        columns = step * BLOCK + tl.arange(0, BLOCK)
        inside = columns < width
        x = tl.load(x_ptr + start + columns, inside)
        y = tl.load(y_ptr + start + columns, inside)
        tl.store(y_ptr + start + columns, y + alpha * x, inside)


device = "cpu" if triton.knobs.runtime.interpret else "cuda"
x, y = torch.randn(2, 16, 500, device=device)
expected = y + 2 * x

add_rows[(len(x),)](x, y, 2.0, 500)

torch.testing.assert_close(y, expected)
print(f"y was updated exactly once, with {add_rows.best_config.kwargs}.")
for trial in tiletune.trials("add_rows"):
    time = f"{trial.time_ms:.3g} ms ({trial.setup.device_kind})" if trial.time_ms else trial.status
    print(f"BLOCK={trial.config['BLOCK']} STEPS={trial.config['STEPS']}: {time}")
