//! The data generators, chosen by name.

use numpy::{IntoPyArray, PyArray2};
use pyo3::prelude::*;

use super::runtime::detached;
use crate::error::{Error, Result};
use crate::systems::{DoubleScroll, Henon, KuramotoSivashinsky, Lorenz, Lorenz96, MackeyGlass, Narma, Rossler};

fn parsed<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::Invalid(error.to_string()))
}

/// `settings` holds the fields of the system's struct, as JSON.
#[pyfunction]
pub fn sample<'py>(
    py: Python<'py>,
    system: &str,
    settings: &str,
    rows: usize,
    discard: usize,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let series = detached(py, || match system {
        "double_scroll" => parsed::<DoubleScroll>(settings)?.sample(rows, discard),
        "henon" => parsed::<Henon>(settings)?.sample(rows, discard),
        "kuramoto_sivashinsky" => parsed::<KuramotoSivashinsky>(settings)?.sample(rows, discard),
        "lorenz" => parsed::<Lorenz>(settings)?.sample(rows, discard),
        "lorenz96" => parsed::<Lorenz96>(settings)?.sample(rows, discard),
        "mackey_glass" => parsed::<MackeyGlass>(settings)?.sample(rows, discard),
        "narma" => parsed::<Narma>(settings)?.sample(rows, discard),
        "rossler" => parsed::<Rossler>(settings)?.sample(rows, discard),
        _ => Err(Error::Invalid(format!("no system is named {system:?}"))),
    })?;
    Ok(series.into_pyarray(py))
}
