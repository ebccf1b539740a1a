"""Functions of PyTorch's tensors on the CPU. Triton's kernels run in its interpreter."""

import pytest
import torch
import triton
import triton.language as tl

import tiletune
from tests.tuner.functions.in_process import outcomes, passing

F8, STEP = torch.float8_e4m3fn, tl.constexpr(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64, torch.int32, F8])
@pytest.mark.parametrize("has_reference", [False, True])
def test_an_unwritten_element_shows_in_each_type(dtype, has_reference):
    def copy(x, way):
        room = torch.empty_like(x)
        room[way:] = x[way:]
        return room.clone()

    def arguments(device):
        return {"x": (10 * torch.rand(40, 30, device=device)).to(dtype).t()}

    reference = (lambda x: x) if has_reference else None
    assert passing(copy, [0, 1], arguments=arguments, reference=reference) == [0]


def test_bf16_is_held_to_its_own_digits_against_a_precise_reference():
    def matmul(a, b, out, way):
        out.zero_()
        for k in range(0, 256 - way + 1, way):
            out += a[:, k : k + way] @ b[k : k + way]

    def arguments():
        a, b = torch.randn(32, 256).bfloat16(), torch.randn(256, 32).bfloat16()
        return {"a": a, "b": b, "out": torch.empty(32, 32, dtype=torch.bfloat16)}

    found = outcomes(
        matmul, [256, 64, 255], arguments=arguments, reference=lambda a, b: a.double() @ b.double()
    )
    assert "wide-range" in found[64].other_inputs
    assert found[255].mismatch.output == "out"


def test_a_reference_may_be_one_of_pytorchs_own_functions():
    def add(x, y, way):
        return x + way * y

    assert passing(add, [1, 2], arguments=lambda: [*torch.rand(2, 9)], reference=torch.add) == [1]


def test_gradients_do_not_add_up_from_call_to_call():
    def backward(x, way):
        (x**2 * way).sum().backward()
        return x.grad

    given = {"arguments": lambda: [torch.rand(9, requires_grad=True)], "reference": lambda x: 2 * x}
    assert passing(backward, [1, 2], **given) == [1]


def layer():
    return {"m": torch.nn.Sequential(torch.nn.Linear(8, 8)), "x": torch.randn(4, 8)}


def train(m, x, way="right"):
    weight, bias = m[0].weight, m[0].bias
    if way == "frozen":
        bias.requires_grad_(False)
    loss = (x @ weight.T + (bias.detach() if way == "none" else bias)).square().sum()
    (loss * (1 + (way == "twice"))).backward()
    return loss.detach()


def test_the_gradients_that_the_default_sets_are_outputs():
    found = outcomes(train, ["right", "none", "frozen", "again", "twice"], arguments=layer)
    assert all("wide-range" in found[way].other_inputs for way in ("right", "again"))
    assert found["none"].log == found["frozen"].log == "It gives no m.0.bias.grad."
    assert found["twice"].mismatch.output in ("m.0.weight.grad", "m.0.bias.grad")


@pytest.mark.parametrize("default", ["none", "twice"])
def test_the_gradients_that_the_reference_sets_are_the_answer(default):
    given = {"arguments": layer, "reference": lambda m, x: train(m, x)}
    assert passing(train, [default, "right"], **given) == ["right"]


def test_a_backward_pass_alone_can_be_tuned():
    def arguments():
        x = torch.randn(9, requires_grad=True)
        return {"x": x, "y": x.sin(), "dy": torch.randn(9)}

    def backward(x, y, dy, way):
        y.backward(dy * round(way), retain_graph=True)

    assert passing(backward, [1, 2, 1.1], arguments=arguments) == [1, 1.1]


def test_a_module_keeps_its_parameters_its_buffers_and_its_mode():
    def arguments():
        m = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8)).eval()
        return {"m": m, "x": torch.randn(4, 8)}

    def forward(m, x, way):
        y = m(x).detach()
        if way == "rounds":
            m.half().float()
        if way == "leaves":
            m[1].running_mean = m[1].running_mean + 1
            m.train()
        return y

    ways = ["right", "leaves", "next", "rounds"]
    found = outcomes(forward, ways, arguments=arguments, reference=lambda m, x: m(x))
    assert [getattr(found[way], "log", "") for way in ways[:3]] == [""] * 3
    assert "changes its input 'm.0.weight'" in found["rounds"].log


@pytest.mark.parametrize(
    "switch",
    [
        lambda: torch.set_autocast_enabled("cpu", True),
        lambda: torch.set_grad_enabled(False),
        lambda: torch.set_default_dtype(torch.float64),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_what_a_config_switches_does_not_reach_the_next(switch):
    def square(x, way):
        assert torch.is_grad_enabled()
        assert torch.get_float32_matmul_precision() == "highest"
        y = x @ x + torch.zeros(8, 8)
        if way == "switches":
            switch()
        return y

    given = {"arguments": lambda: [torch.randn(8, 8)], "reference": lambda x: x @ x}
    assert passing(square, ["switches", "next"], **given) == ["switches", "next"]


def test_pytorchs_settings_travel_and_do_not_stay():
    def arguments():
        return [torch.rand(4)]

    function = tiletune.Function(lambda x, way: x, parameters={"way": [1]}, arguments=arguments)
    usual = function.workloads(None)[0].parcel
    torch.set_default_dtype(torch.float64)
    wide = function.workloads(None)[0].parcel
    torch.set_default_dtype(torch.float32)
    assert wide.open().arguments()[0].dtype == torch.float64
    assert usual.open().arguments()[0].dtype == torch.float32


def test_sorting_an_input_in_place_is_a_change():
    def largest(x, way):
        return (x.copy_(x.sort().values) if way else x).max()

    found = outcomes(largest, [0, 1], arguments=lambda: [torch.rand(16)])
    assert found[1].mismatch.kind == "stray"


@triton.jit
def add_one(x, out, n, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(x + at, at < n) + STEP, at < n)


def adding():
    def fn(x, **config):
        out = torch.empty_like(x)
        add_one[(len(x) // config["block"],)](x, out, len(x), **config)
        return out

    def arguments(n, device):
        return {"x": torch.randn(n, device=device)}

    return tiletune.Function(fn, parameters={"block": [32, 64]}, arguments=arguments, size=96)


def test_a_kernel_inside_tritons_wrapper_is_part_of_the_function(monkeypatch):
    first, same, other = (adding().workloads(None)[0] for _ in range(3))
    assert first.source_hash == same.source_hash
    monkeypatch.setitem(globals(), "STEP", tl.constexpr(2))
    assert first.source_hash != other.source_hash
    assert first.compiler == f"torch {torch.__version__}, triton {triton.__version__}"


def test_an_interpreted_kernel_is_tuned_in_a_child(tmp_path):
    result = tiletune.tune(adding(), db=tmp_path / "results.db")
    assert [each.status for each in result.trials] == ["ok", "wrong_result"]
    assert (result.setup.device, result.setup.device_kind) == ("Triton interpreter", "emulated")
