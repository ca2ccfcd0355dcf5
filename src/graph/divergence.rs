//! When a forecast has diverged, and what is done then.

use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::extent::Extent;

/// A forecast has diverged once it is this many times the data's size from the data's mean.
const ESCAPE: f64 = 1e6;

/// How far each fed-back channel may stray.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reach {
    pub centre: Vec<f64>,
    pub radius: Vec<f64>,
}

impl Reach {
    /// A channel's size is the larger of its range and its mean, and at least `floor`.
    pub fn around(extent: &Extent, floor: f64) -> Self {
        let sizes: Vec<f64> =
            (0..extent.mean.len()).map(|c| (extent.max[c] - extent.min[c]).max(extent.mean[c].abs())).collect();
        // A channel that was always zero has no size of its own, and only rounding can move it.
        let dead = sizes.iter().copied().filter(|&size| size > 0.0).reduce(f64::max).unwrap_or(1.0);
        let radius = sizes.iter().map(|&size| ESCAPE * if size > 0.0 { size } else { dead }.max(floor));
        Self { centre: extent.mean.clone(), radius: radius.collect() }
    }

    pub fn check(&self, channels: usize) -> Result<()> {
        require!(
            self.centre.len() == channels && self.radius.len() == channels,
            "the divergence bounds do not match the first input"
        );
        Ok(())
    }
}

/// What a forecast does when a series diverges.
///
/// See [`Rollout`](crate::Rollout) for an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDivergence {
    /// Fail with [`Error::Diverged`](crate::Error::Diverged).
    #[default]
    Raise,
    /// Fill that series with NaN from there on, and leave the others alone.
    Nan,
}

/// False for NaN.
#[inline(always)]
pub(crate) fn is_within(value: f64, centre: f64, radius: f64) -> bool {
    (value - centre).abs() <= radius
}
