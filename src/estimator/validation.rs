//! Held-out rows, and rollouts over them.

use std::ops::Range;

use ndarray::Array3;

use super::data::{Data, Usable};
use super::law::Law;
use super::roll::{Launch, Start, touches};
use super::score::{Score, Tally};
use super::tracker::Tracker;
use crate::error::Result;
use crate::extent::Extent;
use crate::series::Runs;
use crate::work;

/// Longer rollouts see slower faults, and cost more.
pub(crate) const MAX_HORIZON: usize = 400;

/// Steps over all the rollouts of an exam. Shorter ones are noisier, so there are more of them.
const STEPS: usize = 12_800;

/// Wide data gets fewer starts, to keep its forecasts within this.
const MAX_VALUES: usize = 1 << 18;

/// Below this many rows one split is too noisy, and three expanding ones cover the later half.
const AMPLE: usize = 2000;

/// Series at least this long are each cut in time. Shorter ones are held out whole.
const CUT_EACH: usize = 200;

/// Each series' first held-out row in each fold, and then its length. A fold trains on the rows before its cut.
pub(crate) struct Folds(Vec<Vec<usize>>);

impl Folds {
    pub fn new(data: &Data, usable: &Usable) -> Self {
        let (count, rows) = (data.series.len(), usable.after(1));
        let shares: &[f64] = if rows.rows() < AMPLE { &[0.5, 0.67, 0.84, 1.0] } else { &[0.75, 1.0] };
        let cuts = |&share: &f64| -> Vec<usize> {
            let place = (share * rows.rows() as f64) as usize;
            let cut = |series| match rows.within(place..place + 1).next() {
                Some(_) if count > 1 && rows.rows() >= CUT_EACH * count => {
                    (share * data.length(series) as f64) as usize
                }
                Some(run) if run.series == series => run.rows.start,
                Some(run) if run.series < series => 0,
                _ => data.length(series),
            };
            (0..count).map(cut).collect()
        };
        Self(shares.iter().map(cuts).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len() - 1
    }

    /// The rows that a fold trains on.
    pub fn before(&self, fold: usize) -> impl Fn(usize) -> Range<usize> + '_ {
        move |series| 0..self.0[fold][series]
    }

    /// The rows that a fold holds out, and the next one adds to its training.
    pub fn held(&self, fold: usize) -> impl Fn(usize) -> Range<usize> + '_ {
        move |series| self.0[fold][series]..self.0[fold + 1][series]
    }
}

/// Whether the held-out rows keep to the range of those before them, and cross its mean at least `returns` times.
pub(crate) fn is_recurrent(data: &Data, usable: &Usable, folds: &Folds, returns: usize) -> Result<bool> {
    let (early, late) =
        (usable.within(0, folds.before(0)), usable.within(0, |series| folds.before(0)(series).end..usize::MAX));
    if early.rows() == 0 || late.rows() == 0 || data.y.is_some() {
        return Ok(false);
    }
    let (early, late) = (Extent::of(&data.series, &early, &"series")?, Extent::of(&data.series, &late, &"series")?);
    let whole = usable.after(1);
    let keeps = |c: usize| {
        let (range, centre) = (early.max[c] - early.min[c], early.mean[c]);
        let side = |series: usize, row| data.series.0[series].get(row, c) > centre;
        let crossings: usize = whole
            .iter()
            .map(|run| run.rows.clone().filter(|&row| side(run.series, row) != side(run.series, row - 1)).count())
            .sum();
        range == 0.0
            || (late.min[c] >= early.min[c] - 0.5 * range
                && late.max[c] <= early.max[c] + 0.5 * range
                && (late.mean[c] - centre).abs() < 0.3 * range
                && crossings >= returns)
    };
    Ok(2 * (0..early.mean.len()).filter(|&c| keeps(c)).count() > early.mean.len())
}

/// Up to `count` rows, evenly spread over `runs`.
pub(crate) fn spread_over(runs: &Runs, count: usize) -> Vec<Start> {
    let count = count.min(runs.rows());
    let places = (0..count).map(|i| i * runs.rows() / count);
    places
        .filter_map(|place| runs.within(place..place + 1).next())
        .map(|run| Start { series: run.series, row: run.rows.start })
        .collect()
}

/// What happened after each start, with NaN where that is not known.
pub(crate) fn truth_after(data: &Data, starts: &[Start], horizon: usize) -> Result<Array3<f64>> {
    let targets = data.y.as_ref().unwrap_or(&data.series);
    let mut truth = Array3::zeros((starts.len(), horizon, targets.0[0].channels()));
    for (&Start { series, row }, rows) in starts.iter().zip(truth.outer_iter_mut()) {
        let driven =
            |row: &usize| data.drivers.as_ref().is_none_or(|drivers| drivers.0[series].row(*row).all(f64::is_finite));
        let (known, rows) = (
            (row..data.length(series).min(row + horizon)).take_while(driven).count(),
            rows.into_slice().unwrap_or_default(),
        );
        targets.0[series].slice(row..row + known).for_each(|i, value| rows[i] = value);
        rows[known * targets.0[0].channels()..].fill(f64::NAN);
        work::check()?;
    }
    Ok(truth)
}

/// A law's forecasts from `starts`, or its `y` at them, in its own units.
pub(crate) fn attempt(
    law: &Law,
    data: &Data,
    starts: &[Start],
    horizon: usize,
    launch: &mut Option<Launch>,
) -> Result<Array3<f64>> {
    if !law.frame().infers {
        let launch = match launch {
            Some(launch) => launch,
            None => launch.insert(law.launch(data, starts, horizon)?),
        };
        return law.rolled(launch, horizon);
    }
    let (mut tracker, mut out) = (Tracker::new(law, false)?, Array3::zeros((starts.len(), 1, law.frame().outputs())));
    for (start, mut out) in starts.iter().zip(out.outer_iter_mut()) {
        tracker.start(data, start.series, start.row);
        out.assign(&ndarray::aview1(tracker.predict()?));
    }
    Ok(out)
}

/// Starts to forecast from, in groups that each have their own law, and what followed them.
pub(crate) struct Exam {
    pub starts: Vec<Vec<Start>>,
    pub horizon: usize,
    /// In the user's units.
    truths: Vec<Array3<f64>>,
    /// The inverse of each output's deviation.
    scales: Vec<f64>,
}

impl Exam {
    /// Starts spread over the groups of rows. The horizon is at most `longest`, and suits how many of those rows follow one another.
    pub fn new(data: &Data, groups: &[Runs], longest: usize, scales: Vec<f64>) -> Result<Self> {
        let rows: usize = groups.iter().map(Runs::rows).sum();
        let horizon = if data.y.is_some() {
            1
        } else {
            (rows.min(data.longest()) / (2 + 2 * groups.len() / 3)).clamp(1, longest)
        };
        let count = ((STEPS / horizon).min(1024).next_multiple_of(32))
            .min(MAX_VALUES / horizon / scales.len())
            .max(groups.len());
        let starts: Vec<_> = groups.iter().map(|runs| spread_over(runs, count / groups.len())).collect();
        let truths = starts.iter().map(|starts| truth_after(data, starts, horizon)).collect::<Result<_>>()?;
        Ok(Self { truths, starts, horizon, scales })
    }

    /// Scores each group's law on `data`, which is in their units. `launches` keeps their windows for laws of the same taps.
    pub fn score(&self, laws: &[Law], data: &Data, launches: &mut Vec<Option<Launch>>) -> Result<Score> {
        let mut tally = Tally::new(&self.scales, self.starts.iter().map(Vec::len).sum(), self.horizon);
        let length = self.horizon * self.scales.len();
        launches.resize_with(laws.len(), || None);
        for (group, law) in laws.iter().enumerate().filter(|(group, _)| !self.starts[*group].is_empty()) {
            // Compiled forms are large, so they go with this copy and are not kept with each candidate.
            let (law, fence) = (law.with_weights(law.matrix().as_ref()), law.frame().fence());
            let mut forecasts = attempt(&law, data, &self.starts[group], self.horizon, &mut launches[group])?;
            let truths = self.truths[group].as_slice().unwrap_or_default().chunks_exact(length);
            for (forecast, truth) in forecasts.as_slice_mut().unwrap_or_default().chunks_exact_mut(length).zip(truths) {
                let escaped = forecast[length - 1].is_nan()
                    || (law.fenced && forecast.chunks_exact(fence.len()).any(|row| touches(row, &fence)));
                law.frame().unwarp(forecast);
                tally.add(forecast, truth, escaped);
            }
        }
        Ok(tally.score())
    }
}
