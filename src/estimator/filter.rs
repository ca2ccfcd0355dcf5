//! An extended Kalman filter around a model, which takes measurement noise out of its window.
//!
//! The state is the window's standardised channels, newest first. Channels are measured one at a time,
//! so no matrix is inverted and a missing value is simply passed over.

use serde::{Deserialize, Serialize};

use super::frame::Frame;

/// A squared surprise beyond this many variances is taken as a real jump, which the state then follows.
const JUMP: f64 = 20.0;

/// The largest state that is filtered. A step costs its cube.
pub(crate) const MAX_STATE: usize = 12;

/// Each standardised channel's variances.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Noise {
    pub measurement: Vec<f64>,
    /// What the model itself misses in a step.
    pub process: Vec<f64>,
}

impl Noise {
    /// The measurement's variance, over all channels.
    pub fn mean(&self) -> f64 {
        self.measurement.iter().sum::<f64>() / self.measurement.len() as f64
    }

    pub fn suits(&self, frame: &Frame, lags: &[usize]) -> bool {
        let sound = |variances: &Vec<f64>| {
            variances.len() == frame.channels && variances.iter().all(|&variance| variance > 0.0)
        };
        sound(&self.measurement)
            && sound(&self.process)
            && lags.iter().copied().eq(0..lags.len())
            && lags.len() * frame.channels <= MAX_STATE
            && !frame.infers
            && frame.local.is_none()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Filter {
    pub size: usize,
    covariance: Vec<f64>,
    scratch: Vec<f64>,
    /// The last step's Jacobian of the state.
    pub transition: Vec<f64>,
    /// For each channel of the last measurement: the surprise, its variance, and the gain.
    pub updates: Vec<f64>,
    /// What the last measurement added to the state.
    pub correction: Vec<f64>,
}

/// `matrix = left · matrix · leftᵀ`, or with `left` transposed.
pub(crate) fn sandwich(size: usize, left: &[f64], transposed: bool, matrix: &mut [f64], scratch: &mut [f64]) {
    let (down, across) = if transposed { (1, size) } else { (size, 1) };
    let half = |from: &[f64], to: &mut [f64]| {
        for (i, to) in to.chunks_exact_mut(size).enumerate() {
            for (to, from) in to.iter_mut().zip(from.chunks_exact(size)) {
                *to = from.iter().enumerate().map(|(m, value)| left[i * down + m * across] * value).sum();
            }
        }
    };
    half(matrix, scratch);
    half(scratch, matrix);
    // No measurement damps an asymmetry, so chaos would grow one from rounding.
    for i in 0..size {
        (0..i).for_each(|j| matrix[j * size + i] = matrix[i * size + j]);
    }
}

impl Filter {
    pub fn new(noise: &Noise, taps: usize) -> Self {
        let (channels, size) = (noise.measurement.len(), taps * noise.measurement.len());
        let square = || vec![0.0; size * size];
        let mut filter = Self {
            size,
            covariance: square(),
            scratch: square(),
            transition: square(),
            updates: vec![0.0; channels * (size + 2)],
            correction: vec![0.0; size],
        };
        (channels..size).for_each(|i| filter.transition[i * size + i - channels] = 1.0);
        filter.restart(noise);
        filter
    }

    /// As if the window had just been measured.
    pub fn restart(&mut self, noise: &Noise) {
        self.covariance.fill(0.0);
        self.covariance
            .iter_mut()
            .step_by(self.size + 1)
            .zip(noise.measurement.iter().cycle())
            .for_each(|(entry, variance)| *entry = *variance);
    }

    /// Steps by the increments' `slopes` over taps of `width` columns, and measures each channel's `surprise`.
    pub fn advance(&mut self, noise: &Noise, slopes: &[f64], width: usize, surprise: impl Fn(usize) -> f64) {
        let (size, channels) = (self.size, noise.process.len());
        for (c, slopes) in slopes.chunks_exact(slopes.len() / channels).enumerate() {
            let row = &mut self.transition[c * size..][..size];
            row.chunks_exact_mut(channels)
                .zip(slopes.chunks_exact(width))
                .for_each(|(row, tap)| row.copy_from_slice(&tap[..channels]));
            row[c] += 1.0;
        }
        sandwich(size, &self.transition, false, &mut self.covariance, &mut self.scratch);
        (0..channels).for_each(|c| self.covariance[c * (size + 1)] += noise.process[c]);
        self.correction.fill(0.0);
        for (c, update) in self.updates.chunks_exact_mut(size + 2).enumerate() {
            let surprise = surprise(c) - self.correction[c];
            if surprise.is_nan() {
                continue;
            }
            let own = &mut self.covariance[c * (size + 1)];
            let variance = (own.max(0.0) + noise.measurement[c]).max(surprise * surprise / JUMP);
            *own = variance - noise.measurement[c];
            let (scalars, gain) = update.split_at_mut(2);
            scalars.copy_from_slice(&[surprise, variance]);
            gain.iter_mut().zip(&self.covariance[c * size..]).for_each(|(gain, shared)| *gain = shared / variance);
            for ((row, correction), ours) in
                self.covariance.chunks_exact_mut(size).zip(&mut self.correction).zip(&*gain)
            {
                *correction += ours * surprise;
                row.iter_mut().zip(&*gain).for_each(|(entry, theirs)| *entry -= ours * theirs * variance);
            }
        }
    }
}
