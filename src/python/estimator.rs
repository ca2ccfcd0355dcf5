//! The estimator's fits, and one immutable fitted model.

use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::arrays::{Input, Outputs, filled};
use super::live::PyLive;
use super::runtime::{about_file, detached};
use super::{on_divergence, parsed};
use crate::estimator::{Data, Forecaster, Ngrc, Outlook};
use crate::series::Batch;

/// The series, the drivers, `y` and the weights.
pub type Inputs<'py> = (Input<'py>, Option<Input<'py>>, Option<Input<'py>>, Option<Input<'py>>);

pub fn data<'a>((series, drivers, y, weights): &'a Inputs) -> Data<'a> {
    let [drivers, y, weights] = [drivers, y, weights].map(|part| part.as_ref().map(Input::batch));
    Data { series: series.batch(), drivers, y, weights }
}

#[pyfunction]
pub fn fit(py: Python<'_>, settings: &str, data: Inputs, forgetting: f64) -> PyResult<PyForecaster> {
    let data = self::data(&data);
    detached(py, || parsed::<Ngrc>(settings)?.partial_fit(data, forgetting)).map(PyForecaster)
}

/// A model or an exception for each series.
#[pyfunction]
pub fn fit_each<'py>(py: Python<'py>, settings: &str, data: Inputs) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let all = self::data(&data);
    let each = |index| {
        let [drivers, y, weights] = [&all.drivers, &all.y, &all.weights]
            .map(|part| Some(Batch(part.as_ref()?.0.get(index).copied().into_iter().collect())));
        Data { series: Batch(vec![all.series.0[index]]), drivers, y, weights }
    };
    let results =
        detached(py, || parsed::<Ngrc>(settings)?.fit_each(&(0..all.series.len()).map(each).collect::<Vec<_>>()))?;
    let wrapped = |result: crate::Result<Forecaster>| match result {
        Ok(model) => PyForecaster(model).into_bound_py_any(py),
        Err(error) => PyErr::from(error).into_bound_py_any(py),
    };
    results.into_iter().map(wrapped).collect()
}

#[pyclass(frozen, name = "Forecaster", module = "ngrc._core")]
pub struct PyForecaster(pub Forecaster);

type Matrix<'py> = Bound<'py, PyArray2<f64>>;
type Cube<'py> = Bound<'py, PyArray3<f64>>;
type Backtest<'py> = (Vec<(usize, usize)>, Cube<'py>, Cube<'py>, Matrix<'py>, Matrix<'py>);

#[pymethods]
impl PyForecaster {
    /// Its settings, choices and labels, as JSON.
    fn describe(&self) -> String {
        let (model, frame) = (&self.0, self.0.law().frame());
        serde_json::json!({
            "settings": model.fitted.settings, "labels": model.labels, "candidates": model.candidates(),
            "k": model.k(), "s": model.s(), "p": model.p(), "alpha": model.alpha(),
            "channels": frame.channels, "drivers": frame.drivers, "infers": frame.infers,
        })
        .to_string()
    }

    fn on(&self, py: Python<'_>, device: &str) -> PyResult<Self> {
        detached(py, || self.0.on(device.parse()?)).map(Self)
    }

    #[getter]
    fn device(&self) -> String {
        self.0.fitted.settings.device.to_string()
    }

    fn labelled(&self, labels: &str) -> PyResult<Self> {
        Ok(Self(Forecaster { labels: parsed(labels)?, ..self.0.clone() }))
    }

    fn partial_fit(&self, py: Python<'_>, settings: &str, data: Inputs, forgetting: f64) -> PyResult<Self> {
        let (asked, fitted) = (parsed::<Ngrc>(settings)?.checked()?, &self.0.fitted.settings);
        if serde_json::json!(asked) != serde_json::json!(fitted) {
            let message = "the settings have changed since the fit; call fit to use them, or set them back";
            return Err(crate::Error::Invalid(message.into()).into());
        }
        let data = self::data(&data);
        detached(py, || self.0.partial_fit(data, forgetting)).map(Self)
    }

    /// The forecast, or with a `coverage` its lower and upper bounds.
    fn forecast<'py>(
        &self,
        py: Python<'py>,
        horizon: usize,
        history: Option<Inputs>,
        drivers: Option<Input>,
        raises: bool,
        coverage: Option<f64>,
    ) -> PyResult<Outputs<'py>> {
        let (law, on_divergence) = (self.0.law(), on_divergence(raises));
        let outlook = Outlook {
            model: &self.0,
            history: history.as_ref().map(data),
            drivers: drivers.as_ref().map(Input::batch),
            on_divergence,
        };
        if let Some(coverage) = coverage {
            return Ok(detached(py, || outlook.interval(horizon, coverage))?
                .map(|bound| bound.into_pyarray(py))
                .into());
        }
        let launch = detached(py, || outlook.launch(horizon))?;
        let fill = |out: &mut [&mut [f64]]| {
            detached(py, || {
                law.roll(&launch, horizon, out[0]).and_then(|()| law.deliver(out[0], horizon, on_divergence))
            })
        };
        Ok(filled(py, &[law.frame().channels], launch.windows.dim().0, horizon, fill)?.0)
    }

    fn predict<'py>(&self, py: Python<'py>, data: Inputs) -> PyResult<Cube<'py>> {
        let data = self::data(&data);
        Ok(detached(py, || self.0.predict(data))?.into_pyarray(py))
    }

    fn backtest<'py>(&self, py: Python<'py>, data: Inputs, horizon: usize) -> PyResult<Backtest<'py>> {
        let data = self::data(&data);
        let found = detached(py, || self.0.backtest(data, horizon))?;
        Ok((
            found.origins,
            found.forecasts.into_pyarray(py),
            found.truth.into_pyarray(py),
            found.rmse.into_pyarray(py),
            found.last_value_rmse.into_pyarray(py),
        ))
    }

    fn score(&self, py: Python<'_>, data: Inputs) -> PyResult<f64> {
        let data = self::data(&data);
        detached(py, || self.0.score(data))
    }

    fn coefficients<'py>(&self, py: Python<'py>) -> PyResult<(Matrix<'py>, Bound<'py, PyArray1<f64>>)> {
        let (weights, intercepts) = detached(py, || self.0.coefficients())?;
        Ok((weights.into_pyarray(py), intercepts.into_pyarray(py)))
    }

    fn feature_names(&self, py: Python<'_>, columns: Vec<String>) -> PyResult<Vec<String>> {
        detached(py, || self.0.feature_names(&columns))
    }

    fn summary(&self) -> String {
        self.0.to_string()
    }

    /// With no history, it goes on from the training series.
    fn stream(&self, py: Python<'_>, history: Option<Inputs>) -> PyResult<PyLive> {
        let history = history.as_ref().map_or_else(|| Data { y: None, ..self.0.fitted.recent.data() }, data);
        detached(py, || self.0.stream(history)).map(PyLive::new)
    }

    fn to_bytes(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        detached(py, || self.0.to_bytes())
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(&path)).map_err(|error| about_file(error, &path))
    }
}
