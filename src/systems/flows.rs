//! Ordinary differential equations, integrated by the classical Runge-Kutta method.

use ndarray::Array2;
use serde::Deserialize;

use super::{divide, finite, orbit, positive, ring_start};
use crate::error::{Result, require};
use crate::memory;

/// The Lorenz system: `x' = sigma (y - x)`, `y' = x (rho - z) - y`, `z' = x y - beta z`.
///
/// ```
/// let data = ngrc::systems::Lorenz { rho: 35.0, ..Default::default() }.sample(500, 1000)?;
/// assert_eq!(data.dim(), (500, 3));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Deserialize)]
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
    /// `rows` states, after the first `discard`. See [`Lorenz`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { dt, sigma, rho, beta, x0 } = *self;
        finite(&[("sigma", sigma), ("rho", rho), ("beta", beta)])?;
        // One step to a row is how this benchmark's data is made elsewhere, and results must compare.
        flow(x0, rows, discard, dt, dt, |&[x, y, z]| [sigma * (y - x), x * (rho - z) - y, x * y - beta * z])
    }
}

/// The Rössler system: `x' = -y - z`, `y' = x + a y`, `z' = b + z (x - c)`.
///
/// ```
/// let data = ngrc::systems::Rossler::default().sample(500, 1000)?;
/// assert!(data.column(2).iter().all(|&z| z > 0.0));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Rossler {
    /// The time between rows. The integrator's step is at most 0.01.
    pub dt: f64,
    /// How fast the spiral grows.
    pub a: f64,
    /// The constant source of `z`.
    pub b: f64,
    /// The `x` beyond which `z` grows.
    pub c: f64,
    /// The starting point.
    pub x0: [f64; 3],
}

impl Default for Rossler {
    fn default() -> Self {
        Self { dt: 0.05, a: 0.2, b: 0.2, c: 5.7, x0: [1.0; 3] }
    }
}

impl Rossler {
    /// `rows` states, after the first `discard`. See [`Rossler`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { dt, a, b, c, x0 } = *self;
        finite(&[("a", a), ("b", b), ("c", c)])?;
        flow(x0, rows, discard, dt, 0.01, |&[x, y, z]| [-y - z, x + a * y, b + z * (x - c)])
    }
}

/// The double-scroll circuit: `V1' = V1 / r1 - J`, `V2' = J - I`, `I' = V2 - r4 I`, where
/// `J = (V1 - V2) / r2 + 2 ir sinh(beta (V1 - V2))`.
///
/// ```
/// let data = ngrc::systems::DoubleScroll::default().sample(1000, 0)?;
/// let v1 = data.column(0);
/// assert!(v1.iter().any(|&v| v > 1.0) && v1.iter().any(|&v| v < -1.0));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct DoubleScroll {
    /// The time between rows. The integrator's step is at most 0.005.
    pub dt: f64,
    /// The size of the negative resistance.
    pub r1: f64,
    /// The resistance across the diodes.
    pub r2: f64,
    /// The resistance in series with the inductor.
    pub r4: f64,
    /// The steepness of the diodes.
    pub beta: f64,
    /// Their saturation current.
    pub ir: f64,
    /// The starting `[V1, V2, I]`.
    pub x0: [f64; 3],
}

impl Default for DoubleScroll {
    fn default() -> Self {
        Self { dt: 0.25, r1: 1.2, r2: 3.44, r4: 0.193, beta: 11.6, ir: 2.25e-5, x0: [0.38, 0.06, -0.08] }
    }
}

impl DoubleScroll {
    /// `rows` states, after the first `discard`. See [`DoubleScroll`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { dt, r1, r2, r4, beta, ir, x0 } = *self;
        positive("r1", r1)?;
        positive("r2", r2)?;
        finite(&[("r4", r4), ("beta", beta), ("ir", ir)])?;
        // The diodes make it stiff while they conduct.
        flow(x0, rows, discard, dt, 0.005, |&[v1, v2, i]| {
            let j = (v1 - v2) / r2 + 2.0 * ir * (beta * (v1 - v2)).sinh();
            [v1 / r1 - j, j - i, v2 - r4 * i]
        })
    }
}

/// The Lorenz-96 ring: `x[i]' = (x[i+1] - x[i-2]) x[i-1] - x[i] + forcing`.
///
/// ```
/// let data = ngrc::systems::Lorenz96 { sites: 12, ..Default::default() }.sample(500, 1000)?;
/// assert_eq!(data.dim(), (500, 12));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
pub struct Lorenz96 {
    /// The number of channels, at least 4.
    pub sites: usize,
    /// The constant forcing.
    pub forcing: f64,
    /// The time between rows. The integrator's step is at most 0.01, and shrinks as `forcing` grows past 8.
    pub dt: f64,
    /// The start, one value for each site. `None` is the fixed point, `forcing` everywhere.
    pub x0: Option<Vec<f64>>,
    /// The size of the normal noise, with its mean removed, that is added to the start.
    pub perturb: f64,
    /// The seed of that noise.
    pub seed: u64,
}

impl Default for Lorenz96 {
    fn default() -> Self {
        Self { sites: 40, forcing: 8.0, dt: 0.01, x0: None, perturb: 0.01, seed: 0 }
    }
}

impl Lorenz96 {
    /// `rows` states, after the first `discard`. See [`Lorenz96`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { sites, forcing, dt, ref x0, perturb, seed } = *self;
        require!(sites >= 4, "sites must be at least 4, got {sites}");
        finite(&[("forcing", forcing)])?;
        memory::afford((rows as f64 + 8.0) * sites as f64, || format!("a series of {rows} rows and {sites} sites"))?;
        let start = ring_start(sites, x0.as_deref(), forcing, perturb, seed)?;
        flow(start, rows, discard, dt, 0.08 / forcing.abs().max(8.0), |x| {
            let ring = [&x[sites - 2..], x, &x[..1]].concat();
            ring.windows(4).map(|near| (near[3] - near[0]) * near[1] - near[2] + forcing).collect()
        })
    }
}

/// Rows `dt` apart, reached in steps of at most `longest`.
fn flow<State: AsRef<[f64]> + AsMut<[f64]> + Clone>(
    start: State,
    rows: usize,
    discard: usize,
    dt: f64,
    longest: f64,
    slope: impl Fn(&State) -> State,
) -> Result<Array2<f64>> {
    let (steps, h) = divide("dt", dt, longest)?;
    let plus = |x: &State, factor: f64, k: &State| {
        let mut sum = x.clone();
        sum.as_mut().iter_mut().zip(k.as_ref()).for_each(|(sum, k)| *sum += factor * k);
        sum
    };
    orbit(start, rows, discard, |x, pace| {
        (0..steps).try_for_each(|_| {
            let a = slope(x);
            let b = slope(&plus(x, 0.5 * h, &a));
            let c = slope(&plus(x, 0.5 * h, &b));
            let d = slope(&plus(x, h, &c));
            *x = plus(x, h / 6.0, &plus(&plus(&plus(&a, 2.0, &b), 2.0, &c), 1.0, &d));
            pace.tick(x.as_ref().len())
        })
    })
}
