//! Both ends of a fit on a cluster: the client, whose passes call back into Python, and the workers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use numpy::{PyArrayDyn, PyArrayMethods, ToPyArray};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::estimator::{Inputs, PyForecaster, data};
use super::parsed;
use super::runtime::detached;
use crate::error::{Error, Result};
use crate::estimator::Ngrc;
use crate::estimator::distributed::{Cluster, Excerpt};
use crate::estimator::pass::{Outcome, Pass, Piece};
use crate::ridge::Merge;
use crate::series::Run;
use crate::tensor::{Tensors, with_table};

/// A value as JSON and numpy arrays, which Python knows how to send.
type Packed<'py> = (String, BTreeMap<String, Bound<'py, PyArrayDyn<f64>>>);

fn packed<'py>(py: Python<'py>, value: &impl Serialize) -> PyResult<Packed<'py>> {
    let (json, tensors) = with_table(Tensors::new(), || serde_json::to_string(value));
    let arrays = tensors.into_iter().map(|(name, tensor)| (name, tensor.to_pyarray(py))).collect();
    Ok((json.map_err(std::io::Error::from)?, arrays))
}

fn unpacked<T: DeserializeOwned>((json, arrays): Packed) -> PyResult<T> {
    let tensors = arrays.into_iter().map(|(name, array)| (name, array.to_owned_array().into())).collect();
    Ok(with_table(tensors, || parsed(&json)).0?)
}

/// A Python object with the methods `run` and `fetch`.
struct Callbacks {
    source: Py<PyAny>,
    lengths: Vec<usize>,
    raised: OnceLock<PyErr>,
}

impl Callbacks {
    /// An exception stops the fit, and is kept to be raised as it is.
    fn call<T>(&self, job: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| job(self.source.bind(py))).map_err(|error| {
            drop(self.raised.set(error));
            Error::Interrupted
        })
    }
}

impl Cluster for Callbacks {
    fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    fn run(&self, pass: &Pass, reach: usize, pieces: Option<Range<usize>>) -> Result<Outcome> {
        let (first, end) = pieces.map(|pieces| (pieces.start, pieces.end)).unzip();
        self.call(|source| {
            unpacked(source.call_method1("run", (packed(source.py(), pass)?, reach, first, end))?.extract()?)
        })
    }

    fn fetch(&self, runs: &[Run]) -> Result<Excerpt> {
        let runs: Vec<_> = runs.iter().map(|run| (run.series, run.rows.start, run.rows.end)).collect();
        self.call(|source| {
            let inputs: Inputs = source.call_method1("fetch", (runs,))?.extract()?;
            let data = data(&inputs);
            let whole = (0..data.series.len()).map(|series| Run { series, rows: 0..data.length(series) });
            Ok(Excerpt::of(&data, data.widths(), whole))
        })
    }
}

#[pyfunction]
pub fn fit_on(py: Python<'_>, settings: &str, source: Py<PyAny>, lengths: Vec<usize>) -> PyResult<PyForecaster> {
    let cluster = Callbacks { source, lengths, raised: OnceLock::new() };
    let model = detached(py, || parsed::<Ngrc>(settings)?.fit_on(&cluster));
    cluster.raised.into_inner().map_or(model.map(PyForecaster), Err)
}

#[pyfunction]
pub fn run_pass<'py>(
    py: Python<'py>,
    job: Packed,
    data: Inputs,
    origin: (usize, usize),
    seam: bool,
) -> PyResult<Packed<'py>> {
    let (pass, piece): (Pass, _) = (unpacked(job)?, Piece { data: self::data(&data), origin, seam });
    packed(py, &detached(py, || pass.run(&piece))?)
}

#[pyfunction]
pub fn merge<'py>(py: Python<'py>, outcomes: Vec<Packed>) -> PyResult<Packed<'py>> {
    let outcomes: Vec<Outcome> = outcomes.into_iter().map(unpacked).collect::<PyResult<_>>()?;
    packed(py, &detached(py, || outcomes.into_iter().try_fold(Outcome::Nothing, Outcome::merge))?)
}
