// Stands in for CUDA's header of this name, which is written in PTX.
#pragma once

#include "emulator/narrow_float.h"

using __half = emulator::Narrow<5>;
using __half_raw = emulator::NarrowBits<5>;
using __half2 = emulator::Pair<__half>;
using half = __half;
using half2 = __half2;

EMULATOR_CONVERSIONS(half, __half, __half2)
