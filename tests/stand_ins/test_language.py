"""Unchanged CUDA C++ means on the emulator what it means on a GPU."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.stand_ins.device import KERNELS, CudaError, Device, compile_cubin, in_child

LANGUAGE = (KERNELS / "language.cu").read_text()
FRAGMENTS = (KERNELS / "fragments.cu").read_text()


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_nvrtc_builds_every_ptx_wrapper(arch):
    cubin, _ = compile_cubin(FRAGMENTS, arch=arch)
    assert cubin.startswith(b"\x7fELF")


@in_child
def test_tensor_core_fragments_match_numpy():
    device, random = Device(), np.random.default_rng(0)
    module = device.load(FRAGMENTS)
    for element, total in [(np.float16, "f4"), (ml_dtypes.bfloat16, "f4"), (np.int8, "i4")]:
        depth = 32 // np.dtype(element).itemsize
        a, b = (random.integers(-128, 128, (rows, depth)).astype(element) for rows in (16, 8))
        c = device.run(module, element.__name__, np.zeros((16, 8), total), a, b)
        b.view(np.uint8).reshape(16, 16)[:, 12:] = 0
        assert_array_equal(c, a.astype(float) @ b.astype(float).T + 1)

    matrices = np.arange(256, dtype=np.uint16).reshape(4, 8, 8)
    loaded = device.run(module, "transposes", np.zeros((6, 8, 8), np.uint16), matrices)
    assert_array_equal(loaded, matrices[[0, 1, 2, 3, 2, 3]].transpose(0, 2, 1))


@in_child
def test_shuffles_votes_and_atomics():
    device, lane = Device(), np.arange(32)
    module = device.load(LANGUAGE)
    out = device.run(module, "shuffles", np.zeros((7, 32), np.int64))
    assert_array_equal(out[0] >> 40, lane // 8 * 8 + 3)
    assert_array_equal(out[1] >> 40, np.where(lane % 16 >= 3, lane - 3, lane))
    assert_array_equal(out[2] >> 40, np.where(lane % 16 < 13, lane + 3, lane))
    assert_array_equal(out[3] >> 40, lane & ~8)
    assert_array_equal(out[4], 0xAAAAAAAA)
    assert_array_equal(out[5], np.where(lane < 8, 1, 2))
    assert_array_equal(out[6], 5)

    out = device.run(module, "atomics", np.zeros(7, np.int32), grid=(2, 3, 4), block=(5, 3, 3))
    last = 24 * 45 - 1
    assert_array_equal(out, [last * (last + 1) // 2, last, -last, 7, 1, 9, 1])


@pytest.mark.slow
@in_child
def test_half_and_bfloat16_convert_as_numpy_does():
    device, types = Device(), [np.float16, ml_dtypes.bfloat16]
    module = device.load(LANGUAGE)
    every = np.arange(2**16, dtype=np.uint16)
    wide = device.run(module, "widen", np.zeros((2**16, 2), np.float32), grid=(2**11, 1, 1))
    for column, dtype in enumerate(types):
        assert_array_equal(wide[:, column], every.view(dtype).astype(np.float32))

    # Every value of both types, every tie between two normal ones, and the floats beside those.
    offsets = np.add.outer([0, 0x1000, 0x8000], [-1, 0, 1]).astype(np.uint32)
    values = np.add.outer(wide.view(np.uint32), offsets).ravel().view(np.float32)
    out = np.zeros((values.size, 2), np.uint16)
    out = device.run(module, "narrow", out, values, grid=(values.size // 32, 1, 1))
    numbers = ~np.isnan(values)
    for column, dtype in enumerate(types):
        assert_array_equal(out[numbers, column], values[numbers].astype(dtype).view(np.uint16))
        assert np.isnan(out[~numbers, column].view(dtype).astype(np.float32)).all()


@in_child
def test_kernels_and_variables_are_found_by_their_lowered_names():
    source = """
        #include "parts/scale.h"
        __constant__ float weights[2];
        namespace inner {
        __device__ int calls = 40;
        __global__ void fill(float* out, char, double value) { *out = value; atomicAdd(&calls, 1); }
        __global__ void fill(float* out) { *out = weights[1] * SCALE; atomicAdd(&calls, 1); }
        }
        template <class T, int N> __global__ void reverse(T* values) {
          extern __shared__ __align__(16) unsigned char bytes[];
          __shared__ alignas(16) T last;
          T* staged = reinterpret_cast<T*>(bytes);
          last = 0;
          staged[threadIdx.x] = values[threadIdx.x];
          __syncthreads();
          values[threadIdx.x] = staged[N - 1 - threadIdx.x] + last;
        }
    """
    cubin, (reverse, calls) = compile_cubin(
        source,
        "--define-macro=BASE=2",
        headers={"parts/scale.h": "#define SCALE (BASE + 1)"},
        expressions=["reverse<short, 32>", "&inner::calls"],
    )
    device, one = Device(), np.zeros(1, np.float32)
    module = device.cuModuleLoadData(cubin)
    weights, size = device.cuModuleGetGlobal(module, b"weights")
    assert size == 8
    device.cuMemcpyHtoD(weights, np.float32([0, 5]), size)

    assert device.run(module, "_ZN5inner4fillEPf", one) == 15
    assert device.run(module, "_ZN5inner4fillEPfcd", one, np.int8(0), np.float64(2.5)) == 2.5
    counter, _ = device.cuModuleGetGlobal(module, calls.encode())
    assert device.download(counter, np.int32([0])) == 40 + 2 * 32
    values = np.arange(32, dtype=np.int16)
    assert_array_equal(device.run(module, reverse, values, shared=64), values[::-1])

    function = device.cuModuleGetFunction(module, b"_ZN5inner4fillEPfcd")
    assert [device.cuFuncGetParamInfo(function, i) for i in range(3)] == [[0, 8], [8, 1], [16, 8]]
    with pytest.raises(CudaError, match="NOT_FOUND"):
        device.cuModuleGetFunction(module, b"fill")
    with pytest.raises(CudaError, match="NOT_FOUND"):
        device.cuModuleGetGlobal(module, b"stdout")
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        device.run(module, reverse, values, shared=48)


@pytest.mark.slow
@in_child
def test_each_spelling_of_dynamic_shared_memory_names_the_same_bytes():
    source = """
        extern __shared__ int at_file_scope[];
        extern "C" __global__ void spellings(int* out) {
          extern __align__(16) __shared__ int aligned_first[];
          extern volatile __shared__ int qualified[];
          __shared__ extern int swapped[];
          extern __shared__ __align__(16) int pairs[][2];
          at_file_scope[1] = 3;
          __syncthreads();
          *out = aligned_first[1] + qualified[1] + swapped[1] + pairs[0][1];
        }
    """
    device = Device()
    assert device.run(device.load(source), "spellings", np.int32([0]), shared=8) == 12
