//! Systems in discrete time.

use ndarray::Array2;
use serde::Deserialize;

use super::{Pace, finite, orbit};
use crate::error::{Result, require};
use crate::memory;

/// The Hénon map: `(x, y)` becomes `(1 - a x² + y, b x)`.
///
/// ```
/// let data = ngrc::systems::Henon::default().sample(2, 0)?;
/// assert_eq!(data, ndarray::array![[0.0, 0.0], [1.0, 0.0]]);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Henon {
    /// The strength of the fold.
    pub a: f64,
    /// The factor by which areas shrink.
    pub b: f64,
    /// The starting point.
    pub x0: [f64; 2],
}

impl Default for Henon {
    fn default() -> Self {
        Self { a: 1.4, b: 0.3, x0: [0.0; 2] }
    }
}

impl Henon {
    /// `rows` states, after the first `discard`. See [`Henon`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { a, b, x0 } = *self;
        finite(&[("a", a), ("b", b)])?;
        orbit(x0, rows, discard, |[x, y], _| {
            (*x, *y) = (1.0 - a * *x * *x + *y, b * *x);
            Ok(())
        })
    }
}

/// The NARMA task, as rows of `[u, y]`. The input `u` is uniform noise, and with `m = order`,
/// `y[t+1] = alpha y[t] + beta y[t] (y[t] + … + y[t-m+1]) + gamma u[t] u[t-m+1] + delta`.
///
/// Even with the usual settings, a rare run of large inputs sends `y` to infinity. Those inputs are drawn
/// again, so every row obeys the equation and stays bounded. Settings that run away often are an error.
///
/// ```
/// use ngrc::systems::Narma;
///
/// assert_eq!(Narma::default().sample(500, 200)?.dim(), (500, 2));
/// assert!(Narma { order: 30, ..Default::default() }.sample(500, 200).is_err());
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Narma {
    /// The length of the memory. `y` is zero up to this row.
    pub order: usize,
    /// The weight of the last output, between -1 and 1.
    pub alpha: f64,
    /// The weight of the product of outputs.
    pub beta: f64,
    /// The weight of the product of inputs.
    pub gamma: f64,
    /// The constant term.
    pub delta: f64,
    /// The least input.
    pub input_low: f64,
    /// The greatest input.
    pub input_high: f64,
    /// The seed of the input.
    pub seed: u64,
}

impl Default for Narma {
    fn default() -> Self {
        Self { order: 10, alpha: 0.3, beta: 0.05, gamma: 1.5, delta: 0.1, input_low: 0.0, input_high: 0.5, seed: 0 }
    }
}

impl Narma {
    /// `rows` pairs, after the first `discard`. See [`Narma`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { order, alpha, beta, gamma, delta, input_low: low, input_high: high, seed } = *self;
        require!(order >= 1, "order must be at least 1, got 0");
        require!(alpha.abs() < 1.0, "alpha must be between -1 and 1, or y grows without bound; got {alpha}");
        finite(&[("beta", beta), ("gamma", gamma), ("delta", delta), ("input_low", low), ("input_high", high)])?;
        require!(low <= high, "input_low must not exceed input_high, got {low} and {high}");
        // A runaway overflows within this many rows. As many are made past the end, so that none begins unseen.
        let reach = order.saturating_mul(10).saturating_add(100);
        let total = discard.saturating_add(rows).saturating_add(reach);
        memory::afford(2.0 * total as f64, || format!("a series of order {order} with {rows} rows after {discard}"))?;

        let mut series = Vec::<[f64; 2]>::with_capacity(total);
        let (mut random, mut pace, mut runaways) = (fastrand::Rng::with_seed(seed), Pace::default(), 0);
        while series.len() < total {
            let t = series.len();
            let mut y = 0.0;
            if t > order {
                let (recent, [u, last]) = (&series[t - order..], series[t - 1]);
                let sum: f64 = recent.iter().map(|[_, y]| y).sum();
                y = alpha * last + beta * last * sum + gamma * u * recent[0][0] + delta;
            }
            if y.is_finite() {
                series.push([low + (high - low) * random.f64(), y]);
            } else {
                runaways += 1;
                // Drawing more than about a tenth of the inputs again would leave them far from uniform.
                require!(
                    runaways <= 10 + t / reach / 10,
                    "NARMA of order {order} keeps running away to infinity; lower beta={beta}, or the inputs"
                );
                series.truncate(t.saturating_sub(reach));
            }
            pace.tick(order)?;
        }
        series.truncate(discard + rows);
        series.drain(..discard);
        Ok(series.into())
    }
}
