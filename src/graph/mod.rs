//! Models as graphs of layers, and the programs that they compile to.
//!
//! A [`program`](program::Program) is operations on rows of lanes. To train, and to run a long series,
//! the lanes are times. To forecast, they are series.

mod divergence;
mod echo;
mod readout;
mod standardize;

mod layer;
mod program;

mod compile;
mod model;
mod samples;

pub(crate) use compile::{Column, Compiler, Lanes};
pub use divergence::OnDivergence;
pub(crate) use divergence::{Reach, is_within};
pub use echo::{EchoBuilder, EchoReservoir};
pub use layer::Layer;
pub(crate) use layer::Node;
#[cfg(feature = "python")]
pub(crate) use model::Wiring;
pub use model::{Graph, Model, Symbol};
#[cfg(feature = "gpu")]
pub(crate) use program::{Function, Load, Op, Ring, Terms};
pub(crate) use program::{Machine, Program};
pub use readout::Readout;
pub(crate) use readout::Weights;
pub(crate) use samples::{Sampler, Track};
pub(crate) use standardize::Spread;
pub use standardize::Standardize;
