//! A delay equation, integrated on a grid that divides the delay.
//!
//! The solution's kinks, at multiples of the delay, then fall between steps, so the Runge-Kutta method
//! keeps its fourth order. A cubic through each step's ends and slopes gives both the delayed midpoints
//! and the rows, so `dt` has no bearing on the solution.

use ndarray::Array2;
use serde::Deserialize;

use super::{divide, finite, orbit, positive};
use crate::error::{Result, require};
use crate::memory;

/// The step, as a share of the time scale of the faster rate. The error falls as its fourth power.
const STEP: f64 = 0.02;

/// The Mackey-Glass equation: `x' = beta x(t - tau) / (1 + x(t - tau)^n) - gamma x`.
///
/// ```
/// let data = ngrc::systems::MackeyGlass { tau: 30.0, ..Default::default() }.sample(500, 1000)?;
/// assert!(data.iter().all(|x| (0.1..1.5).contains(x)));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct MackeyGlass {
    /// The delay, which need not be a multiple of `dt`.
    pub tau: f64,
    /// The rate of production.
    pub beta: f64,
    /// The rate of decay.
    pub gamma: f64,
    /// The exponent.
    pub n: f64,
    /// The time between rows.
    pub dt: f64,
    /// The value at the start and at all earlier times.
    pub x0: f64,
}

impl Default for MackeyGlass {
    fn default() -> Self {
        Self { tau: 17.0, beta: 0.2, gamma: 0.1, n: 10.0, dt: 1.0, x0: 1.2 }
    }
}

impl MackeyGlass {
    /// `rows` values, after the first `discard`. See [`MackeyGlass`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { tau, beta, gamma, n, dt, x0 } = *self;
        positive("beta", beta)?;
        positive("gamma", gamma)?;
        finite(&[("n", n), ("x0", x0)])?;
        require!(x0 >= 0.0, "x0 must not be negative, got {x0}");
        let (lag, h) = divide("tau", tau, STEP / beta.max(gamma))?;
        divide("dt", dt, h)?;
        memory::afford(2.0 * lag as f64, || format!("the history for tau={tau}"))?;

        let whole = Some(n as i32).filter(|&whole| f64::from(whole) == n);
        let production = |x: f64| beta * x / (1.0 + whole.map_or_else(|| x.powf(n), |n| x.powi(n)));
        // What each of the last `lag` steps will produce at its middle and its end, one delay later.
        let mut history = vec![[production(x0); 2]; lag];
        // The value and the slope at the two ends of the latest step.
        let mut ends = [(x0, production(x0) - gamma * x0); 2];
        let (mut row, mut steps) = (0.0, 0);
        orbit([x0], rows, discard, |[value], pace| {
            row += 1.0;
            let due = row * dt / h;
            while (steps as f64) < due {
                let ([middle, end], (x, a)) = (history[steps % lag], ends[1]);
                let b = middle - gamma * (x + 0.5 * h * a);
                let c = middle - gamma * (x + 0.5 * h * b);
                let d = end - gamma * (x + h * c);
                let next = x + h / 6.0 * (a + 2.0 * (b + c) + d);
                ends = [(x, a), (next, end - gamma * next)];
                history[steps % lag] = [production(hermite(ends, h, 0.5)), production(next)];
                steps += 1;
                pace.tick(1)?;
            }
            *value = hermite(ends, h, due + 1.0 - steps as f64);
            Ok(())
        })
    }
}

/// The cubic with these values and slopes at the ends of a step `h`, a share `s` of the way along.
fn hermite([(x, slope), (next, next_slope)]: [(f64, f64); 2], h: f64, s: f64) -> f64 {
    let rise = next - x;
    x + s * rise + s * (1.0 - s) * ((1.0 - s) * (h * slope - rise) - s * (h * next_slope - rise))
}
