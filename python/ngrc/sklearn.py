"""The feature map as a scikit-learn transformer. :class:`ngrc.NGRC` needs no adapter."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ngrc._arguments import choice
from ngrc._extras import extra
from ngrc.layers import NGReservoir

with extra("sklearn"):
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data

if TYPE_CHECKING:
    from ngrc._numbers import Array

__all__ = ["NGFeatures"]


class NGFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Delay taps and their monomials, for the rows of one series in time order.

    Each call to ``transform`` stands alone, and gives a row for each row.

    Parameters
    ----------
    k, s, p, cumulative, include_constant, include_linear, taps, degrees
        As for :class:`ngrc.NGReservoir`.
    pad : {"edge", "zeros", "nan"}
        Until the window fills, the missing past is the first row or zeros, or those rows are NaN.

    Attributes
    ----------
    warmup_length_ : int
        The rows before the window fills.

    Examples
    --------
    >>> features = NGFeatures(k=2, p=2)
    >>> features.fit_transform([[2.0], [5.0]])
    array([[ 1.,  2.,  2.,  4.,  4.,  4.],
           [ 1.,  5.,  2., 25., 10.,  4.]])
    >>> features.get_feature_names_out(["load"])[:3].tolist()
    ['1', 'load[t]', 'load[t-1]']
    """

    def __init__(
        self,
        k: int = 2,
        s: int = 1,
        p: int = 2,
        *,
        cumulative: bool = False,
        include_constant: bool = True,
        include_linear: bool = True,
        taps: Sequence[int] | None = None,
        degrees: Sequence[int] | None = None,
        pad: str = "edge",
    ) -> None:
        self.k, self.s, self.p, self.cumulative, self.taps, self.degrees = k, s, p, cumulative, taps, degrees
        self.include_constant, self.include_linear, self.pad = include_constant, include_linear, pad

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the settings, and note the columns of ``X``."""
        settings = {name: value for name, value in self.get_params().items() if name != "pad"}
        self._pad = choice("pad", self.pad, ("edge", "zeros", "nan"))
        self._layer = NGReservoir(validate_data(self, X).shape[1], **settings)
        self.warmup_length_ = self._layer.warmup_length
        return self

    def transform(self, X: Any) -> Array:
        """The features of each row of ``X`` and those before it, in float64."""
        check_is_fitted(self, "warmup_length_")
        rows = validate_data(self, X, reset=False, dtype=(np.float64, np.float32))
        # The layer keeps its buffer, so each call needs one of its own.
        layer = copy.copy(self._layer)
        if self._pad == "edge":
            layer.set_state(np.broadcast_to(rows[0], (1, self.warmup_length_, rows.shape[1])))
        features: Array = layer(rows)
        if self._pad == "nan":
            features[: self.warmup_length_] = np.nan
        return features

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """A name for each feature, such as ``load[t]*price[t-1]``."""
        check_is_fitted(self, "warmup_length_")
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = (re.sub(r"x(\d+)", lambda tap: str(columns[int(tap[1])]), name) for name in self._layer.feature_names())
        return np.array(list(names), dtype=object)
