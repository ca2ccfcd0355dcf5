"""What scikit-learn asks of an estimator. Only scikit-learn calls it, so the imports cost nobody else."""

from __future__ import annotations

from typing import Any


class SklearnProtocol:
    _native: Any
    _described: Any

    @property
    def n_features_in_(self) -> int:
        """The channels of the training series."""
        return int(self._described()["channels"])

    def __sklearn_is_fitted__(self) -> bool:
        return self._native is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(one_d_array=True, three_d_array=True, allow_nan=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=False, multi_output=True), input_tags=inputs)

    def get_metadata_routing(self) -> Any:
        """With scikit-learn's metadata routing on, ``drivers`` and ``sample_weight`` are split with the series."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in (request.fit, request.partial_fit, request.predict, request.score):
            method.add_request(param="drivers", alias=True)
        request.fit.add_request(param="sample_weight", alias=True)
        return request
