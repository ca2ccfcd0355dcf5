"""Opening model files."""

from __future__ import annotations

import os
from typing import Any

from ngrc import _core
from ngrc._arguments import device_name
from ngrc.estimator import NGRC
from ngrc.model import ESNModel


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Open a model that ``save`` wrote, from Python or from Rust. Loading runs no code.

    A file holds no device, so ``device`` says where the model is to run.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or newer. The message says which.
    """
    native, states = _core.load(os.fspath(path))
    if isinstance(native, _core.Forecaster):
        return NGRC._opened(native).set_params(device=device_name(device))
    if not isinstance(native, _core.Model):
        raise ValueError(f"{os.fspath(path)} holds one layer, not a model")
    model = ESNModel.__new__(ESNModel)
    model._open(native.on(device_name(device)), states)
    return model
