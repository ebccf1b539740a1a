"""The `cuda` backend: NVRTC builds cubins, and PyCUDA or cuda-bindings launches them."""
