"""The `cuda` backend: NVRTC builds cubins, and PyCUDA or cuda-bindings launches them."""

INSTALL_HINT = "From a clone of tiletune, run: pip install '.[cuda]'"
