// Loads and stores of f32, f16 and bf16 as floats, at any vector width from 1 to 16.
//
//   LOAD(f16, 4, pointer)           gives a float4; the pointer is aligned to the whole vector
//   STORE(bf16, 1, value, pointer)  rounds to the nearest, ties to even
//
// OpenCL 1.2 has no half arithmetic, so 16-bit elements are only ever pointed at.
#ifndef ELEMENTS_H
#define ELEMENTS_H

typedef float f32;
typedef ushort f16;
typedef ushort bf16;

// Width 1 gets the names that wider vectors have.
typedef float float1;
typedef int int1;
typedef uint uint1;
typedef ushort ushort1;
#define as_float1 as_float
#define as_uint1 as_uint
#define convert_uint1 convert_uint
#define convert_ushort1 convert_ushort
#define vload1(offset, pointer) ((pointer)[offset])
#define vstore1(value, offset, pointer) ((pointer)[offset] = (value))
#define vloada_half1 vload_half
#define vstorea_half1 vstore_half

#define PASTE(a, b) a##b
#define WIDE(name, width) PASTE(name, width)
// WIDE would expand `vload` first, and PoCL has a macro of that name.
#define VLOAD(width) PASTE(vload, width)
#define VSTORE(width) PASTE(vstore, width)

#define LOAD(type, width, pointer) WIDE(LOAD_, type)(width, pointer)
#define LOAD_f32(width, pointer) (*(const __global PASTE(float, width)*)(pointer))
#define LOAD_f16(width, pointer) PASTE(vloada_half, width)(0, (const __global half*)(pointer))
#define LOAD_bf16(width, pointer) \
  PASTE(as_float, width)(PASTE(convert_uint, width)(*(const __global PASTE(ushort, width)*)(pointer)) << 16)

#define STORE(type, width, value, pointer) WIDE(STORE_, type)(width, value, pointer)
#define STORE_f32(width, value, pointer) (*(__global PASTE(float, width)*)(pointer) = (value))
#define STORE_f16(width, value, pointer) PASTE(vstorea_half, width)(value, 0, (__global half*)(pointer))
#define STORE_bf16(width, value, pointer)                                              \
  do {                                                                                 \
    PASTE(float, width) wide_ = (value);                                               \
    PASTE(uint, width) bits_ = PASTE(as_uint, width)(wide_);                           \
    bits_ = (bits_ + 0x7fffu + (bits_ >> 16 & 1u)) >> 16;                              \
    bits_ = isnan(wide_) ? (PASTE(uint, width))(0x7fffu) : bits_;                      \
    *(__global PASTE(ushort, width)*)(pointer) = PASTE(convert_ushort, width)(bits_);  \
  } while (0)

#endif
