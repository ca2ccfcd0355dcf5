//! The layer that centres and scales each column, and the pass that finds its statistics.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, require};
use crate::ridge::Merge;

/// `(x - mean) / std` for each column.
///
/// ```
/// let learned = ngrc::Standardize::new(3);
/// assert!(learned.statistics().is_none());
/// let given = ngrc::Standardize::with(vec![0.0, 24.0], vec![8.0, 8.5]);
/// assert_eq!(given.statistics().unwrap().0, [0.0, 24.0]);
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standardize {
    pub(crate) num_features: usize,
    /// Whether each fit finds the statistics anew.
    pub(crate) learned: bool,
    pub(crate) statistics: Option<Statistics>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
}

impl Standardize {
    /// Takes the mean and the population deviation of the training rows. A constant column is only centred.
    pub fn new(num_features: usize) -> Self {
        Self { num_features, learned: true, statistics: None }
    }

    /// Keeps the given statistics through every fit.
    pub fn with(mean: Vec<f64>, std: Vec<f64>) -> Self {
        Self { num_features: mean.len(), learned: false, statistics: Some(Statistics { mean, std }) }
    }

    /// The mean and the deviation, once known.
    pub fn statistics(&self) -> Option<(&[f64], &[f64])> {
        self.statistics.as_ref().map(|known| (&known.mean[..], &known.std[..]))
    }

    pub(crate) fn known(&self) -> Result<&Statistics> {
        self.statistics.as_ref().ok_or_else(|| Error::NotFitted("a Standardize layer".into()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        require!(self.num_features >= 1, "num_features must be at least 1, got 0");
        if let Some(Statistics { mean, std }) = &self.statistics {
            let count = self.num_features;
            require!(
                mean.len() == count && std.len() == count,
                "mean and std must have {count} values each, got {} and {}",
                mean.len(),
                std.len()
            );
            require!(
                mean.iter().all(|mean| mean.is_finite()),
                "the mean of a Standardize layer must be finite, got {mean:?}"
            );
            require!(
                std.iter().all(|&std| std > 0.0 && std.is_normal()),
                "the std of a Standardize layer must be positive and finite, got {std:?}"
            );
        }
        Ok(())
    }
}

/// The mean and deviation of some columns. No square is formed unscaled, so 1e±200 are in range.
#[derive(Clone, Debug)]
pub(crate) struct Spread {
    pub count: f64,
    pub columns: Vec<(f64, f64)>,
}

impl Spread {
    pub fn of<'a>(count: usize, columns: impl Iterator<Item = &'a [f64]>) -> Self {
        let column = |values: &[f64]| {
            // Measuring from the first value makes a constant column's deviation exactly zero.
            let mean = values[0] + sum(values, |value| value - values[0]) / count as f64;
            let size = (sum(values, |value| (value - mean).abs()) / count as f64).max(f64::MIN_POSITIVE);
            let inverse = 1.0 / size;
            (mean, size * (sum(values, |value| ((value - mean) * inverse).powi(2)) / count as f64).sqrt())
        };
        Self { count: count as f64, columns: columns.map(|values| column(&values[..count])).collect() }
    }

    pub fn statistics(&self) -> Statistics {
        let (mean, std) =
            self.columns.iter().map(|&(mean, std)| (mean, if std < f64::MIN_POSITIVE { 1.0 } else { std })).unzip();
        Statistics { mean, std }
    }
}

/// Eight running sums, so that the loop vectorises.
fn sum(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let ((eights, rest), mut sums) = (values.as_chunks::<8>(), [0.0; 8]);
    eights.iter().for_each(|eight| sums.iter_mut().zip(eight).for_each(|(sum, &value)| *sum += term(value)));
    sums.into_iter().chain(rest.iter().map(|&value| term(value))).sum()
}

impl Merge for Spread {
    fn merge(mut self, other: Self) -> Result<Self> {
        if self.count == 0.0 {
            return Ok(other);
        }
        let total = self.count + other.count;
        let (ours, theirs) = (self.count / total, other.count / total);
        for ((mean, std), (other_mean, other_std)) in self.columns.iter_mut().zip(other.columns) {
            let gap = other_mean - *mean;
            *std = (*std * ours.sqrt()).hypot(other_std * theirs.sqrt()).hypot(gap * (ours * theirs).sqrt());
            *mean += gap * theirs;
        }
        Ok(Self { count: total, ..self })
    }
}
