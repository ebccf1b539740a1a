"""The `opencl` backend: any OpenCL device, and through PoCL the CPU."""
