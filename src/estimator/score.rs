//! The score of a model's rollouts.
//!
//! One-step error chooses badly, since it cannot see instability. A score is the logarithm of the error
//! so far, averaged over horizons from one step to the last, so each stage of a forecast counts alike.

use super::knob;

const CHECKPOINTS: usize = 16;

/// An error, in deviations, at which a forecast has nothing left to say. Worse ones count the same.
const USELESS: f64 = 1.0;

/// A forecast holds until its error passes this many deviations.
pub(crate) const HOLDS: f64 = 0.4;

/// Stretches of time that are scored apart, to show how much a score varies.
const BLOCKS: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Score {
    /// Lower is better. A difference of 0.1 is about 10% of the error.
    pub value: f64,
    blocks: [f64; BLOCKS],
    /// The mean steps for which a forecast held, up to the horizon.
    pub held: f64,
    /// The share of forecasts that diverged or touched the fence.
    pub escapes: f64,
    /// The root mean square and the median of the first step's error, in deviations.
    pub first: [f64; 2],
}

impl Score {
    /// The correct digits. Higher is better.
    pub fn digits(&self) -> f64 {
        -self.value / std::f64::consts::LN_10
    }

    /// The standard error of the difference from another score over the same starts.
    pub fn doubt(&self, other: &Self) -> f64 {
        let gaps: Vec<f64> =
            self.blocks.iter().zip(&other.blocks).map(|(a, b)| a - b).filter(|gap| gap.is_finite()).collect();
        let (count, mean) = (gaps.len() as f64, gaps.iter().sum::<f64>() / gaps.len() as f64);
        if count < 2.0 {
            f64::INFINITY
        } else {
            (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt()
        }
    }
}

/// A sum, and how many terms it has.
#[derive(Clone, Copy, Default)]
struct Mean(f64, f64);

impl Mean {
    fn and(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }

    fn get(self) -> Option<f64> {
        (self.1 > 0.0).then(|| self.0 / self.1)
    }
}

/// Takes forecasts one at a time, in the order of their starts.
pub(crate) struct Tally<'a> {
    /// The inverse of each output's deviation.
    scales: &'a [f64],
    starts: usize,
    checkpoints: Vec<usize>,
    errors: [[Mean; CHECKPOINTS]; BLOCKS],
    /// At each step, the share still holding among the forecasts whose truth is known there.
    holding: Vec<Mean>,
    firsts: Vec<f64>,
    escapes: usize,
    power: f64,
}

impl<'a> Tally<'a> {
    pub fn new(scales: &'a [f64], starts: usize, horizon: usize) -> Self {
        let mut checkpoints: Vec<usize> = (1..=CHECKPOINTS)
            .map(|j| {
                ((horizon as f64 * (j as f64 / CHECKPOINTS as f64).powf(knob("SPACE", 1.0))).ceil() as usize).max(1) - 1
            })
            .collect();
        checkpoints.dedup();
        let power = if horizon == 1 { 2.0 } else { if horizon > knob("HP", 200.0) as usize { 0.5 } else { 1.0 } };
        Self {
            scales,
            starts,
            checkpoints,
            errors: Default::default(),
            holding: vec![Mean::default(); horizon],
            firsts: Vec::new(),
            escapes: 0,
            power,
        }
    }

    pub fn add(&mut self, forecast: &[f64], truth: &[f64], escaped: bool) {
        let (errors, width) = (&mut self.errors[self.firsts.len() * BLOCKS / self.starts], self.scales.len());
        let cap = if self.holding.len() == 1 { 10.0 } else { knob("CAP", USELESS) };
        let (mut squares, mut holds, mut next) = (Mean::default(), true, 0);
        for (step, (ours, theirs)) in forecast.chunks_exact(width).zip(truth.chunks_exact(width)).enumerate() {
            let known = !theirs.iter().any(|value| value.is_nan());
            if known {
                let square: f64 =
                    ours.iter().zip(theirs).zip(self.scales).map(|((a, b), scale)| ((a - b) * scale).powi(2)).sum();
                // NaN, after a divergence, becomes the bound.
                let square = (square / width as f64).min(100.0);
                (squares, holds) = (squares.and(Mean(square, 1.0)), holds && square <= HOLDS * HOLDS);
                self.holding[step] = self.holding[step].and(Mean(f64::from(holds), 1.0));
            }
            if step == 0 {
                self.firsts.push(squares.0.sqrt());
            }
            if self.checkpoints.get(next) == Some(&step) {
                if let Some(square) = squares.get().filter(|_| known) {
                    errors[next] = errors[next].and(Mean(square.sqrt().clamp(1e-17, cap).powf(self.power), 1.0));
                }
                next += 1;
            }
        }
        self.escapes += usize::from(escaped);
    }

    pub fn score(mut self) -> Score {
        let mean_log = |blocks: &[[Mean; CHECKPOINTS]]| {
            let pooled = (0..CHECKPOINTS)
                .filter_map(|j| blocks.iter().map(|block| block[j]).fold(Mean::default(), Mean::and).get());
            pooled.map(|error| Mean(error.ln() / self.power, 1.0)).fold(Mean::default(), Mean::and).get()
        };
        self.firsts.sort_by(f64::total_cmp);
        let (count, squares) = (self.starts as f64, self.firsts.iter().map(|error| error * error).sum::<f64>());
        let first = [(squares / count).sqrt(), self.firsts.get(self.starts / 2).copied().unwrap_or(0.0)];
        Score {
            value: mean_log(&self.errors).unwrap_or(first[0].max(1e-17).ln()),
            blocks: std::array::from_fn(|block| mean_log(&self.errors[block..=block]).unwrap_or(f64::NAN)),
            held: self.holding.iter().filter_map(|share| share.get()).sum(),
            escapes: self.escapes as f64 / count,
            first,
        }
    }
}
