//! Held-out rows, and the score of rollouts over them.
//!
//! One-step error chooses badly, since it cannot see instability. A score is the logarithm of the error
//! so far, averaged over horizons from one step to hundreds, so each stage of a forecast counts alike.

use std::ops::Range;

use ndarray::Array3;

use super::data::{Data, Usable};
use super::law::Law;
use super::roll::{Launch, Start};
use super::tracker::Tracker;
use crate::error::Result;
use crate::series::Runs;

/// Longer rollouts see slower faults, and cost more.
const MAX_HORIZON: usize = 400;
/// Wide data gets fewer starts, to keep its forecasts within this.
const MAX_VALUES: usize = 1 << 18;
const CHECKPOINTS: usize = 16;

/// An error, in deviations, at which a forecast has nothing left to say. Worse ones count the same.
const USELESS: f64 = 1.0;

/// A forecast holds until its error passes this many deviations.
pub(crate) const HOLDS: f64 = 0.4;

/// Stretches of time that are scored apart, to show how much a score varies.
const BLOCKS: usize = 8;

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
pub(crate) fn truth_after(data: &Data, starts: &[Start], horizon: usize) -> Array3<f64> {
    let targets = data.y.as_ref().unwrap_or(&data.series);
    let mut truth = Array3::from_elem((starts.len(), horizon, targets.0[0].channels()), f64::NAN);
    for (&Start { series, row }, rows) in starts.iter().zip(truth.outer_iter_mut()) {
        let driven =
            |row: &usize| data.drivers.as_ref().is_none_or(|drivers| drivers.0[series].row(*row).all(f64::is_finite));
        let (known, rows) = (
            (row..data.length(series).min(row + horizon)).take_while(driven).count(),
            rows.into_slice().unwrap_or_default(),
        );
        targets.0[series].slice(row..row + known).for_each(|i, value| rows[i] = value);
    }
    truth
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

#[derive(Clone, Debug)]
pub(crate) struct Score {
    /// Lower is better. A difference of 0.1 is about 10% of the error.
    pub value: f64,
    blocks: [f64; BLOCKS],
    /// The mean steps for which a forecast held, up to the horizon.
    pub held: f64,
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
    /// About `count` starts from the groups of rows. The horizon suits how many of those rows follow one another.
    pub fn new(data: &Data, groups: &[Runs], count: usize, scales: Vec<f64>) -> Self {
        let rows: usize = groups.iter().map(Runs::rows).sum();
        let horizon = if data.y.is_some() {
            1
        } else {
            (rows.min(data.longest()) / (2 + 2 * groups.len() / 3))
                .clamp(1, super::knob("H", MAX_HORIZON as f64) as usize)
        };
        // Short rollouts are cheap and noisy, so there are more of them.
        let count =
            (count * (MAX_HORIZON / horizon).clamp(1, 32)).min(MAX_VALUES / horizon / scales.len()).max(groups.len());
        let starts: Vec<_> = groups.iter().map(|runs| spread_over(runs, count / groups.len())).collect();
        Self {
            truths: starts.iter().map(|starts| truth_after(data, starts, horizon)).collect(),
            starts,
            horizon,
            scales,
        }
    }

    /// Scores each group's law on `data`, which is in their units. `launches` keeps their windows for laws of the same taps.
    pub fn score(&self, laws: &[Law], data: &Data, launches: &mut Vec<Option<Launch>>) -> Result<Score> {
        let mut checkpoints: Vec<usize> = (0..CHECKPOINTS)
            .map(|j| {
                ((self.horizon - 1) as f64 * (j as f64 / (CHECKPOINTS - 1) as f64).powf(super::knob("SPACE", 2.0)))
                    as usize
            })
            .collect();
        checkpoints.dedup();
        // A power mean over the starts. The square root keeps a few lost forecasts from deciding a chaotic system's score.
        let power = if self.horizon == 1 { 2.0 } else { super::knob("POWER", 0.5) };
        let (total, mut sums) = (self.starts.iter().map(Vec::len).sum::<usize>(), [[(0.0, 0.0); CHECKPOINTS]; BLOCKS]);
        let (mut held, mut firsts) = (0, Vec::with_capacity(total));
        let (mut lasting, mut escaped, cap) = ([(0.0, 0.0); BLOCKS], 0, super::knob("CAP", USELESS));
        launches.resize_with(laws.len(), || None);
        for (((law, starts), truths), launch) in laws
            .iter()
            .zip(&self.starts)
            .zip(&self.truths)
            .zip(launches)
            .filter(|(((_, starts), _), _)| !starts.is_empty())
        {
            let mut forecasts = attempt(law, data, starts, self.horizon, launch)?;
            let (forecasts, length) = (forecasts.as_slice_mut().unwrap_or_default(), self.horizon * self.scales.len());
            let fence = if law.fenced { law.frame().fence() } else { Vec::new() };
            let escapes = |forecast: &&[f64]| {
                forecast[length - 1].is_nan()
                    || (law.fenced && forecast.chunks_exact(fence.len()).any(|row| super::roll::touches(row, &fence)))
            };
            escaped += forecasts.chunks_exact(length).filter(escapes).count();
            law.frame().unwarp(forecasts);
            for (forecast, truth) in
                forecasts.chunks_exact(length).zip(truths.as_slice().unwrap_or_default().chunks_exact(length))
            {
                let (sums, lasting, mut worst) =
                    (&mut sums[firsts.len() * BLOCKS / total], &mut lasting[firsts.len() * BLOCKS / total], 0.0_f64);
                lasting.1 += 1.0;
                let (mut squares, mut count, mut next, mut lost) = (0.0, 0.0, 0, self.horizon);
                for (step, (ours, theirs)) in
                    forecast.chunks_exact(self.scales.len()).zip(truth.chunks_exact(self.scales.len())).enumerate()
                {
                    let known = !theirs.iter().any(|value| value.is_nan());
                    if known {
                        let square = ours
                            .iter()
                            .zip(theirs)
                            .zip(&self.scales)
                            .map(|((a, b), scale)| ((a - b) * scale).powi(2))
                            .sum::<f64>()
                            / theirs.len() as f64;
                        let square = square.min(100.0);
                        (squares, count) = (squares + square, count + 1.0);
                        lost = if square > HOLDS * HOLDS { lost.min(step) } else { lost };
                        worst = worst.max(square / (HOLDS * HOLDS));
                    }
                    lasting.0 += 1.0 / (1.0 + worst * worst);
                    if step == 0 {
                        firsts.push(squares.sqrt());
                    }
                    if checkpoints.get(next) == Some(&step) {
                        if known {
                            let error =
                                (squares / count).sqrt().clamp(1e-17, if self.horizon == 1 { 10.0 } else { cap });
                            sums[next] = (sums[next].0 + error.powf(power), sums[next].1 + 1.0);
                        }
                        next += 1;
                    }
                }
                held += lost;
            }
        }
        let mean_log = |blocks: &[[(f64, f64); CHECKPOINTS]]| {
            let pooled = (0..checkpoints.len())
                .map(|j| blocks.iter().fold((0.0, 0.0), |(sum, count), block| (sum + block[j].0, count + block[j].1)));
            let logs: Vec<f64> =
                pooled.filter(|(_, count)| *count > 0.0).map(|(sum, count)| (sum / count).ln() / power).collect();
            logs.iter().sum::<f64>() / logs.len() as f64
        };
        let brevity = |blocks: &[(f64, f64)]| {
            if self.horizon == 1 {
                0.0
            } else {
                -super::knob("LAST", 1.0)
                    * ((1.0 + blocks.iter().map(|b| b.0).sum::<f64>() / blocks.iter().map(|b| b.1).sum::<f64>())
                        / (1 + self.horizon) as f64)
                        .ln()
            }
        };
        firsts.sort_by(f64::total_cmp);
        let first = [
            (firsts.iter().map(|error| error * error).sum::<f64>() / total as f64).sqrt(),
            firsts.get(total / 2).copied().unwrap_or(0.0),
        ];
        Ok(Score {
            value: mean_log(&sums) + brevity(&lasting) + super::knob("ESCV", 0.5) * escaped as f64 / total as f64,
            blocks: std::array::from_fn(|block| mean_log(&sums[block..=block]) + brevity(&lasting[block..=block])),
            held: held as f64 / total as f64,
            first,
        })
    }
}
