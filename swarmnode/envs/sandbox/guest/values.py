"""Values as JSON, between a solution and its tests. Only plain data is copied; all else is a reference."""

from collections import deque
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

_SCALARS: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    int: (hex, lambda text: int(text, 16)),
    float: (float.hex, float.fromhex),
    complex: (complex.__repr__, complex),
    bytes: (bytes.hex, bytes.fromhex),
    bytearray: (bytearray.hex, bytearray.fromhex),
    Fraction: (str, Fraction),
    Decimal: (str, Decimal),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
}
_CONTAINERS = (list, tuple, set, frozenset, deque)
_BY_NAME = {kind.__name__: kind for kind in (*_SCALARS, *_CONTAINERS)}


def encode(value: Any, refer: Callable[[Any], int]) -> Any:
    if value is None or isinstance(value, bool | str) or (type(value) is int and value.bit_length() < 64):
        return value
    for kind, (write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return [kind.__name__, write(value)]
    for kind in _CONTAINERS:
        if isinstance(value, kind):
            return [kind.__name__, [encode(item, refer) for item in value]]
    if isinstance(value, dict):
        return ["dict", [[encode(key, refer), encode(item, refer)] for key, item in value.items()]]
    return ["reference", refer(value)]


def decode(data: Any, resolve: Callable[[int], Any]) -> Any:
    if type(data) is not list:
        return data
    name, content = data
    if name == "reference":
        return resolve(content)
    if name == "dict":
        return {decode(key, resolve): decode(item, resolve) for key, item in content}
    if (kind := _BY_NAME[name]) in _SCALARS:
        return _SCALARS[kind][1](content)
    return kind(decode(item, resolve) for item in content)
