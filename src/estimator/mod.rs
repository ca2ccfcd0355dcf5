//! The estimator: a graph that it builds, fits and guards by itself.

mod data;
mod local;

mod filter;
mod frame;
mod law;

mod roll;
mod score;
mod stencil;
mod trace;
mod tracker;
mod validation;

mod identify;
mod intervals;
mod knowledge;
mod refit;
mod sample;
mod search;
mod tether;
mod trial;

mod analysis;
mod assess;
mod choose;
mod coefficients;
pub(crate) mod distributed;
mod fit;
mod forecaster;
mod live;
mod outlook;
pub(crate) mod pass;
mod settings;
mod shards;
mod summary;

pub use analysis::Jacobian;
pub use assess::Backtest;
pub use data::Data;
pub use forecaster::{Candidate, Forecaster};
pub use frame::Warp;
pub use live::Live;
pub use outlook::Outlook;
pub use settings::Ngrc;
