//! The private native module under the Python package. It only converts, and calls the crate.

mod analysis;
mod arrays;
mod distributed;
mod estimator;
mod layer;
mod live;
mod model;
mod runtime;
mod statistics;
mod systems;

use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::graph::OnDivergence;
use crate::store::Contents;
use runtime::detached;

fn parsed<T: serde::de::DeserializeOwned>(json: &str) -> crate::Result<T> {
    serde_json::from_str(json).map_err(|error| crate::Error::Invalid(error.to_string()))
}

fn on_divergence(raises: bool) -> OnDivergence {
    if raises { OnDivergence::Raise } else { OnDivergence::Nan }
}

#[pyfunction]
fn instruction_set() -> &'static str {
    crate::instruction_set()
}

/// What a file holds, and the state of each of its layers.
fn opened(py: Python<'_>, contents: Contents) -> PyResult<Bound<'_, PyAny>> {
    use pyo3::IntoPyObjectExt;
    let array = |state: Option<crate::store::Buffer>| state.map(|state| state.0.into_owned().into_pyarray(py));
    match contents {
        Contents::Graph { model, states } => {
            (model::PyModel(model), states.into_iter().map(array).collect::<Vec<_>>()).into_bound_py_any(py)
        }
        Contents::Layer { layer, state } => (layer::PyLayer(*layer), vec![array(state)]).into_bound_py_any(py),
        Contents::Estimator(model) => (estimator::PyForecaster(model), [(); 0]).into_bound_py_any(py),
    }
}

#[pyfunction]
fn load(py: Python<'_>, path: std::path::PathBuf) -> PyResult<Bound<'_, PyAny>> {
    opened(py, py.detach(|| Contents::load(&path)).map_err(|error| runtime::about_file(error, &path))?)
}

#[pyfunction]
fn from_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    opened(py, detached(py, || Contents::from_bytes(bytes))?)
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::analysis::{equations, fixed_points, jacobian, lyapunov_spectrum};

    #[pymodule_export]
    use super::{
        estimator::PyForecaster, estimator::fit, estimator::fit_each, from_bytes, instruction_set, layer::PyLayer,
        live::PyLive, load, model::PyModel, runtime::devices, runtime::get_num_threads, runtime::set_num_threads,
        systems::sample,
    };

    #[pymodule_export]
    use super::distributed::{fit_on, merge, run_pass};

    #[pymodule_export]
    use super::statistics::{rescale, score, statistics};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
