//! Forecast intervals, from the errors of held-out rollouts.

use ndarray::{ArcArray, Array3, Axis, Ix3, s};
use serde::{Deserialize, Serialize};

use super::data::{Data, Usable};
use super::law::Law;
use super::validation::{Folds, attempt, is_recurrent, spread_over, truth_after};
use crate::error::{Result, require};
use crate::series::Runs;
use crate::work;

const STARTS: usize = 384;
const MAX_HORIZON: usize = 800;

/// Wide data gets fewer starts, to keep its forecasts within this.
const MAX_VALUES: usize = 1 << 22;

/// The coverages at which errors are kept. Others are interpolated.
const LEVELS: [f64; 12] = [0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975, 0.99];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    /// Steps ahead, from 1.
    horizons: Vec<usize>,
    /// For each of those, each channel and each level, the size of the error in the model's units.
    #[serde(with = "crate::tensor")]
    errors: ArcArray<f64, Ix3>,
    /// Whether errors stop growing at the size of the data.
    saturates: bool,
}

/// Close to the size that a standard normal value stays under with this chance.
fn normal_size(coverage: f64) -> f64 {
    (-1.6 * (1.0 - coverage * coverage).ln()).sqrt()
}

/// The value under which a new draw falls with the chance `level`, given sorted ones.
fn quantile(sorted: &[f64], level: f64) -> f64 {
    let (count, place) = (sorted.len(), level * (sorted.len() + 1) as f64);
    match place as usize {
        0 => sorted[0] * place,
        rank if rank < count => sorted[rank - 1] + place.fract() * (sorted[rank] - sorted[rank - 1]),
        _ => sorted[count - 1] * normal_size(level) / normal_size(count as f64 / (count + 1) as f64),
    }
}

impl Calibration {
    /// From each fold's law, on its held-out rows of `data`, which is in their units.
    ///
    /// Errors on `noiseless` data are all the model's own, so they shrink when it is refitted on the held-out rows too.
    pub fn of(laws: &[Law], data: &Data, usable: &Usable, folds: &Folds, noiseless: bool) -> Result<Self> {
        // A random walk crosses its mean a few times too.
        let (saturates, refitted) = (is_recurrent(data, usable, folds, 20)?, if noiseless { 0.7 } else { 1.0 });
        let (frame, reach) = (laws[0].frame(), laws[0].form.reach());
        let held: Vec<Runs> = (0..folds.len()).map(|fold| usable.within(reach, folds.held(fold))).collect();
        let rows: usize = held.iter().map(Runs::rows).sum();
        require!(
            rows >= 4,
            "an interval needs at least 4 held-out windows, but the training data gave {rows}; fit on more rows"
        );
        let horizon = (rows.min(data.longest()) * 2 / 3).clamp(1, MAX_HORIZON);
        let mut misses = Vec::new();
        for (law, runs) in laws.iter().zip(&held).filter(|(_, runs)| runs.rows() > 0) {
            let starts = spread_over(runs, (STARTS.min(MAX_VALUES / horizon / frame.channels) / laws.len()).max(1));
            let mut miss = truth_after(data, &starts, horizon)?;
            ndarray::Zip::indexed(&mut miss).and(&attempt(law, data, &starts, horizon, &mut None)?).for_each(
                |(_, _, c), miss, &forecast| {
                    // A forecast that diverged counts as wrong by the data's whole range.
                    let range = frame.inputs.extent.max[c] - frame.inputs.extent.min[c];
                    *miss = if forecast.is_nan() { range + 0.0 * *miss } else { (*miss - forecast).abs() };
                },
            );
            misses.push(miss);
        }
        // The sites of a local model are all alike.
        let pooled = frame.channels / frame.readouts();
        let (mut horizons, mut errors) = (Vec::new(), Vec::new());
        for ahead in std::iter::successors(Some(1_usize), |ahead| Some(ahead + 1 + ahead / 12))
            .take_while(|&ahead| ahead <= horizon)
        {
            let known = |c| {
                misses
                    .iter()
                    .flat_map(move |miss| miss.slice(s![.., ahead - 1, c..c + pooled]))
                    .copied()
                    .filter(|miss| !miss.is_nan())
                    .collect::<Vec<_>>()
            };
            let mut sizes: Vec<Vec<f64>> = (0..frame.readouts()).map(known).collect();
            if sizes.iter().any(|sizes| sizes.len() < if ahead == 1 { 1 } else { 8 }) {
                break;
            }
            // Rollouts that overlap share their errors, so few independent ones understate the spread.
            let overlap = 1.0 + if saturates { 1.0 } else { 1.8 } * (ahead - 1) as f64 / rows as f64;
            for sizes in &mut sizes {
                sizes.sort_by(f64::total_cmp);
                errors.extend(LEVELS.map(|level| refitted * overlap * quantile(sizes, level)));
            }
            horizons.push(ahead);
        }
        let errors =
            Array3::from_shape_vec((horizons.len(), frame.readouts(), LEVELS.len()), errors).unwrap_or_default();
        Ok(Self { horizons, errors: errors.into(), saturates })
    }

    /// An interval's half-width for each of `horizon` steps and each readout, in the model's units.
    pub fn half_widths(&self, law: &Law, horizon: usize, coverage: f64) -> Result<Vec<f64>> {
        let upper = LEVELS.partition_point(|&level| level < coverage).clamp(1, LEVELS.len() - 1);
        let [low, high, size] = [LEVELS[upper - 1], LEVELS[upper], coverage].map(normal_size);
        let known = self.errors.map_axis(Axis(2), |errors| match (errors[upper - 1], errors[upper]) {
            (below, _) if size < low => below * size / low,
            (_, above) if size > high => above * size / high,
            (below, above) => below + (above - below) * (size - low) / (high - low),
        });
        let (last, longest) = (self.horizons.len() - 1, self.horizons[self.horizons.len() - 1] as f64);
        let middle = self.horizons.partition_point(|&ahead| 3 * ahead < self.horizons[last]);
        let width = |ahead: usize, c: usize| {
            let next = self.horizons.partition_point(|&known| known < ahead);
            if let Some(&later) = self.horizons.get(next) {
                let earlier = next.saturating_sub(1);
                let share = (later - ahead) as f64 / (later - self.horizons[earlier]).max(1) as f64;
                return known[(next, c)] + share * (known[(earlier, c)] - known[(next, c)]);
            }
            // Past the held-out rows the errors go on growing as they did: by a power of time, or, if faster than its square, exponentially.
            let (growth, from) = ((known[(last, c)] / known[(middle, c)]).ln(), self.horizons[middle] as f64);
            let (power, ahead) = (growth / (longest / from).ln(), ahead as f64);
            let grown = match self.saturates && power > 2.0 {
                true => known[(last, c)] * (growth.min(50.0) * (ahead - longest) / (longest - from)).min(600.0).exp(),
                false => known[(last, c)] * (ahead / longest).powf(if power > 0.5 { power.min(2.0) } else { 0.5 }),
            };
            // A linear forecast fades to the mean, while a chaotic one goes on as another sample of the series.
            let ceiling =
                size * law.frame().inputs.deviation[c] * if law.fenced { std::f64::consts::SQRT_2 } else { 1.0 };
            if self.saturates { grown.min(ceiling.max(known[(last, c)])) } else { grown }
        };
        let mut widths = Vec::with_capacity(horizon * known.ncols());
        for ahead in 1..=horizon {
            widths.extend((0..known.ncols()).map(|c| width(ahead, c)));
            work::check_at(ahead)?;
        }
        Ok(widths)
    }

    /// Whether one that was read from a file suits a model of so many channels.
    pub fn suits(&self, channels: usize) -> bool {
        let rising = self.horizons.first() == Some(&1)
            && self.horizons.windows(2).all(|pair| pair[0] < pair[1] && pair[1] <= MAX_HORIZON);
        rising && self.errors.dim() == (self.horizons.len(), channels, LEVELS.len())
    }
}
