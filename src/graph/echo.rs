//! A leaky echo-state reservoir.
//!
//! Its sparse recurrent matrix is a random choice of wrapped diagonals with independent weights. Every
//! unit then has as many links, and a step reads memory in order, so that it vectorises.

use ndarray::{ArcArray1, ArcArray2, Array2};
use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::kernels::echo::{add_scaled, tanh};
use crate::kernels::vectorized;
use crate::{memory, work};

/// Steps over which the spectral radius is measured. Its error falls faster than their inverse.
const RADIUS_STEPS: usize = 3000;

/// The settings of an [`EchoReservoir`], checked by [`build`](Self::build).
///
/// ```
/// let reservoir = ngrc::EchoReservoir::builder(100, 3).drivers(1).spectral_radius(0.8).leak_rate(0.5).density(0.05).seed(7).build()?;
/// assert_eq!(reservoir.recurrent_weights()?.iter().filter(|weight| **weight != 0.0).count(), 500);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct EchoBuilder {
    pub(crate) reservoir_size: usize,
    pub(crate) feedback_size: usize,
    pub(crate) input_size: usize,
    pub(crate) spectral_radius: f64,
    pub(crate) leak_rate: f64,
    pub(crate) density: f64,
    pub(crate) seed: u64,
}

impl EchoBuilder {
    /// The channels of a second input. The default is none.
    pub fn drivers(self, input_size: usize) -> Self {
        Self { input_size, ..self }
    }

    /// The largest modulus among the recurrent matrix's eigenvalues. The default is 0.9.
    pub fn spectral_radius(self, spectral_radius: f64) -> Self {
        Self { spectral_radius, ..self }
    }

    /// The share of the state that each step replaces. The default is 1.
    pub fn leak_rate(self, leak_rate: f64) -> Self {
        Self { leak_rate, ..self }
    }

    /// The share of recurrent weights that are not zero. The default is 0.1.
    pub fn density(self, density: f64) -> Self {
        Self { density, ..self }
    }

    /// The seed of all the weights. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    fn check(&self) -> Result<()> {
        require!(self.reservoir_size >= 1, "reservoir_size must be at least 1, got 0");
        require!(self.feedback_size >= 1, "feedback_size must be at least 1, got 0");
        require!(
            (0.0..1e100).contains(&self.spectral_radius),
            "spectral_radius must be finite and not negative, got {}",
            self.spectral_radius
        );
        for (name, value) in [("leak_rate", self.leak_rate), ("density", self.density)] {
            require!(value > 0.0 && value <= 1.0, "{name} must be above 0 and at most 1, got {value}");
        }
        Ok(())
    }

    fn inputs(&self) -> usize {
        self.feedback_size.saturating_add(self.input_size)
    }

    /// Checks the settings and draws the weights.
    pub fn build(self) -> Result<EchoReservoir> {
        self.check()?;
        let (units, mut random) = (self.reservoir_size, fastrand::Rng::with_seed(self.seed));
        let links = ((self.density * units as f64).round() as usize).clamp(1, units);
        memory::afford(units as f64 * (links as f64 + self.inputs() as f64 + 4.0), || {
            format!("a reservoir of {units} units")
        })?;
        let shifts = random.choose_multiple(0..units, links);
        let mut uniform = || 2.0 * random.f64() - 1.0;
        let input = ArcArray2::from_shape_simple_fn((self.inputs(), units), &mut uniform);
        let (bias, mut diagonals) =
            (ArcArray1::from_shape_simple_fn(units, &mut uniform), Array2::zeros((links, units)));
        for mut diagonal in diagonals.rows_mut() {
            diagonal.map_inplace(|weight| *weight = uniform());
            work::check()?;
        }
        let mut reservoir = EchoReservoir { input, bias, diagonals: diagonals.into(), shifts, settings: self };
        let scale = reservoir.settings.spectral_radius / reservoir.radius(&mut uniform)?;
        reservoir.diagonals *= scale;
        Ok(reservoir)
    }
}

/// A reservoir that steps `h = (1 - a) h + a tanh(W_fb x + W_in u + W h + b)`.
///
/// `W_fb`, `W_in` and `b` are uniform on `[-1, 1]`. It takes the place of an
/// [`NgReservoir`](crate::NgReservoir) in a graph.
///
/// ```
/// let reservoir = ngrc::EchoReservoir::builder(50, 3).build()?;
/// assert_eq!((reservoir.input_weights().dim(), reservoir.bias().len()), ((50, 3), 50));
/// let mut graph = ngrc::Graph::new();
/// let x = graph.input(3)?;
/// let states = graph.add(reservoir, &[x])?;
/// assert_eq!(graph.build(&[states])?.output_widths(), [50]);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EchoReservoir {
    #[serde(flatten)]
    pub(crate) settings: EchoBuilder,
    /// Unit `i` takes `diagonals[k][i]` times unit `(i + shifts[k]) % units`.
    shifts: Vec<usize>,
    #[serde(with = "crate::tensor")]
    diagonals: ArcArray2<f64>,
    /// A row for each input channel.
    #[serde(with = "crate::tensor")]
    input: ArcArray2<f64>,
    #[serde(with = "crate::tensor")]
    bias: ArcArray1<f64>,
}

impl EchoReservoir {
    /// Starts on a reservoir of `reservoir_size` units, fed `feedback_size` channels.
    pub fn builder(reservoir_size: usize, feedback_size: usize) -> EchoBuilder {
        EchoBuilder {
            reservoir_size,
            feedback_size,
            input_size: 0,
            spectral_radius: 0.9,
            leak_rate: 1.0,
            density: 0.1,
            seed: 0,
        }
    }

    /// `W`, as a dense matrix.
    pub fn recurrent_weights(&self) -> Result<Array2<f64>> {
        let units = self.units();
        memory::afford((units as f64).powi(2), || format!("a dense matrix of {units} units"))?;
        let mut dense = Array2::zeros((units, units));
        self.diagonals.indexed_iter().for_each(|((k, i), weight)| dense[(i, (i + self.shifts[k]) % units)] += weight);
        Ok(dense)
    }

    /// `W_fb` and `W_in`, side by side.
    pub fn input_weights(&self) -> ndarray::ArrayView2<'_, f64> {
        self.input.t()
    }

    /// `b`.
    pub fn bias(&self) -> ndarray::ArrayView1<'_, f64> {
        self.bias.view()
    }

    pub(crate) fn units(&self) -> usize {
        self.settings.reservoir_size
    }

    pub(crate) fn cost(&self) -> usize {
        self.diagonals.len() + self.input.len() + 30 * self.units()
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.settings.check()?;
        let units = self.units();
        let shapes = [self.diagonals.dim(), self.input.dim(), (1, self.bias.len())];
        let shaped = shapes == [self.shifts.len(), self.settings.inputs(), 1].map(|rows| (rows, units));
        require!(
            shaped && self.shifts.iter().all(|&shift| shift < units),
            "the reservoir's weights do not match its size"
        );
        require!(
            self.diagonals.iter().chain(&self.input).chain(&self.bias).all(|weight| weight.is_finite()),
            "the reservoir's weights must be finite"
        );
        Ok(())
    }

    #[inline(always)]
    fn add_recurrent<const N: usize>(&self, state: &[[f64; N]], sums: &mut [[f64; N]]) {
        for (weights, &shift) in
            self.diagonals.as_slice().unwrap_or_default().chunks_exact(state.len()).zip(&self.shifts)
        {
            let wrap = state.len() - shift;
            add_scaled(sums, weights, &state[shift..]);
            add_scaled(&mut sums[wrap..], &weights[wrap..], state);
        }
    }

    /// Advances `state` by one row of `inputs`. `sums` is scratch space.
    #[inline(never)]
    pub(crate) fn step<const N: usize>(&self, inputs: &[[f64; N]], state: &mut [[f64; N]], sums: &mut [[f64; N]]) {
        let leak = self.settings.leak_rate;
        vectorized!(|_simd| {
            sums.iter_mut().zip(self.bias.as_slice().unwrap_or_default()).for_each(|(sum, &bias)| *sum = [bias; N]);
            for (weights, input) in self.input.as_slice().unwrap_or_default().chunks_exact(state.len()).zip(inputs) {
                for (sum, weight) in sums.iter_mut().zip(weights) {
                    add_scaled(std::slice::from_mut(sum), &[*weight], &[*input]);
                }
            }
            self.add_recurrent(state, sums);
            for (value, &sum) in state.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                *value = leak.mul_add(tanh(sum), (1.0 - leak) * *value);
            }
        })
    }

    /// The rate at which a vector grows under the matrix. Complex eigenvalues make the growth
    /// oscillate, and a smooth window averages that away.
    fn radius(&self, mut uniform: impl FnMut() -> f64) -> Result<f64> {
        let mut state: Vec<[f64; 1]> = (0..self.units()).map(|_| [uniform()]).collect();
        let (mut next, mut growth, mut total) = (state.clone(), 0.0, 0.0);
        for step in 0..RADIUS_STEPS {
            next.fill([0.0]);
            vectorized!(|_simd| self.add_recurrent(&state, &mut next));
            let norm = next.iter().map(|[value]| value * value).sum::<f64>().sqrt();
            state.iter_mut().zip(&next).for_each(|(value, [next])| *value = [next / norm]);
            let window = (std::f64::consts::PI * (step as f64 / RADIUS_STEPS as f64).powi(2)).sin().powi(4);
            (growth, total) = (growth + window * norm.ln(), total + window);
            work::check()?;
        }
        Ok((growth / total).exp())
    }
}
