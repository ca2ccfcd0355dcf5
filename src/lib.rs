//! Next-generation reservoir computing: time delays, their monomials, a ridge readout and an
//! autoregressive forecast.
//!
//! Wire layers into a [`Graph`], [`fit`](Model::fit) the [`Model`], and [`forecast`](Model::forecast)
//! or open a [`Stream`]. A model never changes and is `Send + Sync`. Parallel work runs on the current
//! rayon pool, and gives the same bits on any number of threads.
//!
//! ```
//! use ndarray::s;
//! use ngrc::{Graph, NgReservoir, Readout, Training, systems::Lorenz};
//!
//! let x = Lorenz::default().sample(3100, 1000)? / 25.0;
//!
//! let features = NgReservoir::builder(3).k(2).p(2).build()?;
//! let readout = Readout::new(features.feature_dim(), 3).name("next");
//! let mut graph = Graph::new();
//! let input = graph.input(3)?;
//! let features = graph.add(features, &[input])?;
//! let next = graph.add(readout, &[features])?;
//!
//! let training = Training::new(x.slice(s![..1, ..]), x.slice(s![1..2999, ..])).target("next", x.slice(s![2..3000, ..]));
//! let model = graph.build(&[next])?.fit(&training)?;
//!
//! let forecast = model.forecast(x.slice(s![..3000, ..]), 100)?;
//! assert!((forecast - x.slice(s![3000.., ..])).iter().all(|error| error.abs() < 0.1));
//! # Ok::<(), ngrc::Error>(())
//! ```

// Each module uses only those above it.
mod error;

mod device;
mod memory;
mod tensor;
mod work;

mod monomials;

mod kernels;
mod series;

mod extent;
mod features;
mod ridge;

pub mod metrics;

mod graph;

mod gpu;

mod engine;

mod estimator;

mod store;
pub mod systems;

#[doc(hidden)]
pub mod doctest;
#[cfg(feature = "python")]
mod python;

pub use device::Device;
pub use engine::{Rollout, State, Stream, Training};
pub use error::{Error, Result};
pub use estimator::{Backtest, Candidate, Data, Forecaster, Jacobian, Live, Ngrc, Outlook, Warp};
pub use features::{NgBuilder, NgReservoir};
pub use gpu::{Adapter, devices};
pub use graph::{EchoBuilder, EchoReservoir, Graph, Layer, Model, OnDivergence, Readout, Standardize, Symbol};
pub use kernels::instruction_set;
pub use ndarray;
pub use ridge::{Method, Report, Solver};
pub use series::{Batch, Value};
pub use work::{Progress, Watcher, watch};

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
