//! A fitted estimator on other data: one-step predictions, backtests and scores.

use ndarray::{Array2, Array3, ArrayView2, Axis, azip};

use super::Forecaster;
use super::data::{Data, Excerpt, SERIES, Usable};
use super::frame::warped;
use super::law::Law;
use super::roll::Start;
use super::tracker::Tracker;
use super::validation::{Exam, attempt, spread_over, truth_after};
use crate::error::{Result, counted, require};
use crate::work;

/// The most origins in a backtest.
const ORIGINS: usize = 256;

/// Rows that one thread predicts at a time.
const LEAF: usize = 1 << 15;

/// Forecasts from origins spread over a series, beside what happened. The model is not refitted.
///
/// ```
/// # let (model, lorenz) = (ngrc::doctest::forecaster()?, ngrc::doctest::lorenz()?);
/// let backtest = model.backtest(&lorenz, 10)?;
/// assert!(backtest.rmse[(9, 0)] < 0.1 * backtest.last_value_rmse[(9, 0)]);
/// assert!(model.score(&lorenz)? > 1.0 && model.predict(&lorenz)?[(0, 0, 0)].is_nan());
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backtest {
    /// The series, and the first forecast row, of each origin.
    pub origins: Vec<(usize, usize)>,
    /// Shaped `(origins, horizon, channels)`. One that diverged is NaN from there on.
    pub forecasts: Array3<f64>,
    /// The same shape, with NaN in gaps.
    pub truth: Array3<f64>,
    /// The root mean square error at each step and channel. It is infinite once any forecast has diverged.
    pub rmse: Array2<f64>,
    /// The same for repeating the last value.
    pub last_value_rmse: Array2<f64>,
}

impl Law {
    /// Writes the predictions for the rows from `first` on, in the model's units.
    fn predict_rows(&self, data: &Data, series: usize, first: usize, out: &mut [f64]) -> Result<()> {
        let (frame, reach) = (self.frame(), self.form.reach());
        let (mut tracker, mut buffer) = (Tracker::new(self, false)?, vec![0.0; frame.channels]);
        let (mut complete, mut tracking) = (0, false);
        for row in first.saturating_sub(reach)..first + out.len() / frame.outputs() {
            if tracking {
                tracker.follow(data, series, row, &mut buffer)?;
            } else if complete >= reach {
                tracker.start(data, series, row);
                if frame.infers {
                    tracker.predict().map(drop)?
                } else {
                    tracker.follow(data, series, row, &mut buffer)?
                }
                tracking = true;
            }
            if let Some(out) = row.checked_sub(first).map(|row| &mut out[row * frame.outputs()..][..frame.outputs()]) {
                if tracking { out.copy_from_slice(&tracker.prediction) } else { out.fill(f64::NAN) }
            }
            if tracking {
                // An inferring model feeds nothing back, so a gap just passes through its window.
                (tracking, complete) = (frame.infers || tracker.prediction.iter().all(|value| value.is_finite()), 0);
            }
            if !tracking {
                complete = if data.is_complete(series, row) { complete + 1 } else { 0 };
                work::check_at(row)?;
            }
        }
        Ok(())
    }
}

impl Forecaster {
    fn checked(&self, data: &Data, with_y: bool) -> Result<(Usable, Option<Excerpt>)> {
        let frame = self.law().frame();
        data.check_shape(frame.widths(with_y), SERIES)?;
        for drivers in data.drivers.iter().flat_map(|drivers| &drivers.0) {
            frame.check_drivers("drivers", (0..drivers.rows()).flat_map(|row| drivers.row(row)))?;
        }
        Ok((data.usable(SERIES)?, warped(data, &frame.bends)?))
    }

    /// A row for each row: `y`, or else that row as predicted from those before it. It is NaN until the window fills.
    ///
    /// See [`Backtest`] for an example.
    pub fn predict<'a>(&self, data: impl Into<Data<'a>>) -> Result<Array3<f64>> {
        let (data, law) = (data.into(), self.law());
        let (rows, outputs) = (data.series.common_rows(&"series")?, law.frame().outputs());
        law.afford(data.series.len(), rows)?;
        let (usable, copy) = self.checked(&data, false)?;
        let inner = data.or_copy(&copy);
        let mut out = law.allocate(inner.series.len(), rows)?;
        // Only a filter, or a gap that is bridged, carries anything further than a window.
        let leaf = if law.noise.is_none() && usable.gaps == 0 { LEAF } else { rows.max(1) };
        let all = out.as_slice_mut().unwrap_or_default().chunks_mut(rows.max(1) * outputs).enumerate();
        let pieces = all.flat_map(|(series, out)| {
            out.chunks_mut(leaf * outputs).enumerate().map(move |(piece, out)| (series, piece * leaf, out))
        });
        work::map(pieces.collect(), inner.rows().saturating_mul(500 + law.value()?.cost()), |(series, first, out)| {
            law.predict_rows(&inner, series, first, out).map(|()| law.frame().unwarp(out))
        })?;
        Ok(out)
    }

    /// Forecasts `horizon` rows from each of up to 256 origins in `data`.
    ///
    /// See [`Backtest`] for an example.
    pub fn backtest<'a>(&self, data: impl Into<Data<'a>>, horizon: usize) -> Result<Backtest> {
        let (data, law) = (data.into(), self.law());
        require!(!law.frame().infers, "this model infers y, and does not forecast; call score or predict");
        require!(horizon >= 1, "horizon must be at least 1, got 0");
        let ((usable, copy), reach) = (self.checked(&data, false)?, law.form.reach());
        let starts =
            spread_over(&usable.within(reach, |series| 0..(data.length(series) + 1).saturating_sub(horizon)), ORIGINS);
        require!(
            !starts.is_empty(),
            "series has {}, but a backtest needs {reach} without a gap and then horizon={horizon} more",
            counted(data.longest(), "row")
        );
        law.afford(3 * starts.len(), horizon)?;
        let mut forecasts = attempt(law, &data.or_copy(&copy), &starts, horizon, &mut None)?;
        law.deliver(forecasts.as_slice_mut().unwrap_or_default(), horizon, crate::OnDivergence::Nan)?;
        let (truth, frame) = (truth_after(&data, &starts, horizon)?, law.frame());
        // Errors are summed in units of each channel's size, so that their squares can be held.
        let mut units = frame.inputs.extent.sizes().take(frame.channels).collect::<Vec<_>>();
        frame.unwarp(&mut units);
        units.iter_mut().for_each(|unit| *unit = if unit.is_normal() { unit.abs() } else { 1.0 });
        let scales = Array2::from_shape_fn((horizon, frame.channels), |(_, c)| 1.0 / units[c]);
        let [mut ours, mut naive, mut counts] = [(); 3].map(|()| Array2::<f64>::zeros(scales.dim()));
        for (origin, &Start { series, row }) in starts.iter().enumerate() {
            let last: Vec<f64> = data.series.0[series].row(row - 1).collect();
            let (truth, last) = (truth.index_axis(Axis(0), origin), last.repeat(horizon));
            let last = ArrayView2::from_shape(scales.dim(), &last).unwrap_or(truth);
            for (sums, forecast) in [(&mut ours, forecasts.index_axis(Axis(0), origin)), (&mut naive, last)] {
                azip!((sum in sums, &forecast in forecast, &truth in truth, &scale in &scales) {
                    let square = ((forecast - truth) * scale).powi(2);
                    *sum += if truth.is_nan() { 0.0 } else if square.is_nan() { f64::INFINITY } else { square };
                });
            }
            azip!((count in &mut counts, truth in truth) *count += f64::from(!truth.is_nan()));
            work::check()?;
        }
        let [rmse, last_value_rmse] = [ours, naive].map(|sums| (sums / &counts).sqrt() / &scales);
        Ok(Backtest {
            origins: starts.iter().map(|start| (start.series, start.row)).collect(),
            forecasts,
            truth,
            rmse,
            last_value_rmse,
        })
    }

    /// Higher is better. For `y` it is R², and otherwise [`Candidate::score`](crate::Candidate::score) on rollouts over `data`.
    ///
    /// See [`Backtest`] for an example.
    pub fn score<'a>(&self, data: impl Into<Data<'a>>) -> Result<f64> {
        let (data, law) = (data.into(), self.law());
        let (usable, copy) = self.checked(&data, true)?;
        let runs = usable.after(law.form.reach());
        require!(
            runs.rows() > 0,
            "series has {}, but a score needs over {} without a gap",
            counted(data.longest(), "row"),
            law.form.reach()
        );
        let Some(y) = &data.y else {
            let spread = crate::extent::Extent::of(&data.series, &runs, &"series")?.deviation(&data.series, &runs)?;
            // The data's own scale serves every model alike, whatever its warp.
            let scales = spread.iter().map(|&deviation| if deviation > 0.0 { 1.0 / deviation } else { 1.0 }).collect();
            let exam = Exam::new(&data, &[runs], 100, scales)?;
            return Ok(exam.score(std::slice::from_ref(law), &data.or_copy(&copy), &mut Vec::new())?.digits());
        };
        let (spread, mut squares) =
            (crate::extent::Extent::of(y, &runs, &"y")?.deviation(y, &runs)?, vec![0.0; law.frame().outputs()]);
        for run in runs.iter() {
            let mut predicted = Array2::zeros((run.rows.len(), squares.len()));
            law.predict_rows(&data, run.series, run.rows.start, predicted.as_slice_mut().unwrap_or_default())?;
            for (c, column) in predicted.axis_iter(Axis(1)).enumerate() {
                let scale = if spread[c] > 0.0 { spread[c] } else { 1.0 };
                squares[c] += run
                    .rows
                    .clone()
                    .zip(column)
                    .map(|(row, ours)| ((ours - y.0[run.series].get(row, c)) / scale).powi(2))
                    .sum::<f64>();
            }
        }
        Ok(1.0 - squares.iter().sum::<f64>() / (runs.rows() * squares.len()) as f64)
    }
}
