"""Operations of published libraries, whose autotuned kernels run under Triton's interpreter."""
