"""HIP kernels on AMD's GPUs: built by hiprtc, and launched through AMD's Python bindings."""
