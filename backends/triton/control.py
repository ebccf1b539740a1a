"""A kernel that cannot fail to build. If it does, no config is to blame."""

import triton


@triton.jit  # type: ignore[untyped-decorator]
def do_nothing() -> None:
    pass
