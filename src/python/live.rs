//! A stream. A step keeps the GIL, since releasing it would cost as much as the step.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyFloat;

use super::arrays::Input;
use super::on_divergence;
use super::runtime::detached;
use crate::estimator::Live;

#[pyclass(name = "Live", module = "ngrc._core")]
pub struct PyLive {
    live: Live,
    /// The step's three arguments.
    rows: [Vec<f64>; 3],
}

impl PyLive {
    pub fn new(live: Live) -> Self {
        Self { live, rows: Default::default() }
    }
}

/// Copies nothing, a float or a plain float64 vector. Anything else is for the package to convert.
fn read(object: &Bound<PyAny>, row: &mut Vec<f64>) -> bool {
    row.clear();
    if let Ok(array) = object.cast_exact::<PyArray1<f64>>() {
        row.extend((0..array.len()).filter(|_| array.is_aligned()).filter_map(|index| array.get_owned(index)));
        return array.is_aligned();
    }
    row.extend(object.cast::<PyFloat>().map(|value| value.value()));
    object.is_none() || !row.is_empty()
}

#[pymethods]
impl PyLive {
    /// None if an argument needs converting first.
    fn step<'py>(
        &mut self,
        x: &Bound<'py, PyAny>,
        drivers: &Bound<'py, PyAny>,
        next_drivers: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyArray1<f64>>>> {
        if ![x, drivers, next_drivers].into_iter().zip(&mut self.rows).all(|(object, row)| read(object, row)) {
            return Ok(None);
        }
        Ok(Some(PyArray1::from_slice(x.py(), self.live.step_driven(&self.rows[0], &self.rows[1], &self.rows[2])?)))
    }

    fn forecast<'py>(
        this: &Bound<'py, Self>,
        horizon: usize,
        drivers: Option<Input>,
        raises: bool,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        // A copy, so that another thread may step meanwhile.
        let (live, drivers) = (this.try_borrow()?.live.clone(), drivers.as_ref().map(Input::batch));
        Ok(detached(this.py(), || live.forecast(horizon, drivers, on_divergence(raises)))?.into_pyarray(this.py()))
    }
}
