"""Next-generation reservoir computing: delays, monomials, a ridge readout and a forecast."""

from ngrc import datasets, layers, metrics, utils
from ngrc._core import VERSION as __version__
from ngrc._layer import Symbol, reservoir_input
from ngrc._runtime import devices, get_num_threads, instruction_set, set_num_threads
from ngrc._store import load
from ngrc.datasets import double_scroll, henon, kuramoto_sivashinsky, lorenz, lorenz96, mackey_glass, narma, rossler
from ngrc.errors import DeviceError, DivergenceError, NotFittedError
from ngrc.estimator import NGRC, fit_each
from ngrc.layers import (
    Add,
    CGReadoutLayer,
    Clamp,
    Concatenate,
    Cos,
    ESNLayer,
    NGReservoir,
    NGReservoirLayer,
    Power,
    Select,
    Sin,
    Standardize,
    Subtract,
)
from ngrc.metrics import nrmse, r2, rmse, valid_prediction_time
from ngrc.model import ESNModel, ESNTrainer
from ngrc.utils import denormalize_data, normalize_data, prepare_esn_data

__all__ = [
    "NGRC",
    "Add",
    "CGReadoutLayer",
    "Clamp",
    "Concatenate",
    "Cos",
    "DeviceError",
    "DivergenceError",
    "ESNLayer",
    "ESNModel",
    "ESNTrainer",
    "NGReservoir",
    "NGReservoirLayer",
    "NotFittedError",
    "Power",
    "Select",
    "Sin",
    "Standardize",
    "Subtract",
    "Symbol",
    "__version__",
    "datasets",
    "denormalize_data",
    "devices",
    "double_scroll",
    "fit_each",
    "get_num_threads",
    "henon",
    "instruction_set",
    "kuramoto_sivashinsky",
    "layers",
    "load",
    "lorenz",
    "lorenz96",
    "mackey_glass",
    "metrics",
    "narma",
    "normalize_data",
    "nrmse",
    "prepare_esn_data",
    "r2",
    "reservoir_input",
    "rmse",
    "rossler",
    "set_num_threads",
    "utils",
    "valid_prediction_time",
]
