//! What a fitted estimator says about its system.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3};
use pyo3::prelude::*;

use super::arrays::Input;
use super::estimator::PyForecaster;
use super::runtime::detached;
use crate::estimator::Data;

#[pyfunction]
pub fn jacobian<'py>(
    py: Python<'py>,
    model: &PyForecaster,
    history: Input,
    history_drivers: Option<Input>,
    drivers: Option<Input>,
    by_drivers: bool,
) -> PyResult<Bound<'py, PyArray3<f64>>> {
    let history = Data { drivers: history_drivers.as_ref().map(Input::batch), ..Data::new(history.batch()) };
    let drivers = drivers.as_ref().map(Input::batch);
    let found = detached(py, || model.0.jacobian(history, drivers))?;
    Ok(if by_drivers { found.drivers } else { found.taps }.into_pyarray(py))
}

#[pyfunction]
pub fn lyapunov_spectrum<'py>(
    py: Python<'py>,
    model: &PyForecaster,
    dt: f64,
    drivers: Vec<f64>,
    steps: usize,
    count: Option<usize>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    Ok(detached(py, || model.0.lyapunov_spectrum(dt, &drivers, steps, count))?.into_pyarray(py))
}

#[pyfunction]
pub fn fixed_points<'py>(
    py: Python<'py>,
    model: &PyForecaster,
    drivers: Vec<f64>,
    within: f64,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    Ok(detached(py, || model.0.fixed_points(&drivers, within))?.into_pyarray(py))
}

#[pyfunction]
pub fn equations(
    py: Python<'_>,
    model: &PyForecaster,
    names: Vec<String>,
    drivers: Vec<f64>,
    tolerance: f64,
) -> PyResult<String> {
    detached(py, || model.0.equations(&names, &drivers, tolerance))
}
