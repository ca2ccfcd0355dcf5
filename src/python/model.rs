//! One immutable model. Its calls take a state and give the next, which the package installs.

use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray2};
use pyo3::prelude::*;

use super::arrays::{self, Input, Outputs, StateArray, batches, filled};
use super::layer::PyLayer;
use super::runtime::{about_file, detached};
use crate::engine::{Rollout, Training, check_finite};
use crate::graph::{Model, Node, Wiring};
use crate::store::Contents;

#[pyclass(frozen, name = "Model", module = "ngrc._core")]
pub struct PyModel(pub Model);

type NextState<'py> = Bound<'py, PyArray2<f64>>;

impl PyModel {
    fn contents(&self, states: &[StateArray]) -> Contents {
        Contents::Graph { model: self.0.clone(), states: states.iter().map(arrays::buffer).collect() }
    }
}

#[pymethods]
impl PyModel {
    #[new]
    fn new(layers: Vec<PyRef<PyLayer>>, sources: Vec<Vec<usize>>, outputs: Vec<usize>) -> PyResult<Self> {
        let nodes = layers
            .iter()
            .zip(sources)
            .map(|(layer, from)| Node { layer: layer.0.clone(), from, width: 0, memory: 0 })
            .collect();
        Ok(Self(Wiring { nodes, outputs, reach: None }.try_into()?))
    }

    fn on(&self, py: Python<'_>, device: &str) -> PyResult<Self> {
        detached(py, || self.0.on(device.parse()?).map(Self))
    }

    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    /// Each node's sources, and the outputs.
    fn wiring(&self) -> (Vec<Vec<usize>>, Vec<usize>) {
        (self.0.nodes().iter().map(|node| node.from.clone()).collect(), self.0.outputs().to_vec())
    }

    fn layer(&self, node: usize) -> Option<PyLayer> {
        self.0.layers().nth(node).cloned().map(PyLayer)
    }

    #[getter]
    fn warmup_length(&self) -> usize {
        self.0.warmup_length()
    }

    fn summary(&self) -> String {
        self.0.to_string()
    }

    /// With `outputs` false, it only advances the state.
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Input<'py>>,
        name: &str,
        state: StateArray,
        outputs: bool,
    ) -> PyResult<(Outputs<'py>, NextState<'py>)> {
        let (model, inputs) = (&self.0, batches(&inputs));
        let (batch, rows) = model.check_rows(&inputs, name)?;
        let used = if outputs { usize::MAX } else { model.memory() };
        let mut state =
            arrays::state(&state).map_or_else(|| model.state(batch), |state| model.check_state(&state, batch))?;
        let mut run = |outputs: &mut [&mut [f64]]| {
            detached(py, || {
                check_finite(&inputs, name, used).and_then(|()| model.run_into(&inputs, &mut state, outputs))
            })
        };
        let outputs = if outputs {
            model.afford(batch, rows).map(|()| filled(py, model.output_widths(), batch, rows, run))??.0
        } else {
            run(&mut []).map(|()| Vec::new())?
        };
        Ok((outputs, state.0.into_pyarray(py)))
    }

    fn forecast<'py>(
        &self,
        py: Python<'py>,
        past: Vec<Input<'py>>,
        future: Vec<Input<'py>>,
        horizon: usize,
        state: StateArray,
        raises: bool,
    ) -> PyResult<(Outputs<'py>, NextState<'py>)> {
        let (model, mut state) = (&self.0, arrays::state(&state));
        let on_divergence = super::on_divergence(raises);
        let names = ["warmup_inputs", "forecast_inputs"];
        let rollout = Rollout {
            model,
            past: batches(&past),
            future: batches(&future),
            state: state.as_mut(),
            on_divergence,
            names,
        };
        let batch = detached(py, || rollout.check(horizon))?;
        let (outputs, next) = filled(py, model.output_widths(), batch, horizon, |outputs| {
            detached(py, || rollout.run_into(horizon, outputs))
        })?;
        Ok((outputs, next.0.into_pyarray(py)))
    }

    /// The fitted model, and its state after the training rows where the series have one length.
    fn fit<'py>(
        &self,
        py: Python<'py>,
        warmup: Vec<Input<'py>>,
        train: Vec<Input<'py>>,
        targets: Vec<(Option<String>, Input<'py>)>,
    ) -> PyResult<(Self, Option<NextState<'py>>)> {
        let targets = targets.iter().map(|(name, target)| (name.clone(), target.batch())).collect();
        let training = Training { warmup: batches(&warmup), inputs: batches(&train), targets };
        let (model, state) = detached(py, || {
            let (model, parts) = (self.0.fit(&training)?, [&training.warmup, &training.inputs]);
            if parts.iter().any(|part| part[0].common_rows(&"").is_err()) {
                return Ok((model, None));
            }
            let (mut state, warmup_matters) =
                (model.state(parts[0][0].len())?, parts[1][0].0[0].rows() < model.memory());
            parts[usize::from(!warmup_matters)..]
                .iter()
                .try_for_each(|part| model.run_into(part, &mut state, &mut []))?;
            Ok((model, Some(state)))
        })?;
        Ok((Self(model), state.map(|state| state.0.into_pyarray(py))))
    }

    fn to_bytes(&self, states: Vec<StateArray>) -> PyResult<Vec<u8>> {
        Ok(self.contents(&states).to_bytes()?)
    }

    fn save(&self, py: Python<'_>, path: PathBuf, states: Vec<StateArray>) -> PyResult<()> {
        let contents = self.contents(&states);
        py.detach(|| contents.save(&path)).map_err(|error| about_file(error, &path))
    }
}
