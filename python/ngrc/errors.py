"""The exceptions that are particular to ngrc. Other bad input raises ValueError or TypeError."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ngrc._numbers import Array


class NotFittedError(ValueError, AttributeError):
    """A model or a layer was used before it was fitted."""


class DeviceError(RuntimeError):
    """There is no usable GPU, it cannot run this model, or it failed. Work never moves to the CPU unasked."""


class DivergenceError(RuntimeError):
    """A forecast turned non-finite, or left the training data by a million times its size.

    Attributes
    ----------
    series : int
        The position in the batch of the series that diverged first.
    step : int
        Its first bad row.
    partial : ndarray
        The forecast of every series up to, but not including, that row.
    """

    def __init__(self, message: str, series: int, step: int, partial: Array) -> None:
        super().__init__(message)
        self.series, self.step, self.partial = series, step, partial

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.series, self.step, self.partial)
