"""What a script sets for a whole library. A child that imports it afresh would not know."""

import sys
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

# By library and name.
LibrarySettings = Mapping[str, Mapping[str, Any]]

_USUAL: LibrarySettings = {
    "torch": {"dtype": "float32", "device": "cpu", "matmul": "highest"},
    "jax": {"jax_enable_x64": False, "jax_default_matmul_precision": None},
}
# Of the problem that this process had last.
_applied: set[str] = set()


def _read(name: str, library: Any) -> dict[str, Any]:
    if name == "jax":
        return {each: getattr(library.config, each) for each in _USUAL[name]}
    try:
        matmul = library.get_float32_matmul_precision()
    # It refuses to answer once the newer switch has been used.
    except RuntimeError:
        matmul = "high" if library.backends.cuda.matmul.fp32_precision == "tf32" else "highest"
    return {
        "dtype": str(library.get_default_dtype()).removeprefix("torch."),
        "device": library.get_default_device().type,
        "matmul": matmul,
    }


def unusual_settings(libraries: Collection[str]) -> LibrarySettings:
    loaded = (name for name in _USUAL if name in libraries and name in sys.modules)
    found = {name: _read(name, sys.modules[name]) for name in loaded}
    return {name: each for name, each in found.items() if each != _USUAL[name]}


def apply_settings(settings: LibrarySettings) -> None:
    for name in _applied | settings.keys():
        library, values = import_module(name), settings.get(name, _USUAL[name])
        if name == "jax":
            for setting, value in values.items():
                library.config.update(setting, value)
        else:
            library.set_default_dtype(getattr(library, values["dtype"]))
            library.set_default_device(None if values["device"] == "cpu" else values["device"])
            library.set_float32_matmul_precision(values["matmul"])
    _applied.clear()
    _applied.update(settings)
