//! Scores of a forecast against the truth, which has the same shape and is finite.
//!
//! ```
//! use ndarray::array;
//! use ngrc::metrics::{nrmse, r2, rmse, valid_prediction_time};
//!
//! let (forecast, truth) = (array![0.0, 4.0, 0.0, 6.0], array![0.0, 4.0, 0.0, 4.0]);
//! assert_eq!((rmse(&forecast, &truth)?, nrmse(&forecast, &truth)?, r2(&forecast, &truth)?), (1.0, 0.5, 0.75));
//! assert_eq!(valid_prediction_time(&forecast, &truth, 0.3)?, 3);
//! # Ok::<(), ngrc::Error>(())
//! ```

use crate::error::{Result, require};
use crate::extent::{Extent, stripe};
use crate::kernels::vectorized;
use crate::series::{Batch, Runs, Series};
use crate::work;

/// The root mean square error over all values.
///
/// See [the module](self) for an example.
pub fn rmse<'a>(forecast: impl Into<Batch<'a>>, truth: impl Into<Batch<'a>>) -> Result<f64> {
    let pair = Pair::new(forecast.into(), truth.into())?;
    let error = pair.error(&vec![1.0; pair.channels])?;
    // A finite error proves the truth finite, which saves a pass.
    if !error.is_finite() {
        pair.truth.check_finite(&"truth", usize::MAX)?;
    }
    Ok(error)
}

/// The same with each channel in units of the truth's deviation, or of 1 if it has none.
///
/// See [the module](self) for an example.
pub fn nrmse<'a>(forecast: impl Into<Batch<'a>>, truth: impl Into<Batch<'a>>) -> Result<f64> {
    let pair = Pair::new(forecast.into(), truth.into())?;
    pair.error(&pair.units()?)
}

/// One less the squared error over the truth's variance, with all channels pooled.
///
/// See [the module](self) for an example.
pub fn r2<'a>(forecast: impl Into<Batch<'a>>, truth: impl Into<Batch<'a>>) -> Result<f64> {
    let pair = Pair::new(forecast.into(), truth.into())?;
    let (extent, count) = (Extent::of(&pair.truth, &pair.runs, &"truth")?, pair.channels as f64);
    // Measured from the first channel's mean, so that a constant has exactly no spread.
    let offsets = extent.mean.iter().map(|mean| mean - extent.mean[0]);
    let centre = offsets.clone().sum::<f64>() / count;
    let parts = offsets.map(|offset| offset - centre).chain(extent.deviation(&pair.truth, &pair.runs)?);
    let (spread, error) = (parts.fold(0.0, f64::hypot) / count.sqrt(), pair.error(&vec![1.0; pair.channels])?);
    Ok(if spread > 0.0 { 1.0 - (error / spread).powi(2) } else { f64::from(error == 0.0) })
}

/// The steps before the error first reaches `threshold`.
///
/// A step's error is its [`nrmse`], and for a batch the median over the series. NaN in the forecast counts as an
/// infinite error. The longer of the two is cut to the other's length. See [the module](self) for an example.
pub fn valid_prediction_time<'a>(
    forecast: impl Into<Batch<'a>>,
    truth: impl Into<Batch<'a>>,
    threshold: f64,
) -> Result<usize> {
    let (forecast, truth): (Batch, Batch) = (forecast.into(), truth.into());
    let rows = forecast.common_rows(&"forecast")?.min(truth.common_rows(&"truth")?);
    let pair = Pair::new(forecast.map(|series| series.slice(0..rows)), truth.map(|series| series.slice(0..rows)))?;
    let (units, count, mut staged) = (pair.units()?, truth.len(), [Vec::new(), Vec::new()]);
    let mut squares = Vec::new();
    for (turn, (first, piece)) in pair.truth.0[0].pieces().enumerate() {
        // A long batch takes few rows at a time, and most forecasts fail early.
        for start in (first..first + piece.rows()).step_by((1 << 20) / count + 1) {
            let span = start..(first + piece.rows()).min(start + (1 << 20) / count + 1);
            squares.resize(span.len() * count, 0.0);
            for series in 0..count {
                let [ours, theirs] = pair.values(series, span.clone(), &mut staged);
                let rows = ours.chunks_exact(units.len()).zip(theirs.chunks_exact(units.len()));
                for (square, (ours, theirs)) in squares[series..].iter_mut().step_by(count).zip(rows) {
                    let errors = ours.iter().zip(theirs).zip(&units).map(|((a, b), unit)| ((a - b) / unit).powi(2));
                    *square = errors.sum::<f64>().min(f64::INFINITY);
                }
                work::check_at(series)?;
            }
            let fails = |squares: &mut [f64]| median_root(squares) >= threshold * (units.len() as f64).sqrt();
            if let Some(step) = squares.chunks_exact_mut(count).position(fails) {
                return Ok(start + step);
            }
            work::check_at(turn)?;
        }
    }
    Ok(rows)
}

fn median_root(squares: &mut [f64]) -> f64 {
    if let [only] = squares {
        return only.sqrt();
    }
    let count = squares.len();
    let (lower, &mut middle, _) = squares.select_nth_unstable_by(count / 2, f64::total_cmp);
    let other = if count % 2 == 1 { middle } else { lower.iter().copied().fold(0.0, f64::max) };
    middle.sqrt().midpoint(other.sqrt())
}

struct Pair<'a> {
    forecast: Batch<'a>,
    truth: Batch<'a>,
    runs: Runs,
    channels: usize,
}

impl<'a> Pair<'a> {
    fn new(forecast: Batch<'a>, truth: Batch<'a>) -> Result<Self> {
        let shape = |batch: &Batch| {
            let channels = batch.0.first().map_or(0, Series::channels);
            batch.common_rows(&"a score").map(|rows| (batch.len(), rows, channels))
        };
        let (ours, theirs @ (count, rows, channels)) = (shape(&forecast)?, shape(&truth)?);
        require!(
            ours == theirs && rows.min(channels) > 0,
            "forecast and truth must have one shape, and not be empty; as (batch, time, channels) they are {ours:?} and {theirs:?}"
        );
        forecast.check_shape(&"forecast", count, channels)?;
        truth.check_shape(&"truth", count, channels)?;
        Ok(Self { runs: Runs::whole(&truth), forecast, truth, channels })
    }

    fn values<'s>(
        &'s self,
        series: usize,
        rows: std::ops::Range<usize>,
        staged: &'s mut [Vec<f64>; 2],
    ) -> [&'s [f64]; 2] {
        let [ours, theirs] = staged;
        [(&self.forecast, ours), (&self.truth, theirs)]
            .map(|(batch, staged)| batch.0[series].slice(rows.clone()).flattened(staged))
    }

    /// Each channel's deviation, or 1.
    fn units(&self) -> Result<Vec<f64>> {
        let deviation = Extent::of(&self.truth, &self.runs, &"truth")?.deviation(&self.truth, &self.runs)?;
        Ok(deviation.into_iter().map(|deviation| if deviation > 0.0 { deviation } else { 1.0 }).collect())
    }

    /// The root mean square error in these units. If its square cannot be held, it is summed again in others.
    fn error(&self, units: &[f64]) -> Result<f64> {
        let factor = match self.mean_square(units, 1.0)? {
            ..1e-250 => 1e200,
            1e250.. => 1e-200,
            square => return Ok(square.sqrt()),
        };
        Ok(self.mean_square(units, factor)?.sqrt() / factor)
    }

    fn mean_square(&self, units: &[f64], factor: f64) -> Result<f64> {
        let (units, mut staged) = (units.repeat(stripe(self.channels)), [Vec::new(), Vec::new()]);
        let (mut sums, mut turns) = (vec![0.0; units.len()], 0..);
        for (series, truth) in self.truth.0.iter().enumerate() {
            for ((first, piece), turn) in truth.pieces().zip(&mut turns) {
                let [ours, theirs] = self.values(series, first..first + piece.rows(), &mut staged);
                vectorized!(|_simd| {
                    for (ours, theirs) in ours.chunks(units.len()).zip(theirs.chunks(units.len())) {
                        for ((sum, unit), (a, b)) in sums.iter_mut().zip(&units).zip(ours.iter().zip(theirs)) {
                            *sum += ((a - b) / unit * factor).powi(2);
                        }
                    }
                });
                work::check_at(turn)?;
            }
        }
        Ok(sums.iter().sum::<f64>() / (self.runs.rows() * self.channels) as f64)
    }
}
