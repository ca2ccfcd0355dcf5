//! The units that a model works in: each channel's warp, centre and scale, and what the data spanned.

use serde::{Deserialize, Serialize};

use super::data::{Data, Excerpt, SERIES, Widths};
use super::local::Local;
use crate::error::{Result, require};
use crate::extent::Extent;
use crate::graph::{Spread, Standardize};
use crate::ridge::Merge;
use crate::series::{Batch, Runs};
use crate::work;

/// A channel is warped only if its skewness is above this.
const SKEWED: f64 = 0.5;

/// How far below a channel's minimum its warp starts, in deviations. Less makes the smallest values count for more.
const WARP_MARGIN: f64 = 0.02;

/// How far outside the data's range the fence stands, as a share of it. Nearer rescues more, but cuts off real extremes.
const FENCE_MARGIN: f64 = 0.25;

/// A channel of a smaller range would lose its digits to underflow.
const LEAST_RANGE: f64 = 1e-290;

/// A map that evens out a skewed channel.
///
/// See [`Candidate`](crate::Candidate) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Warp {
    /// The square root of the distance from just below the minimum.
    Sqrt,
    /// Its logarithm.
    Log,
}

/// `warp((x - origin) / unit)`. The minimum maps from 1. Below that it goes on as a straight line, so it always inverts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Bend {
    pub warp: Warp,
    pub origin: f64,
    pub unit: f64,
}

impl Bend {
    pub fn forward(&self, x: f64) -> f64 {
        match (self.warp, (x - self.origin) / self.unit) {
            (Warp::Sqrt, z) if z < 1.0 => 0.5 * (z + 1.0),
            (Warp::Log, z) if z < 1.0 => z - 1.0,
            (Warp::Sqrt, z) => z.sqrt(),
            (Warp::Log, z) => z.ln(),
        }
    }

    pub fn back(&self, w: f64) -> f64 {
        let z = match self.warp {
            Warp::Sqrt if w < 1.0 => 2.0 * w - 1.0,
            Warp::Log if w < 0.0 => w + 1.0,
            Warp::Sqrt => w * w,
            Warp::Log => w.exp(),
        };
        self.origin + self.unit * z
    }
}

/// Some columns' statistics, in the units after any warp.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Columns {
    #[serde(flatten)]
    pub extent: Extent,
    pub deviation: Vec<f64>,
}

impl Columns {
    fn of(parts: &[Option<&Batch>], names: &[&str], runs: &Runs) -> Result<Self> {
        let mut all =
            Self { extent: Extent { min: Vec::new(), max: Vec::new(), mean: Vec::new() }, deviation: Vec::new() };
        for (part, name) in parts.iter().zip(names).filter_map(|(part, name)| Some(((*part)?, name))) {
            let extent = Extent::of(part, runs, name)?;
            require!(
                extent.min.iter().zip(&extent.max).all(|(min, max)| min == max || max - min > LEAST_RANGE),
                "{name} has a channel that varies by under {LEAST_RANGE:e}, too little to compute with; rescale it"
            );
            all.deviation.extend(extent.deviation(part, runs)?);
            all.extent.min.extend(extent.min);
            all.extent.max.extend(extent.max);
            all.extent.mean.extend(extent.mean);
        }
        Ok(all)
    }

    /// Gives each of the first `count` columns the statistics of all of them together.
    fn pool(&mut self, count: usize) -> Result<()> {
        let Extent { min, max, mean } = &mut self.extent;
        let mut each = mean
            .iter()
            .zip(&self.deviation)
            .take(count)
            .map(|(&mean, &deviation)| Spread { count: 1.0, columns: vec![(mean, deviation)] });
        let (centre, deviation) = each.try_fold(Spread { count: 0.0, columns: Vec::new() }, Spread::merge)?.columns[0];
        let (low, high) =
            (min[..count].iter().copied().fold(centre, f64::min), max[..count].iter().copied().fold(centre, f64::max));
        for (values, pooled) in [(min, low), (max, high), (mean, centre), (&mut self.deviation, deviation)] {
            values[..count].fill(pooled);
        }
        Ok(())
    }

    /// What a column is divided by. A constant one is only centred.
    pub fn scale(&self, column: usize) -> f64 {
        if self.deviation[column] < f64::MIN_POSITIVE { 1.0 } else { self.deviation[column] }
    }

    /// The layer that standardises these columns.
    pub fn layer(&self, columns: impl Iterator<Item = usize>) -> Standardize {
        let (mean, std) = columns.map(|column| (self.extent.mean[column], self.scale(column))).unzip();
        Standardize::with(mean, std)
    }

    fn is_sound(&self, width: usize) -> bool {
        let Extent { min, max, mean } = &self.extent;
        [min, max, mean, &self.deviation].iter().all(|values| values.len() == width)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub channels: usize,
    pub drivers: usize,
    pub driver_lag: usize,
    /// Whether the model infers `y`, and does not forecast.
    pub infers: bool,
    pub local: Option<Local>,
    /// For each channel, or empty if none is warped.
    pub bends: Vec<Option<Bend>>,
    /// The channels, then the drivers.
    pub inputs: Columns,
    /// What a target is measured from and in: `y`'s mean and deviation, or zero and the channels' first deviations.
    pub target: Columns,
    /// The rows behind the statistics, less what was forgotten.
    pub rows: f64,
}

impl Frame {
    /// The frame of data that is already warped by `bends`.
    pub fn of(data: &Data, runs: &Runs, settings: &super::Ngrc, bends: Vec<Option<Bend>>) -> Result<Self> {
        let [channels, drivers, ..] = data.widths();
        let mut inputs = Columns::of(&[Some(&data.series), data.drivers.as_ref()], &SERIES, runs)?;
        let (driver_lag, local) = (settings.driver_lag, settings.local());
        if local.is_some() {
            inputs.pool(channels)?;
        }
        let zeros = || vec![0.0; channels];
        let target = match &data.y {
            Some(y) => Columns::of(&[Some(y)], &SERIES[2..], runs)?,
            None => Columns {
                extent: Extent { min: zeros(), max: zeros(), mean: zeros() },
                deviation: inputs.deviation[..channels].to_vec(),
            },
        };
        Ok(Self {
            channels,
            drivers,
            driver_lag,
            infers: data.y.is_some(),
            local,
            bends,
            inputs,
            target,
            rows: runs.rows() as f64,
        })
    }

    pub fn width(&self) -> usize {
        self.channels + self.drivers
    }

    pub fn outputs(&self) -> usize {
        self.target.deviation.len()
    }

    /// The channels that the polynomial takes at each tap: all of them, or a site and its neighbours.
    pub fn seen(&self) -> usize {
        self.local.map_or(self.channels, |local| local.span())
    }

    /// Those, and the drivers.
    pub fn tapped(&self) -> usize {
        self.seen() + self.drivers
    }

    /// The column of the inputs whose statistics one of those has.
    pub fn column(&self, tapped: usize) -> usize {
        if tapped < self.seen() { tapped.min(self.channels - 1) } else { tapped - self.seen() + self.channels }
    }

    /// The polynomial's outputs.
    pub fn readouts(&self) -> usize {
        if self.local.is_some() { 1 } else { self.outputs() }
    }

    /// The widths of the data that the model takes, with or without `y`.
    pub fn widths(&self, with_y: bool) -> Widths {
        [self.channels, self.drivers, if with_y && self.infers { self.outputs() } else { 0 }, 0]
    }

    /// How many rows before a predicted one its window starts, given the longest lag.
    pub fn reach(&self, lag: usize) -> usize {
        lag + if self.infers { self.driver_lag.min(self.drivers) } else { 1 }
    }

    /// The warps for this frame's skewed channels, if it has any.
    pub fn bends_for(&self, warp: Warp, data: &Data, runs: &Runs) -> Option<Vec<Option<Bend>>> {
        let bend = |c: usize| {
            let (Extent { min, mean, .. }, scale) = (&self.inputs.extent, self.inputs.scale(c));
            let values = runs.iter().flat_map(|run| run.rows.clone().map(|row| data.series.0[run.series].get(row, c)));
            let skew = values.map(|value| ((value - mean[c]) / scale).powi(3)).sum::<f64>() / runs.rows() as f64;
            (skew > SKEWED).then_some(Bend { warp, origin: min[c] - WARP_MARGIN * scale, unit: WARP_MARGIN * scale })
        };
        Some((0..self.channels).map(bend).collect::<Vec<_>>()).filter(|bends| bends.iter().any(Option::is_some))
    }

    /// Takes rows of the series from the user's units to the model's.
    pub fn warp(&self, rows: &mut [f64]) {
        apply(&self.bends, rows, Bend::forward);
    }

    pub fn unwarp(&self, rows: &mut [f64]) {
        apply(&self.bends, rows, Bend::back);
    }

    /// A box a little wider than the training data.
    pub fn fence(&self) -> Vec<[f64; 2]> {
        let Extent { min, max, .. } = &self.inputs.extent;
        (0..self.channels).map(|c| self.around(c, min[c], max[c])).collect()
    }

    pub fn around(&self, channel: usize, low: f64, high: f64) -> [f64; 2] {
        let range = self.inputs.extent.max[channel] - self.inputs.extent.min[channel];
        let margin = FENCE_MARGIN * if range > 0.0 { range } else { 1.0 + high.abs() };
        [low - margin, high + margin]
    }

    /// Refuses a value of a driver that never varied, about whose effect the model knows nothing.
    pub fn check_drivers(&self, name: &str, values: impl Iterator<Item = f64>) -> Result<()> {
        for (value, column) in values.zip((self.channels..self.width()).cycle()) {
            let (known, driver) = (self.inputs.extent.min[column], column - self.channels);
            let fixed = known == self.inputs.extent.max[column];
            require!(
                !fixed || value == known || value.is_nan(),
                "{name} has {value} in column {driver}, which was always {known} in training, so its effect is unknown; train on data in which it varies"
            );
        }
        Ok(())
    }

    /// Takes in the frame of later rows, after keeping a share of the old ones. With `rescale` off, only the range grows.
    pub fn extended(&self, later: &Self, kept: f64, rescale: bool) -> Result<Self> {
        let spread = |frame: &Self, count| Spread {
            count,
            columns: frame.inputs.extent.mean.iter().copied().zip(frame.inputs.deviation.iter().copied()).collect(),
        };
        let (mut frame, merged) = (self.clone(), spread(self, kept * self.rows).merge(spread(later, later.rows))?);
        let Columns { extent, deviation } = &mut frame.inputs;
        for (c, &(mean, std)) in merged.columns.iter().enumerate() {
            (extent.min[c], extent.max[c]) =
                (extent.min[c].min(later.inputs.extent.min[c]), extent.max[c].max(later.inputs.extent.max[c]));
            if rescale {
                // Forgetting would shrink an idle channel's scale to nothing, and blow up its old rows.
                let floor = if kept < 1.0 { 0.01 * (extent.max[c] - extent.min[c]) } else { 0.0 };
                (extent.mean[c], deviation[c]) = (mean, std.max(floor));
            }
        }
        Ok(Self { rows: merged.count, ..frame })
    }

    /// Whether one that was read from a file is consistent.
    pub fn is_sound(&self) -> bool {
        let width = self.channels.checked_add(self.drivers).filter(|_| self.channels > 0 && self.driver_lag <= 1);
        let outputs = if self.infers { self.outputs().max(1) } else { self.channels };
        width.is_some_and(|width| self.inputs.is_sound(width))
            && self.target.is_sound(outputs)
            && self.local.is_none_or(|local| !self.infers && local.neighbors < self.channels)
            && [0, self.channels].contains(&self.bends.len())
    }
}

fn apply(bends: &[Option<Bend>], rows: &mut [f64], map: impl Fn(&Bend, f64) -> f64) {
    for (value, bend) in rows.iter_mut().zip(bends.iter().cycle()) {
        *value = bend.as_ref().map_or(*value, |bend| map(bend, *value));
    }
}

/// A copy of all the data in a model's units, or none if those are the user's.
pub(crate) fn warped(data: &Data, bends: &[Option<Bend>]) -> Result<Option<Excerpt>> {
    if bends.is_empty() {
        return Ok(None);
    }
    let mut copy = Excerpt::with_room(data.widths(), data.rows())?;
    (0..data.series.len()).try_for_each(|series| copy.begin().extend_whole(data, series))?;
    for piece in copy.parts[0].0.chunks_mut(bends.len() << 16) {
        apply(bends, piece, Bend::forward);
        work::check()?;
    }
    Ok(Some(copy))
}
