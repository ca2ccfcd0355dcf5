//! Forecasts from any rows of some data. Validation, backtests and users' forecasts all come here.

use ndarray::{Array3, Axis, aview1, s};

use super::data::Data;
use super::law::{Form, Law};
use super::tracker::{Tracker, fill};
use crate::device::Device;
use crate::error::{Error, Result, counted};
use crate::extent::Extent;
use crate::graph::{Model, OnDivergence};
use crate::{memory, work};

/// Rows that a filter is run over before a forecast. It has long since settled by then.
pub(crate) const SPIN_UP: usize = 200;

/// A forecast has diverged once its touches of the fence outnumber half of its other steps by this many.
/// More rescues more forecasts, but lets a short one bounce off the fence unreported.
const STAY: usize = 6;

/// The first row that a forecast gives.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Start {
    pub series: usize,
    pub row: usize,
}

/// What forecasts start from, in the graph's layout.
pub(crate) struct Launch {
    /// Each start's last rows, oldest first.
    pub windows: Array3<f64>,
    /// The drivers that go with those rows, and with the forecast's.
    pub drivers: Array3<f64>,
    pub device: Device,
}

impl Law {
    /// The row from which to follow a series up to `start`: just after a complete window, and early enough for any filter.
    pub fn pick_up(&self, data: &Data, Start { series, row }: Start) -> Option<usize> {
        let (reach, early) = (self.form.reach(), row.saturating_sub(if self.noise.is_some() { SPIN_UP } else { 0 }));
        let (mut found, mut complete) = (None, 0);
        for first in (0..row).rev() {
            if data.drivers.as_ref().is_some_and(|drivers| drivers.0[series].row(first).any(f64::is_nan)) {
                break;
            }
            complete = if data.is_complete(series, first) { complete + 1 } else { 0 };
            if complete >= reach {
                found = Some(first + reach);
            }
            if found.is_some() && first <= early {
                break;
            }
        }
        found
    }

    pub fn no_window(&self, name: &str, series: usize, rows: usize) -> Error {
        let (shape, reach) = (self.form.shape(), self.form.reach());
        let needs = format!("k={}, s={} needs", shape.k, shape.s);
        Error::Invalid(if rows < reach {
            format!(
                "{name} has {} in series {series}, but {needs} the last {reach}; pass more history",
                counted(rows, "row")
            )
        } else {
            format!(
                "{name} has no {reach} rows in a row without NaN in series {series}, after any NaN in its drivers, and {needs} that many; fill some gaps"
            )
        })
    }

    /// The windows before `starts`, filtered and with gaps bridged, and `horizon` rows of drivers. Those hold their last value.
    pub fn launch(&self, data: &Data, starts: &[Start], horizon: usize) -> Result<Launch> {
        let (frame, reach) = (self.frame(), self.form.reach());
        let values = starts.len() as f64 * (reach * frame.width()) as f64
            + starts.len() as f64 * horizon as f64 * frame.drivers as f64;
        memory::afford(values, || format!("the windows and drivers of {} series", starts.len()))?;
        let mut windows = Array3::zeros((starts.len(), reach, frame.channels));
        let (mut tracker, mut buffer) = (None::<(Tracker, Start)>, vec![0.0; frame.channels]);
        for (turn, (&start, window)) in starts.iter().zip(windows.outer_iter_mut()).enumerate() {
            work::check_at(turn)?;
            let (Start { series, row }, window) = (start, window.into_slice().unwrap_or_default());
            let from = self.pick_up(data, start).ok_or_else(|| self.no_window("history", series, row))?;
            if from == row && self.noise.is_none() {
                data.series.0[series].slice(row - reach..row).for_each(|i, value| window[i] = value);
                continue;
            }
            let (tracker, at) = match &mut tracker {
                Some(tracker) => tracker,
                None => tracker.insert((Tracker::new(self, false)?, Start { series: usize::MAX, row })),
            };
            if at.series != series || !(from..=row).contains(&at.row) {
                tracker.start(data, series, from);
                at.row = from;
            }
            (at.row..row).try_for_each(|row| tracker.follow(data, series, row, &mut buffer))?;
            *at = start;
            fill(
                window,
                tracker.window.chunks_exact(frame.width()).rev().flat_map(|row| &row[..frame.channels]).copied(),
            );
        }
        let mut drivers = Array3::zeros((starts.len(), reach + horizon - 1, frame.drivers));
        for (&Start { series, row }, mut rows) in
            starts.iter().zip(drivers.outer_iter_mut()).filter(|_| frame.drivers > 0)
        {
            let (all, first) = (
                data.drivers.as_ref().map_or(data.series.0[series], |all| all.0[series]),
                row + 1 - reach - frame.driver_lag,
            );
            for (i, c) in ndarray::indices(rows.dim()) {
                let value = if first + i < all.rows() { all.get(first + i, c) } else { f64::NAN };
                rows[(i, c)] = if value.is_nan() { rows[(i.saturating_sub(1), c)] } else { value };
            }
        }
        Ok(Launch { windows, drivers, device: Device::Cpu })
    }

    /// One channel's fence, widened if the window lies outside it.
    pub fn fence_around(&self, channel: usize, [low, high]: [f64; 2], window: impl Iterator<Item = f64>) -> [f64; 2] {
        let (least, most) =
            window.fold((f64::INFINITY, f64::NEG_INFINITY), |(least, most), value| (least.min(value), most.max(value)));
        let wider = self.frame().around(channel, least, most);
        [if least < low { wider[0] } else { low }, if most > high { wider[1] } else { high }]
    }

    /// Writes `horizon` rows for each start to `out`, in the model's units. A forecast is NaN once it has diverged.
    pub fn roll(&self, launch: &Launch, horizon: usize, out: &mut [f64]) -> Result<()> {
        let (frame, count) = (self.frame(), launch.windows.dim().0);
        if launch.device == Device::GpuF32 && frame.inputs.extent.mean.iter().any(|&mean| mean != 0.0) {
            return self.roll_centred(launch, horizon, out);
        }
        let (usual, channels) = (frame.fence(), frame.channels);
        if frame.local.is_none() {
            launch.run(self.model()?, 0..count, horizon, out)?;
            if !self.fenced {
                return Ok(());
            }
        }
        let cost =
            (count * horizon).saturating_mul(channels * if frame.local.is_some() { self.value()?.cost() } else { 16 });
        let finish = |(start, out): (usize, &mut [f64])| {
            let window = launch.windows.index_axis(Axis(0), start);
            let fence: Vec<_> =
                (0..channels).map(|c| self.fence_around(c, usual[c], window.column(c).iter().copied())).collect();
            match frame.local {
                Some(local) => self.roll_sites(
                    local,
                    window,
                    launch.drivers.index_axis(Axis(0), start),
                    self.fenced.then_some(&fence),
                    out,
                )?,
                None if fence != usual => {
                    launch.run(&self.model_within(Some(fence.clone()))?, start..start + 1, horizon, out)?
                }
                None => {}
            }
            // Far from its data a model means nothing, so there even a touch is no rescue.
            let far = fence.iter().zip(&usual).any(|([low, high], usual)| high - low > 2.0 * (usual[1] - usual[0]));
            if let Some(step) = stay(out, &fence, if far { 1 } else { STAY }).filter(|_| self.fenced) {
                out[step * channels..].fill(f64::NAN);
            }
            Ok(())
        };
        work::sized(cost, || work::map(out.chunks_exact_mut(horizon * channels).enumerate().collect(), cost, finish))
            .map(drop)
    }

    /// The same about the data's mean, since an offset would use up the digits of single precision.
    fn roll_centred(&self, launch: &Launch, horizon: usize, out: &mut [f64]) -> Result<()> {
        let (mut frame, means) = (self.frame().clone(), &self.frame().inputs.extent.mean);
        let Extent { min, max, mean } = &mut frame.inputs.extent;
        [min, max, mean]
            .into_iter()
            .for_each(|values| values.iter_mut().zip(means).for_each(|(value, mean)| *value -= mean));
        let (ours, driven) = means.split_at(frame.channels);
        let launch = Launch {
            windows: &launch.windows - &aview1(ours),
            drivers: &launch.drivers - &aview1(driven),
            device: launch.device,
        };
        let form = Form { frame: frame.into(), ..self.form.clone() };
        form.law(self.matrix().as_ref(), self.fenced, None).roll(&launch, horizon, out)?;
        out.iter_mut().zip(ours.iter().cycle()).for_each(|(value, mean)| *value += mean);
        Ok(())
    }

    /// The same, into a new array.
    pub fn rolled(&self, launch: &Launch, horizon: usize) -> Result<Array3<f64>> {
        let mut out = self.allocate(launch.windows.dim().0, horizon)?;
        self.roll(launch, horizon, out.as_slice_mut().unwrap_or_default())?;
        Ok(out)
    }
}

impl Launch {
    fn run(&self, model: &Model, starts: std::ops::Range<usize>, horizon: usize, out: &mut [f64]) -> Result<()> {
        let (model, windows) = (model.on(self.device)?, self.windows.slice(s![starts.clone(), .., ..]));
        let (past, future) = self.drivers.slice(s![starts, .., ..]).split_at(Axis(1), windows.dim().1);
        let mut rollout = model.rollout(windows).on_divergence(OnDivergence::Nan);
        if past.dim().2 > 0 {
            rollout = rollout.driver(past, future);
        }
        rollout.run_into(horizon, &mut [out]).map(drop)
    }
}

/// Whether any value of a row is on the fence, to within the rounding of a single-precision device.
pub(crate) fn touches(row: &[f64], fence: &[[f64; 2]]) -> bool {
    let near = |value: f64, low: f64, high: f64| (value - low).min(high - value) <= 1e-5 * (high - low);
    row.iter().zip(fence).fold(false, |touches, (&value, &[low, high])| touches | near(value, low, high))
}

/// The step at which a forecast began to ride its fence, if it did.
fn stay(forecast: &[f64], fence: &[[f64; 2]], allowed: usize) -> Option<usize> {
    let (mut level, mut began) = (0_usize, 0);
    for (step, row) in forecast.chunks_exact(fence.len()).enumerate() {
        began = if level == 0 { step } else { began };
        level = if touches(row, fence) { level + 2 } else { level.saturating_sub(1) };
        if level >= 2 * allowed {
            return Some(began);
        }
    }
    None
}
