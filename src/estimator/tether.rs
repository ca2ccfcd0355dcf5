//! Makes a model stable with extra training rows that lead back to the data.
//!
//! The model is rolled out for a long time. Where it escapes, each window on the way out is told to go
//! where its nearest training window went, closing part of the offset. A row's weight is the inverse
//! square of that offset, so it is no surer than it should be, and barely moves the fit on the data.

use ndarray::{Array2, ArrayView2, Axis, concatenate, s};

use super::data::{Data, Excerpt, Usable};
use super::knowledge::Knowledge;
use super::law::Law;
use super::roll::Start;
use super::validation::spread_over;
use crate::error::Result;
use crate::extent::Extent;
use crate::kernels::vectorized;
use crate::series::{Run, Runs};
use crate::work;

const ROLLOUTS: usize = 64;
const STEPS: usize = 3000;
const ROUNDS: usize = 8;

/// Wide data gets fewer and shorter rollouts, to keep them within this.
const MAX_VALUES: usize = 1 << 21;

/// Escapes that one round learns from, and the steps before each.
const ESCAPES: usize = 12;
const RUN_UP: usize = 60;

/// The offsets, in deviations, at which a window is clearly off the data but still near enough to lead back.
const OFFSETS: std::ops::Range<f64> = 0.02..3.0;

/// The share of an offset that is left after a step.
const KEEP: f64 = 0.7;

/// A tether is as sure as if its error were its offset over this.
const PULL: f64 = 3.0;

/// The factor on that for each round that fails. More steadies sooner, and bends the fit on the data more.
const GROWTH: f64 = 1.4;

/// The training windows that neighbours are found among.
const ANCHORS: usize = 4000;

struct Anchors {
    starts: Vec<Start>,
    /// A row for each standardised tap of the series and the drivers, and a column for each start.
    taps: Array2<f64>,
}

/// The standardised taps of a window of the series and the drivers, which is oldest first.
fn taps_of(law: &Law, window: ArrayView2<f64>) -> Vec<f64> {
    let inputs = &law.frame().inputs;
    let tap = |&lag: &usize| {
        (0..window.ncols())
            .map(move |c| (window[(window.nrows() - 1 - lag, c)] - inputs.extent.mean[c]) / inputs.scale(c))
    };
    law.form.layer.lags().iter().flat_map(tap).collect()
}

impl Anchors {
    fn new(law: &Law, data: &Data, runs: &Runs) -> Result<Self> {
        let starts = spread_over(runs, ANCHORS);
        let launch = law.form.law(law.matrix().as_ref(), false, None).launch(data, &starts, 1)?;
        let mut taps = Array2::zeros((law.form.layer.variables(), starts.len()));
        for (window, mut column) in
            concatenate![Axis(2), launch.windows, launch.drivers].outer_iter().zip(taps.columns_mut())
        {
            column.iter_mut().zip(taps_of(law, window)).for_each(|(tap, value)| *tap = value);
        }
        Ok(Self { starts, taps })
    }

    /// The nearest start, and the root mean square over the taps of its distance.
    fn nearest(&self, law: &Law, window: ArrayView2<f64>) -> (Start, f64) {
        let mut squares = vec![0.0; self.starts.len()];
        for (theirs, ours) in self.taps.rows().into_iter().zip(taps_of(law, window)) {
            vectorized!(|_simd| squares
                .iter_mut()
                .zip(theirs.as_slice().unwrap_or_default())
                .for_each(|(square, theirs)| *square += (theirs - ours).powi(2)));
        }
        let (index, square) = squares
            .iter()
            .enumerate()
            .fold((0, f64::INFINITY), |best, (index, &square)| if square < best.1 { (index, square) } else { best });
        (self.starts[index], (square / law.form.shape().k as f64).sqrt())
    }
}

/// Tethers a fenced law whose training error is `residual`. Gives the share of rollouts that still escape.
pub(crate) fn stabilise(
    data: &Data,
    usable: &Usable,
    mut law: Law,
    mut knowledge: Knowledge,
    residual: f64,
) -> Result<(Law, Knowledge, f64)> {
    let (frame, reach) = (law.form.frame.clone(), law.form.reach());
    let (runs, fence, channels) = (usable.after(reach), frame.fence(), frame.channels);
    // Drivers are known only as far as the data goes.
    let steps = if frame.drivers > 0 { STEPS.min(data.longest()) } else { STEPS }.min(MAX_VALUES / channels).max(1);
    let launch = law.launch(data, &spread_over(&runs, ROLLOUTS.min(MAX_VALUES / channels / steps).max(1)), steps)?;
    let (mut anchors, mut least) = (None, None::<(Law, Knowledge, f64)>);
    for round in 0.. {
        let rollouts = law.rolled(&launch, steps)?;
        let inside = |row: &[f64]| row.iter().zip(&fence).all(|(value, [low, high])| value > low && value < high);
        let escape = |rollout: ArrayView2<f64>| rollout.as_slice()?.chunks_exact(channels).position(|row| !inside(row));
        let escapes: Vec<(usize, usize)> =
            rollouts.outer_iter().enumerate().filter_map(|(index, rollout)| Some((index, escape(rollout)?))).collect();
        let share = escapes.len() as f64 / rollouts.dim().0 as f64;
        if least.as_ref().is_none_or(|least| share < least.2) {
            least = Some((law.clone(), knowledge.clone(), share));
        }
        // A whole row of sites has no near neighbour in any data, so a local model is only tested.
        if escapes.is_empty() || frame.local.is_some() || round == ROUNDS {
            break;
        }
        let anchors = match &anchors {
            Some(anchors) => anchors,
            None => anchors.insert(Anchors::new(&law, data, &runs)?),
        };
        let lead_back = |(index, escape): (usize, usize)| {
            let path =
                concatenate![Axis(0), launch.windows.slice(s![index, .., ..]), rollouts.slice(s![index, ..escape, ..])];
            let path = concatenate![Axis(1), path, launch.drivers.slice(s![index, ..path.nrows(), ..])];
            let mut rows = Vec::new();
            for step in escape.saturating_sub(RUN_UP)..=escape {
                let window = path.slice(s![step..step + reach, ..]);
                let (Start { series, row }, offset) = anchors.nearest(&law, window);
                if OFFSETS.contains(&offset) {
                    let (theirs, mut tether) = (data.series.0[series], Array2::zeros((reach + 1, frame.width() + 1)));
                    tether.slice_mut(s![..reach, ..channels]).assign(&window.slice(s![.., ..channels]));
                    tether
                        .slice_mut(s![1 - frame.driver_lag..reach + 1 - frame.driver_lag, channels..frame.width()])
                        .assign(&window.slice(s![.., channels..]));
                    (0..channels).for_each(|c| {
                        tether[(reach, c)] =
                            theirs.get(row, c) + KEEP * (window[(reach - 1, c)] - theirs.get(row - 1, c))
                    });
                    tether[(reach, frame.width())] =
                        (PULL * GROWTH.powi(round as i32) * if law.noise.is_some() { 1.0 } else { residual } / offset)
                            .powi(2);
                    rows.push(tether);
                }
            }
            work::check().map(|()| rows)
        };
        let chosen = escapes.iter().copied().step_by(escapes.len().div_ceil(ESCAPES)).collect();
        let mut tethers = Excerpt::new([channels, frame.drivers, 0, 1]);
        for tether in work::map(chosen, usize::MAX, lead_back)?.iter().flatten() {
            let part = |columns: std::ops::Range<usize>| tether.slice(s![.., columns]);
            let rows = Data::new(part(0..channels))
                .drivers(part(channels..frame.width()))
                .weights(part(frame.width()..frame.width() + 1));
            tethers.begin().extend(&rows, Run { series: 0, rows: 0..reach + 1 });
        }
        let tethers = tethers.data();
        if tethers.series.is_empty() {
            break;
        }
        let last_rows = (0..tethers.series.len()).map(|series| Run { series, rows: reach..reach + 1 }).collect();
        (law, knowledge) = knowledge.learn(&law, None, 1.0, &tethers, &last_rows, true)?;
    }
    Ok(least.unwrap_or((law, knowledge, 0.0)))
}

/// Whether a law without a fence leaves the data far behind, in a channel that shows no such trend.
pub(crate) fn runs_away(law: &Law, data: &Data, usable: &Usable) -> Result<bool> {
    let (frame, runs) = (law.frame(), usable.after(law.form.reach()));
    let Some(last) = runs.iter().last().filter(|_| !frame.infers) else { return Ok(false) };
    let steps = data.longest().clamp(200, STEPS).min(MAX_VALUES / frame.channels).max(1);
    let forecast =
        law.rolled(&law.launch(data, &[Start { series: last.series, row: last.rows.end }], steps)?, steps)?;
    let (Extent { min, max, .. }, series) = (&frame.inputs.extent, data.series.0[last.series]);
    let leaves = |c: usize| {
        // A steady trend may carry on for many times the data's length.
        let margin =
            (max[c] - min[c]) * (3.0 + 2.0 * steps as f64 / data.longest() as f64) + 1e-6 * frame.inputs.scale(c);
        !forecast.slice(s![0, .., c]).iter().all(|value| (min[c] - margin..=max[c] + margin).contains(value))
    };
    // Growth, or a growing oscillation, shows as ranges that reach ever further on one side.
    let grows = |c: usize| {
        let fifth = |i: usize, side: f64| {
            (i * series.rows() / 5..(i + 1) * series.rows() / 5)
                .map(|row| side * series.get(row, c))
                .fold(f64::NAN, f64::max)
        };
        [1.0, -1.0].into_iter().any(|side| (0..4).all(|i| fifth(i, side) < fifth(i + 1, side)))
    };
    let leaving: Vec<usize> = (0..frame.channels).filter(|&c| leaves(c)).collect();
    Ok(!leaving.is_empty() && 2 * leaving.iter().filter(|&&c| grows(c)).count() < leaving.len())
}
