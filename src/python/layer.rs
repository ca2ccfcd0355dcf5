//! One immutable layer. The package's layer objects are handles to these.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, ToPyArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::arrays::{Input, StateArray, buffer};
use super::parsed;
use super::runtime::detached;
use crate::features::{NgBuilder, NgReservoir};
use crate::graph::{EchoBuilder, Layer, Readout};
use crate::store::Contents;
use crate::tensor::{Tensors, with_table};

#[pyclass(frozen, name = "Layer", module = "ngrc._core")]
pub struct PyLayer(pub Layer);

fn checked(layer: impl Into<Layer>) -> PyResult<PyLayer> {
    let layer = layer.into();
    layer.check()?;
    Ok(PyLayer(layer))
}

impl PyLayer {
    fn lacks<T>(&self, what: &str) -> PyResult<T> {
        Err(PyTypeError::new_err(format!("{} has no {what}", self.0.kind())))
    }

    fn features(&self) -> PyResult<&NgReservoir> {
        if let Layer::Ng(layer) = &self.0 { Ok(layer) } else { self.lacks("features") }
    }

    fn readout(&self) -> PyResult<&Readout> {
        if let Layer::Readout(layer) = &self.0 { Ok(layer) } else { self.lacks("weights") }
    }
}

type Matrix<'py> = Bound<'py, PyArray2<f64>>;
type Vector<'py> = Bound<'py, PyArray1<f64>>;

#[pymethods]
impl PyLayer {
    /// From a kind and its settings, spelled as in the model file.
    #[new]
    fn new(py: Python<'_>, kind: &str, settings: &str) -> PyResult<Self> {
        match kind {
            "ng" => checked(parsed::<NgBuilder>(settings)?.build()?),
            "echo" => checked(detached(py, || parsed::<EchoBuilder>(settings)?.build())?),
            _ => checked(parsed::<Layer>(&format!("{{\"{kind}\":{settings}}}"))?),
        }
    }

    /// The layer as the model file spells it, without its arrays.
    fn describe(&self) -> PyResult<String> {
        Ok(with_table(Tensors::new(), || serde_json::to_string(&self.0)).0.map_err(std::io::Error::from)?)
    }

    fn width(&self, inputs: Vec<usize>) -> PyResult<usize> {
        Ok(self.0.width(&inputs)?)
    }

    #[getter]
    fn takes(&self) -> Option<Vec<usize>> {
        self.0.takes()
    }

    #[getter]
    fn state_shape(&self) -> (usize, usize) {
        self.0.state_shape()
    }

    fn feature_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let layer = self.features()?;
        detached(py, || layer.feature_names())
    }

    fn backward<'py>(
        &self,
        py: Python<'py>,
        series: Input<'py>,
        upstream: Input<'py>,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let (layer, series, upstream) = (self.features()?, series.batch(), upstream.batch());
        Ok(detached(py, || layer.backward(series, upstream))?.into_pyarray(py))
    }

    fn weights<'py>(&self, py: Python<'py>) -> PyResult<(Matrix<'py>, Vector<'py>)> {
        let fit = self.readout()?.weights()?;
        Ok((fit.weight.to_pyarray(py), fit.bias.to_pyarray(py)))
    }

    fn with_weights(&self, weight: PyReadonlyArray2<f64>, bias: PyReadonlyArray1<f64>) -> PyResult<Self> {
        checked(self.readout()?.clone().with_weights(weight.as_array().to_owned(), bias.as_array().to_owned()))
    }

    fn echo_weights<'py>(&self, py: Python<'py>) -> PyResult<(Matrix<'py>, Matrix<'py>, Vector<'py>)> {
        let Layer::Echo(layer) = &self.0 else { return self.lacks("recurrent weights") };
        Ok((
            layer.recurrent_weights()?.into_pyarray(py),
            layer.input_weights().to_pyarray(py),
            layer.bias().to_pyarray(py),
        ))
    }

    fn to_bytes(&self, state: StateArray) -> PyResult<Vec<u8>> {
        Ok(Contents::Layer { layer: Box::new(self.0.clone()), state: buffer(&state) }.to_bytes()?)
    }
}
