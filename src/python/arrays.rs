//! Numpy arrays in and out. The package has already made each input aligned, three-axis and float.

use numpy::{PyArray3, PyArrayMethods, PyReadonlyArray2, PyReadonlyArray3, PyReadwriteArray3};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;

use crate::engine::State;
use crate::series::Batch;
use crate::store::Buffer;

enum Array<'py> {
    F64(PyReadonlyArray3<'py, f64>),
    F32(PyReadonlyArray3<'py, f32>),
}

/// One array, or a list of them for series of unequal length.
pub struct Input<'py>(Vec<Array<'py>>);

impl<'py> FromPyObject<'_, 'py> for Input<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let array = |object: &Bound<'py, PyAny>| {
            // A broadcast view can claim more series than there is memory to list.
            let count = object.len()?;
            crate::memory::afford(32.0 * count as f64, || format!("a batch of {count} series"))?;
            match object.cast::<PyArray3<f64>>() {
                Ok(array) => Ok(Array::F64(array.try_readonly()?)),
                Err(_) => Ok(Array::F32(object.extract()?)),
            }
        };
        match object.cast::<PyList>() {
            Ok(list) => list.iter().map(|item| array(&item)).collect::<PyResult<_>>().map(Self),
            Err(_) => Ok(Self(vec![array(&object)?])),
        }
    }
}

impl Input<'_> {
    pub fn batch(&self) -> Batch<'_> {
        let mut batches = self.0.iter().map(|array| match array {
            Array::F64(array) => Batch::from(array.as_array()),
            Array::F32(array) => Batch::from(array.as_array()),
        });
        let mut all = batches.next().unwrap_or_default();
        batches.for_each(|batch| all.0.extend(batch.0));
        all
    }
}

pub fn batches<'a>(inputs: &'a [Input]) -> Vec<Batch<'a>> {
    inputs.iter().map(Input::batch).collect()
}

pub type StateArray<'py> = Option<PyReadonlyArray2<'py, f64>>;

pub fn state(array: &StateArray) -> Option<State> {
    array.as_ref().map(|array| State(array.as_array().as_standard_layout().into_owned()))
}

pub fn buffer(array: &StateArray) -> Option<Buffer> {
    state(array).map(|state| Buffer(state.0.into()))
}

pub type Outputs<'py> = Vec<Bound<'py, PyArray3<f64>>>;

/// Lets `fill` write outputs, whose size has been checked, into arrays from numpy, whose allocator asks for huge pages.
pub fn filled<'py, T>(
    py: Python<'py>,
    widths: &[usize],
    batch: usize,
    rows: usize,
    fill: impl FnOnce(&mut [&mut [f64]]) -> PyResult<T>,
) -> PyResult<(Outputs<'py>, T)> {
    static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let empty = |&width| Ok(EMPTY.import(py, "numpy", "empty")?.call1(((batch, rows, width),))?.cast_into()?);
    let outputs: Outputs = widths.iter().map(empty).collect::<PyResult<_>>()?;
    let mut guards: Vec<PyReadwriteArray3<f64>> =
        outputs.iter().map(|output| output.try_readwrite()).collect::<Result<_, _>>()?;
    let result = fill(&mut guards.iter_mut().map(|guard| guard.as_slice_mut()).collect::<Result<Vec<_>, _>>()?)?;
    Ok((outputs, result))
}
