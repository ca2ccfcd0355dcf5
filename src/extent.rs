//! The range and mean of each channel, found in one vectorised pass that also rejects NaN and infinity.

use crate::error::{Result, require};
use crate::kernels::vectorized;
use crate::series::{Batch, Runs};
use crate::work;

/// Values that one thread takes at a time.
const LEAF: usize = 1 << 19;

/// Rows summed side by side, which keeps every vector full whatever the number of channels.
pub(crate) fn stripe(channels: usize) -> usize {
    if channels < 32 { 16 } else { 1 }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Extent {
    pub min: Vec<f64>,
    pub max: Vec<f64>,
    pub mean: Vec<f64>,
}

/// Calls `visit` with the values of a stretch of the runs, some whole rows at a time.
fn each_run(batch: &Batch, runs: &Runs, stretch: std::ops::Range<usize>, mut visit: impl FnMut(&[f64])) {
    let mut staged = Vec::new();
    for (_, piece) in runs.within(stretch).flat_map(|run| batch.0[run.series].slice(run.rows).pieces()) {
        visit(piece.flattened(&mut staged));
    }
}

impl Extent {
    /// The extent of `runs` of a batch whose shape has been checked.
    pub fn of(batch: &Batch, runs: &Runs, name: &dyn std::fmt::Display) -> Result<Self> {
        let (channels, share) = (batch.0[0].channels(), 1.0 / runs.rows() as f64);
        let scan = |stretch| {
            let width = channels * stripe(channels);
            let mut stripes = Self::empty(width);
            each_run(batch, runs, stretch, |flat| {
                vectorized!(|_simd| {
                    for chunk in flat.chunks(width) {
                        include([&mut stripes.min, &mut stripes.max, &mut stripes.mean], [chunk; 3], share);
                    }
                })
            });
            let mut extent = Self::empty(channels);
            (0..width).step_by(channels).for_each(|at| extent.merge(&stripes, at));
            Ok(extent)
        };
        let merge = |mut left: Self, right: Self| {
            left.merge(&right, 0);
            Ok(left)
        };
        let mut extent = work::reduce(0..runs.rows(), LEAF / channels, &scan, &merge)?;
        if !extent.mean.iter().all(|mean| mean.is_finite()) {
            batch.check_finite(name, usize::MAX)?;
        }
        require!(extent.sizes().all(|size| size < 1e300), "{name} holds values too large to compute with; rescale it");
        // Rounding must not give a constant channel a mean other than its value.
        (0..channels).for_each(|c| extent.mean[c] = extent.mean[c].max(extent.min[c]).min(extent.max[c]));
        Ok(extent)
    }

    /// Each channel's population deviation over the same rows. It is summed in units of the range, so 1e±200 work.
    pub fn deviation(&self, batch: &Batch, runs: &Runs) -> Result<Vec<f64>> {
        let channels = self.mean.len();
        let ranges: Vec<f64> =
            self.min.iter().zip(&self.max).map(|(min, max)| (max - min).max(f64::MIN_POSITIVE)).collect();
        let (means, scales) = (
            self.mean.repeat(stripe(channels)),
            ranges.iter().map(|range| 1.0 / range).collect::<Vec<_>>().repeat(stripe(channels)),
        );
        let scan = |stretch| {
            let mut squares = vec![0.0; means.len()];
            each_run(batch, runs, stretch, |flat| {
                vectorized!(|_simd| {
                    for chunk in flat.chunks(means.len()) {
                        for ((square, value), (mean, scale)) in
                            squares.iter_mut().zip(chunk).zip(means.iter().zip(&scales))
                        {
                            *square += ((value - mean) * scale).powi(2);
                        }
                    }
                })
            });
            Ok(squares)
        };
        let merge = |left: Vec<f64>, right: Vec<f64>| Ok(left.iter().zip(right).map(|(a, b)| a + b).collect());
        let squares = work::reduce(0..runs.rows(), LEAF / channels, &scan, &merge)?;
        Ok((0..channels)
            .map(|c| ranges[c] * (squares[c..].iter().step_by(channels).sum::<f64>() / runs.rows() as f64).sqrt())
            .collect())
    }

    fn empty(width: usize) -> Self {
        Self { min: vec![f64::INFINITY; width], max: vec![f64::NEG_INFINITY; width], mean: vec![0.0; width] }
    }

    fn merge(&mut self, other: &Self, at: usize) {
        include(
            [&mut self.min, &mut self.max, &mut self.mean],
            [&other.min[at..], &other.max[at..], &other.mean[at..]],
            1.0,
        );
    }

    /// The largest magnitude in each channel.
    pub fn sizes(&self) -> impl Iterator<Item = f64> + '_ {
        self.min.iter().zip(&self.max).map(|(min, max)| min.abs().max(max.abs()))
    }
}

#[inline(always)]
fn include([min, max, mean]: [&mut [f64]; 3], [low, high, part]: [&[f64]; 3], share: f64) {
    min.iter_mut().zip(low).for_each(|(min, &low)| *min = min.min(low));
    max.iter_mut().zip(high).for_each(|(max, &high)| *max = max.max(high));
    mean.iter_mut().zip(part).for_each(|(mean, part)| *mean += share * part);
}

/// Writes `(batch - from) / over * times + to`, given a value of those four for each channel.
#[cfg(feature = "python")]
pub(crate) fn rescale(batch: &Batch, terms: &[Vec<f64>; 4], mut out: &mut [f64]) -> Result<()> {
    let ([from, over, times, to], mut staged) =
        (terms.each_ref().map(|term| term.repeat(stripe(term.len()))), Vec::new());
    for (turn, (_, piece)) in batch.0.iter().flat_map(|series| series.pieces()).enumerate() {
        let values = piece.flattened(&mut staged);
        let (out, width) = (out.split_off_mut(..values.len()).unwrap_or_default(), from.len().max(1));
        vectorized!(|_simd| {
            for (out, values) in out.chunks_mut(width).zip(values.chunks(width)) {
                let terms = from.iter().zip(&over).zip(times.iter().zip(&to));
                for ((out, value), ((from, over), (times, to))) in out.iter_mut().zip(values).zip(terms) {
                    *out = (value - from) / over * times + to;
                }
            }
        });
        work::check_at(turn)?;
    }
    Ok(())
}
