"""Checks that plain arguments have the types that the native module takes. It checks their ranges."""

from __future__ import annotations

import itertools
import numbers
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

_MOST_LISTED = 1_000_000


def integer(name: str, value: Any, least: int = 0) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = int(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    if value >= 2**63:
        raise ValueError(f"{name} must be below 2**63, got {value}")
    return int(value)


def listed(name: str, values: Iterable[Any]) -> list[Any]:
    items = list(itertools.islice(values, _MOST_LISTED + 1))
    if len(items) > _MOST_LISTED:
        raise ValueError(f"{name} must hold at most {_MOST_LISTED:,} values")
    return items


def integers(name: str, values: Any, least: int = 0) -> list[int]:
    if isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"{name} must be a sequence of integers, got {values!r}")
    return [integer(f"each of {name}", value, least) for value in listed(name, values)]


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not abs(value if isinstance(value, int) else float(value)) <= sys.float_info.max:
        raise ValueError(f"{name} must be finite, got {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(name: str, value: Any, options: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return value


def device_name(value: Any) -> str:
    return choice("device", value, ("cpu", "gpu", "gpu-f32"))


def raises(on_divergence: Any) -> bool:
    return choice("on_divergence", on_divergence, ("raise", "nan")) == "raise"
