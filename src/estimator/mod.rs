//! The estimator: a graph that it builds, fits and guards by itself.

mod data;
mod filter;
mod frame;
mod law;

mod local;
mod roll;
mod score;
mod tracker;
mod validation;

mod identify;
mod intervals;
mod knowledge;
mod search;
mod tether;
mod trial;

mod analysis;
mod assess;
pub(crate) mod distributed;
mod fit;
mod forecaster;
mod live;
mod outlook;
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

pub(crate) fn knob(name: &str, default: f64) -> f64 {
    static KNOBS: std::sync::OnceLock<Vec<(String, f64)>> = std::sync::OnceLock::new();
    let knobs = KNOBS.get_or_init(|| {
        std::env::vars().filter_map(|(k, v)| Some((k.strip_prefix("K_")?.to_string(), v.parse().ok()?))).collect()
    });
    knobs.iter().find(|(k, _)| k == name).map_or(default, |(_, v)| *v)
}
