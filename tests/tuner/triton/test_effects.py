"""What Triton's IR says that a kernel does. It needs neither PyTorch nor a device."""

import pytest

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

from tiletune.backends.triton import frontend  # noqa: E402
from tiletune.backends.triton.tensors import View  # noqa: E402


def effects(kernel, *arguments):
    """Text stands for a tensor of that type. Another process is asked, which needs no driver."""
    values = (View(each, 1, (1,), (1,)) if isinstance(each, str) else each for each in arguments)
    return frontend._helper.ask(kernel, dict(zip(kernel.arg_names, values, strict=True)))


@triton.jit(noinline=True)
def put(target, value):
    tl.store(target, value)


@triton.jit
def moves(a, b, c, d, unused, n):
    """Only a comment says bfloat16, tl.atomic_add(a) or int_to_ptr."""
    if n < 0:
        return
    for _ in range(n):
        tl.store(b, tl.load(a))
        a, b = a + 1, b + 1
    while n > 3:
        c, n = c + 1, n - 1
    put(c if n == 2 else d, 1.0)


def test_pointers_are_followed_through_loops_branches_and_calls():
    found = effects(moves, *["float32"] * 4, "bfloat16", 7)
    assert (found.read, found.written, found.atomic) == ({"a"}, {"b", "c", "d"}, set())
    assert (found.floats, found.loads_pointers) == ({"f32"}, False)


@triton.jit
def addressed(table, out, KIND: tl.constexpr):
    if KIND == 0:
        target = tl.load(table).to(tl.pointer_type(tl.float32))
    elif KIND == 1:
        target = (out.to(tl.int64) + tl.load(table)).to(tl.pointer_type(tl.float32))
    else:
        target = out + tl.load(table)
    tl.store(target, 1.0)


@pytest.mark.parametrize(("kind", "written"), [(0, set()), (1, {"out"}), (2, {"out"})])
def test_only_a_pointer_that_comes_from_no_argument_is_loaded(kind, written):
    found = effects(addressed, "int64", "float32", kind)
    assert (found.written, found.loads_pointers) == (written, not written)


@triton.jit
def product(a, workspace, out, PRECISION: tl.constexpr, NARROW: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x = tl.load(a + at)
    if NARROW:
        x = x.to(tl.bfloat16)
    tl.atomic_add(workspace + at, tl.dot(x, x, input_precision=PRECISION))
    tl.store(out + at, tl.load(workspace + at))


@pytest.mark.parametrize(
    ("precision", "narrow", "floats"),
    [("ieee", False, {"f32"}), ("tf32", False, {"f32", "tf32"}), ("tf32", True, {"f32", "bf16"})],
)
def test_types_and_scratch_are_those_that_are_used(precision, narrow, floats):
    found = effects(product, *["float32"] * 3, tl.constexpr(precision), narrow)
    assert found.floats == floats
    assert found.scratch == found.reread == found.atomic == {"workspace"}


@triton.jit
def described(pair, n):
    source = tl.make_tensor_descriptor(pair[0], [n, 16], [16, 1], [16, 16])
    target = tl.make_tensor_descriptor(pair[1], [n, 16], [16, 1], [16, 16])
    target.store([0, 0], source.load([0, 0]))


def test_descriptors_and_tuples_keep_their_arguments_names():
    found = effects(described, (View("float16", 2, (1,), (1,)),) * 2, 32)
    assert (found.read, found.written) == ({"pair"}, {"pair[1]"})
