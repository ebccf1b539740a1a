// Stands in for CUDA's header of this name, which is written in PTX.
#pragma once

#include "cuda_fp16.h"

using __nv_bfloat16 = emulator::Narrow<8>;
using __nv_bfloat16_raw = emulator::NarrowBits<8>;
using __nv_bfloat162 = emulator::Pair<__nv_bfloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

EMULATOR_CONVERSIONS(bfloat16, __nv_bfloat16, __nv_bfloat162)
