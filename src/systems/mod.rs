//! Dynamical systems to try models on.

use ndarray::Array2;

use crate::error::{Result, require};
use crate::{memory, work};

/// The Lorenz system, integrated by the classical Runge-Kutta method.
///
/// ```
/// let data = ngrc::systems::Lorenz { rho: 35.0, ..Default::default() }.sample(500, 1000)?;
/// assert_eq!(data.dim(), (500, 3));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Lorenz {
    /// The time between rows, and the integrator's step.
    pub dt: f64,
    /// The Prandtl number.
    pub sigma: f64,
    /// The Rayleigh number.
    pub rho: f64,
    /// The geometric factor.
    pub beta: f64,
    /// The starting point.
    pub x0: [f64; 3],
}

impl Default for Lorenz {
    fn default() -> Self {
        Self { dt: 0.02, sigma: 10.0, rho: 28.0, beta: 8.0 / 3.0, x0: [1.0; 3] }
    }
}

impl Lorenz {
    /// `rows` states, after the first `discard`.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        require!(self.dt > 0.0, "dt must be positive, got {}", self.dt);
        let slope = |[x, y, z]: [f64; 3]| [self.sigma * (y - x), x * (self.rho - z) - y, x * y - self.beta * z];
        orbit(self.x0, rows, discard, |state| runge_kutta(state, self.dt, slope))
    }
}

fn runge_kutta<const N: usize>(x: [f64; N], dt: f64, slope: impl Fn([f64; N]) -> [f64; N]) -> [f64; N] {
    let from = |step: f64, k: [f64; N]| std::array::from_fn(|i| x[i] + step * k[i]);
    let a = slope(x);
    let b = slope(from(0.5 * dt, a));
    let c = slope(from(0.5 * dt, b));
    let d = slope(from(dt, c));
    from(dt / 6.0, std::array::from_fn(|i| a[i] + 2.0 * b[i] + 2.0 * c[i] + d[i]))
}

fn orbit<const N: usize>(
    mut state: [f64; N],
    rows: usize,
    discard: usize,
    next: impl Fn([f64; N]) -> [f64; N],
) -> Result<Array2<f64>> {
    memory::afford(rows as f64 * N as f64, || format!("a series of {rows} rows"))?;
    let mut series = Vec::with_capacity(rows);
    for step in 0..discard.saturating_add(rows) {
        require!(
            state.iter().all(|value| value.is_finite()),
            "the system is not finite at step {step}; lower dt, and check x0 and the parameters"
        );
        if step >= discard {
            series.push(state);
        }
        if step % 4096 == 0 {
            work::check()?;
        }
        state = next(state);
    }
    Ok(series.into())
}
