"""The metrics that operations show by themselves."""

from tiletune.spaces.objective import COPY_BANDWIDTH


def memory_rates(nbytes: int) -> dict[str, str]:
    """For an operation that is bound by memory, and must read and write this many bytes."""
    rate = f"{nbytes} / time_ms / 1e6"
    return {"GB/s": rate, "% of copy": f"100 * {rate} / {COPY_BANDWIDTH}"}


def arithmetic_rate(multiply_adds: int, dtype: str) -> dict[str, str]:
    name = "GOP/s" if dtype.startswith("i") else "GFLOP/s"
    return {name: f"{2 * multiply_adds} / time_ms / 1e6"}
