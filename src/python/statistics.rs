//! Scores, and scaling data.

use pyo3::prelude::*;

use super::arrays::{Input, Outputs, filled};
use super::runtime::detached;
use crate::extent::{self, Extent};
use crate::series::Runs;
use crate::{memory, metrics};

#[pyfunction]
pub fn score(py: Python<'_>, name: &str, forecast: Input, truth: Input, threshold: f64) -> PyResult<f64> {
    let (forecast, truth) = (forecast.batch(), truth.batch());
    detached(py, || match name {
        "rmse" => metrics::rmse(forecast, truth),
        "nrmse" => metrics::nrmse(forecast, truth),
        "r2" => metrics::r2(forecast, truth),
        _ => metrics::valid_prediction_time(forecast, truth, threshold).map(|steps| steps as f64),
    })
}

fn afford_copy(rows: f64, channels: usize) -> crate::Result<()> {
    memory::afford(rows * channels as f64, || format!("a scaled copy of {rows} rows"))
}

/// The minimum, maximum, mean and population deviation of each channel of data that is not empty, and is to be scaled.
#[pyfunction]
pub fn statistics(py: Python<'_>, data: Input, name: &str) -> PyResult<[Vec<f64>; 4]> {
    let batch = data.batch();
    detached(py, || {
        batch.check_shape(&name, batch.len(), batch.0[0].channels())?;
        let runs = Runs::whole(&batch);
        afford_copy(runs.rows() as f64, batch.0[0].channels())?;
        let extent = Extent::of(&batch, &runs, &name)?;
        extent.deviation(&batch, &runs).map(|deviation| [extent.min, extent.max, extent.mean, deviation])
    })
}

#[pyfunction]
pub fn rescale<'py>(py: Python<'py>, data: Input, terms: [Vec<f64>; 4]) -> PyResult<Outputs<'py>> {
    let (batch, channels) = (data.batch(), terms[0].len());
    let rows = batch.common_rows(&"data")?;
    afford_copy(batch.len() as f64 * rows as f64, channels)?;
    Ok(filled(py, &[channels], batch.len(), rows, |outputs| {
        detached(py, || extent::rescale(&batch, &terms, outputs[0]))
    })?
    .0)
}
