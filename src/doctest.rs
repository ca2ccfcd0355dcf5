//! The set-up that examples in the docs and tests share. It is not part of the API.

use ndarray::{Array2, s};

use crate::{Graph, Model, NgReservoir, Readout, Result, Training, systems::Lorenz};

/// Lorenz data, scaled to about `[-1, 1]`.
pub fn lorenz() -> Result<Array2<f64>> {
    Ok((Lorenz::default().sample(1000, 1000)? - ndarray::aview1(&[0.0, 0.0, 24.0])) / 24.0)
}

/// A model of 28 features, with a readout named `next`, fitted to [`lorenz`].
pub fn fitted() -> Result<Model> {
    let (mut graph, x) = (Graph::new(), lorenz()?);
    let input = graph.input(3)?;
    let features = graph.add(NgReservoir::builder(3).build()?, &[input])?;
    let next = graph.add(Readout::new(28, 3).name("next"), &[features])?;
    graph
        .build(&[next])?
        .fit(&Training::new(x.slice(s![..1, ..]), x.slice(s![1..999, ..])).target("next", x.slice(s![2.., ..])))
}

/// The same shape as an estimator, fitted to [`lorenz`].
pub fn forecaster() -> Result<crate::Forecaster> {
    crate::Ngrc::new().k([2]).s([1]).p([2]).alpha([1e-6]).fit(&lorenz()?)
}
