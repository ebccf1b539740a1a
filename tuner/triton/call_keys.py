"""Tells calls apart in memory. This runs before every launch, so it is written for speed."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from tiletune.backends.triton.call import tensors_in
from tiletune.backends.triton.tensors import (
    SMALL_STORAGE_BYTES,
    specialises_on_storage,
    storage_bytes,
)

_INT32 = range(-(2**31), 2**31)
_NUMBERS = (int, float, bool)


class CallKeys:
    """Calls with equal keys have equal signatures. The `exact` arguments count by their values."""

    def __init__(self, names: Sequence[str], exact: Collection[str]) -> None:
        self._by_place = [name in exact for name in names]
        self._by_name = {name: name in exact for name in names}
        self._tensor_types: set[type] = set()
        self._small_storage = 0

    def of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        key: list[Any] = [*kwargs]
        add, tensor_types, by_name = key.append, self._tensor_types, self._by_name
        pairs = [*zip(self._by_place, args)]  # noqa: B905
        for name, value in kwargs.items():
            if name != "grid":
                pairs.append((by_name.get(name, True), value))
        for is_exact, value in pairs:
            kind = type(value)
            if kind is int:
                if is_exact or value == 1:
                    add(value)
                else:
                    add((3 if value & 15 else 16) if -2147483648 <= value < 2147483648 else ())
            elif kind in tensor_types:
                key += value.dtype, not value.data_ptr() & 15, value.get_device()
                if self._small_storage:
                    add(storage_bytes(value) < self._small_storage)
            elif kind is bool or kind is float or value is None:
                add(value if is_exact else kind)
            else:
                add(self._other(value, is_exact))
                if kind in tensor_types:
                    # The next call with such a tensor will take the quicker way, and must match.
                    return self.of(args, kwargs)
        return tuple(key)

    def _other(self, value: Any, is_exact: bool) -> Any:
        if isinstance(value, tuple | list):
            return tuple(self._other(each, is_exact) for each in value)
        if type(value) is int and not is_exact:
            return value == 1, not value & 15, value in _INT32
        if tensors := list(tensors_in(value)):
            self._small_storage = SMALL_STORAGE_BYTES * specialises_on_storage()
            # A subclass may be a fake tensor, which has no address.
            if type(value).__name__ in ("Tensor", "Parameter") and hasattr(value, "get_device"):
                self._tensor_types.add(type(value))
            is_small = self._small_storage and storage_bytes(tensors[0]) < self._small_storage
            dtypes = getattr(value, "dtype", None), tensors[0].dtype
            return *dtypes, _is_aligned(tensors[0]), is_small
        if isinstance(value, float) and not is_exact:
            return float
        return value if isinstance(value, Hashable) else repr(value)


def _is_aligned(tensor: Any) -> bool:
    try:
        return not tensor.data_ptr() & 15
    except RuntimeError:
        return True


def sizes_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """What a function that prunes may go by, beyond a call's key."""
    values = (*args, *kwargs.values())
    return tuple(
        [each if type(each) in _NUMBERS else (*getattr(each, "shape", ()),) for each in values]
    )


def stock_key(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """The key of `Autotuner.cache`, which libraries read and write."""
    given = dict(zip(tuner.arg_names, args, strict=False)) | dict(kwargs)
    named = {name: value for name, value in given.items() if name in tuner.arg_names}
    # Triton keeps a tensor that is named in the key, and all of its memory, for ever.
    keyed = (named[n] for n in tuner.keys if n in named and not hasattr(named[n], "data_ptr"))
    return (*keyed, *(str(each.dtype) for each in named.values() if hasattr(each, "dtype")))
