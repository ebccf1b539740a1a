"""Adds the cause and the cure to those of NVRTC's errors that do not give them."""

from tiletune.backends.native.advice import advised

_HOST_NAMES = (
    r"vector|string|cout|cerr|endl|chrono|map|set|unordered_\w+|unique_ptr|shared_ptr|make_unique"
    r"|[io]?(f|string)stream|mt19937\w*|random_device|runtime_error|sto[ifdl]|to_string|thread"
)
_HOST_FUNCTIONS = (
    r"cuda[A-Z]\w+|cu[A-Z]\w+|cout|cerr|fprintf|fopen|stderr|stdout|exit|s?rand|ato[ifl]|calloc"
    r"|gettimeofday|EXIT_(SUCCESS|FAILURE)"
)
_HOST_HEADERS = (
    r"chrono|random|[fs]stream|iomanip|memory|numeric|(unordered_)?(map|set)|thread|stdexcept"
    r"|unistd\.h|sys/time\.h|omp\.h|cublas\w*\.h"
)
# By a pattern in the log.
_ADVICE = {
    "device-side kernel launch|marked as a __host__|considered a host variable"
    rf'|namespace "std" has no member (class )?"({_HOST_NAMES})"'
    rf'|identifier "({_HOST_FUNCTIONS})" is undefined'
    rf'|cannot open source file "({_HOST_HEADERS})"': (
        "The source seems to hold host code, and NVRTC compiles only device code. Put main, "
        "launches with <<<>>>, calls of the CUDA runtime, containers, Thrust and the headers that "
        "only they need between `#ifndef __CUDACC_RTC__` and `#endif`. nvcc still builds such a "
        "file. tiletune launches the kernel itself."
    ),
    "device-side kernel launch": "Nor can a kernel launch another: that needs a link step.",
    r"__nv_nvrtc_builtin_header\.h\(\d+\): error": (
        "A macro from a -D flag, such as T, seems to clash with a name in CUDA's built-in header. "
        "Move it from `flags` to `defines`, which that header does not see."
    ),
    r"'(wgmma|tcgen05|setmaxnreg|tensormap)[^']*' not supported on \.target 'sm_(90|1\d\d)'": (
        "Such instructions exist only on one architecture, and need its own flag. Add one such as "
        "-arch=sm_90a to `flags`."
    ),
    'cannot open source file "hip/': (
        "The source seems to be HIP. Give `language` as hip, or use --backend hip."
    ),
    "Unresolved extern function": (
        "A __device__ function is declared and not defined. A kernel is built as one translation "
        "unit and never linked, so -rdc and -dc have no effect. #include the file that defines it."
    ),
}


def with_advice(log: str) -> str:
    return advised(log, _ADVICE)
