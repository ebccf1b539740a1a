"""Adds the cause and the cure to those of hiprtc's errors that do not give them."""

from tiletune.backends.native.advice import advised

# By a pattern in the log.
_ADVICE = {
    r"(undeclared identifier|unknown type name|no member named .* in) 'hip[A-Z]\w+'": (
        "The source seems to hold host code, and only the common part of HIP's host API is "
        "declared. Put that code between `#ifndef __HIPCC_RTC__` and `#endif`. hipcc still builds "
        "such a file. tiletune launches the kernel itself."
    ),
    r"'(cuda\w*\.h|cooperative_groups\.h|mma\.h|cu[bd]a?/\S+)' file not found": (
        "That header is CUDA's. Convert the source with hipify, or include HIP's header in its "
        "place under `#ifdef __HIP__`."
    ),
    r"'(hip|hipcub|rocprim|rocwmma)/\S+' file not found": (
        "Install ROCm's development package that has this header, or add its folder to "
        "`include_dirs`."
    ),
    "undefined hidden symbol": (
        "A __device__ function is declared and not defined. A kernel is built as one translation "
        "unit and never linked, so -fgpu-rdc has no effect. #include the file that defines it."
    ),
}


def with_advice(log: str) -> str:
    return advised(log, _ADVICE)
