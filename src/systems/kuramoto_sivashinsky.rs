//! A stiff partial differential equation, integrated in Fourier space by ETDRK4 (Cox and Matthews, 2002).
//!
//! The state is the half spectrum of a real field. With a full spectrum, rounding would seed an imaginary
//! field, which grows unchecked and ruins a long run.

use std::f64::consts::TAU;

use ndarray::Array2;
use realfft::RealFftPlanner;
use realfft::num_complex::Complex64;
use serde::Deserialize;

use super::{divide, orbit, positive, ring_start};
use crate::error::{Result, require};
use crate::memory;

/// The longest step in time, and the widest in space. Both trade speed for accuracy.
const LONGEST_STEP: f64 = 0.0625;
const WIDEST_SPACING: f64 = 0.5;

/// The Kuramoto-Sivashinsky equation on a ring: `u_t = -u u_x - u_xx - u_xxxx`.
///
/// ```
/// let data = ngrc::systems::KuramotoSivashinsky::default().sample(100, 1000)?;
/// assert_eq!(data.dim(), (100, 64));
/// assert!(data.row(99).sum().abs() < 1e-9);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
pub struct KuramotoSivashinsky {
    /// The number of evenly spaced channels. If they are too few to resolve the field, it is solved on a finer grid.
    pub sites: usize,
    /// The length of the ring.
    pub length: f64,
    /// The time between rows. The integrator's step is at most 1/16.
    pub dt: f64,
    /// The start, one value for each site. `None` is zero everywhere.
    pub x0: Option<Vec<f64>>,
    /// The size of the normal noise that is added to the start. Its mean, which would make the field drift, is removed.
    pub perturb: f64,
    /// The seed of that noise.
    pub seed: u64,
}

impl Default for KuramotoSivashinsky {
    fn default() -> Self {
        Self { sites: 64, length: 22.0, dt: 0.25, x0: None, perturb: 1.0, seed: 0 }
    }
}

impl KuramotoSivashinsky {
    /// `rows` fields, after the first `discard`. See [`KuramotoSivashinsky`] for an example.
    pub fn sample(&self, rows: usize, discard: usize) -> Result<Array2<f64>> {
        let Self { sites, length, dt, ref x0, perturb, seed } = *self;
        require!(sites >= 4, "sites must be at least 4, got {sites}");
        positive("length", length)?;
        let (steps, h) = divide("dt", dt, LONGEST_STEP)?;
        let (stride, _) = divide("length", length, WIDEST_SPACING * sites as f64)?;
        // The factor covers the stages, the weights and the transforms' plans, which are largest at prime sizes.
        let values = (rows as f64 + 64.0 * stride as f64) * sites as f64;
        memory::afford(values, || format!("a series of {rows} rows and {sites} sites on a length of {length}"))?;
        let start = ring_start(sites, x0.as_deref(), 0.0, perturb, seed)?;

        // A transform fails only on a wrong length, or on a state that is not finite, which `orbit` reports.
        let (grid, mut planner) = (sites * stride, RealFftPlanner::<f64>::new());
        let (forward, inverse) = (planner.plan_fft_forward(grid), planner.plan_fft_inverse(grid));
        let field = |mut spectrum: Vec<Complex64>| {
            let mut field = inverse.make_output_vec();
            inverse.process(&mut spectrum, &mut field).ok();
            field
        };
        let modes: Vec<_> = (0..=grid / 2).map(|index| Mode::new(index, grid, length, h)).collect();
        let each = |value: &dyn Fn(usize, &Mode) -> Complex64| -> Vec<_> {
            modes.iter().enumerate().map(|(i, mode)| value(i, mode)).collect()
        };
        let advection = |spectrum: Vec<Complex64>| {
            let mut square: Vec<f64> = field(spectrum).into_iter().map(|u| u * u).collect();
            let mut spectrum = forward.make_output_vec();
            forward.process(&mut square, &mut spectrum).ok();
            each(&|i, mode| mode.advection * spectrum[i])
        };

        let mut v = forward.make_output_vec();
        planner.plan_fft_forward(sites).process(&mut start.clone(), &mut v[..=sites / 2]).ok();
        v.iter_mut().for_each(|v| *v /= sites as f64);
        if stride > 1 && sites.is_multiple_of(2) {
            // On the finer grid the sites' last mode gains a mirror image, which takes half of it.
            v[sites / 2] /= 2.0;
        }
        orbit(start, rows, discard, |row, pace| {
            for _ in 0..steps {
                let nv = advection(v.clone());
                let a = each(&|i, m| m.half_growth * v[i] + m.half_weight * nv[i]);
                let na = advection(a.clone());
                let nb = advection(each(&|i, m| m.half_growth * v[i] + m.half_weight * na[i]));
                let nc = advection(each(&|i, m| m.half_growth * a[i] + m.half_weight * (2.0 * nb[i] - nv[i])));
                v = each(&|i, m| {
                    m.growth * v[i] + m.weights[0] * nv[i] + m.weights[1] * (na[i] + nb[i]) + m.weights[2] * nc[i]
                });
                pace.tick(grid)?;
            }
            *row = field(v.clone()).into_iter().step_by(stride).collect();
            Ok(())
        })
    }
}

/// What a step does to one Fourier mode.
struct Mode {
    /// Turns the unscaled transform of `u²` into that of `-u u_x`.
    advection: Complex64,
    growth: f64,
    half_growth: f64,
    half_weight: f64,
    weights: [f64; 3],
}

impl Mode {
    fn new(index: usize, grid: usize, length: f64, h: f64) -> Self {
        let k = TAU * index as f64 / length;
        let z = h * k * k * (1.0 - k * k);
        let [first, second, third] = [1, 2, 3].map(|order| h * phi(order, z));
        Self {
            // The derivative of an even grid's last mode is zero at every point of the grid.
            advection: Complex64::new(0.0, if 2 * index == grid { 0.0 } else { -0.5 * k / grid as f64 }),
            growth: z.exp(),
            half_growth: (0.5 * z).exp(),
            half_weight: 0.5 * h * phi(1, 0.5 * z),
            weights: [first - 3.0 * second + 4.0 * third, 2.0 * second - 4.0 * third, 4.0 * third - second],
        }
    }
}

/// The sum of `z^j / (j + order)!` over all `j`. Its closed form cancels near zero, where the series is quick.
fn phi(order: i32, z: f64) -> f64 {
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    if z.abs() < 1.0 {
        (1..20).rev().fold(1.0, |tail, j| 1.0 + tail * z / f64::from(j + order)) / factorial(order)
    } else {
        (0..order).fold(z.exp(), |lower, n| (lower - 1.0 / factorial(n)) / z)
    }
}
