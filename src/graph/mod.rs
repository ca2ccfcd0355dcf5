//! Models as graphs of layers: wiring, training, running and forecasting.
//!
//! A graph compiles to a [`program`](program::Program) of operations on rows of lanes. To train, and
//! to run a long series, the lanes are times. To forecast, they are series.

mod compile;
mod echo;
mod layer;
mod model;
mod program;
mod readout;
mod regression;
mod rollout;
mod run;
mod samples;
mod standardize;
mod stream;
mod train;
mod walk;

pub use echo::{EchoBuilder, EchoReservoir};
pub use layer::Layer;
pub use model::{Graph, Model, Symbol};
#[cfg(feature = "python")]
pub(crate) use model::{Node, Wiring};
pub use readout::Readout;
pub(crate) use regression::{Corpus, Regression};
pub use rollout::{OnDivergence, Rollout};
pub use run::State;
pub(crate) use samples::Track;
pub(crate) use standardize::Spread;
pub use standardize::Standardize;
pub use stream::Stream;
pub use train::Training;
#[cfg(feature = "gpu")]
pub(crate) use {
    compile::Lanes,
    program::{Function, Load, Op, Program, Ring, Terms},
    rollout::is_within,
};
pub(crate) use {rollout::Reach, samples::Sampler};
