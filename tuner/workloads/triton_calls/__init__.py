"""Makes workloads of the calls of autotuned Triton kernels, live or recorded."""
