//! An estimator following one series as its measurements arrive.

use ndarray::{Array2, Array3, Axis};

use super::Forecaster;
use super::data::{Data, Excerpt};
use super::outlook::HISTORY;
use super::roll::Launch;
use super::tracker::{Tracker, fill};
use crate::error::{Result, counted, require};
use crate::graph::OnDivergence;
use crate::series::{Batch, Run};

/// One series that a [`Forecaster`] follows. It keeps the weights that it was opened with, and a step allocates nothing.
///
/// ```
/// use ndarray::s;
///
/// # let (model, lorenz) = (ngrc::doctest::forecaster()?, ngrc::doctest::lorenz()?);
/// let mut live = model.stream(lorenz.slice(s![..500, ..]))?;
/// let next = live.step(&lorenz.row(500).to_vec())?.to_vec();
/// assert!((next[0] - lorenz[(501, 0)]).abs() < 1e-3);
/// let ahead = live.forecast(2, None, ngrc::OnDivergence::Raise)?;
/// assert_eq!(live.step_driven(&[f64::NAN; 3], &[], &[])?, ahead.row(1).to_vec());
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Live {
    tracker: Tracker,
    measured: Vec<f64>,
    /// The last row's drivers.
    drivers: Vec<f64>,
    output: Vec<f64>,
}

impl Forecaster {
    /// Opens a stream that has seen `history`, which is one series.
    ///
    /// See [`Live`] for an example.
    pub fn stream<'a>(&self, history: impl Into<Data<'a>>) -> Result<Live> {
        let (history, law, frame) = (history.into(), self.law(), self.law().frame());
        history.check_shape(frame.widths(false), HISTORY)?;
        require!(
            history.series.len() == 1,
            "a stream follows one series, but history holds {}; open a stream for each",
            history.series.len()
        );
        let (length, reach) = (history.length(0), law.form.reach());
        let run = match frame.infers {
            false => law.rows_used(&history, 0)?,
            true if length >= reach => Run { series: 0, rows: length - reach..length },
            true => return Err(law.no_window(HISTORY[0], 0, length)),
        };
        history.left_out(&run, HISTORY)?;
        let (rows, mut used) = (run.rows.len(), Excerpt::of(&history, frame.widths(false), [run].into_iter()));
        frame.warp(&mut used.parts[0].0);
        let (data, mut tracker, mut measured) = (used.data(), Tracker::new(law, false)?, vec![0.0; frame.channels]);
        // To infer `y`, the first step itself completes the window.
        let first = if frame.infers { reach - law.form.layer.warmup_length() } else { reach };
        if !frame.infers {
            tracker.start(&data, 0, reach);
        }
        (first..rows).try_for_each(|row| tracker.follow(&data, 0, row, &mut measured))?;
        let mut drivers = vec![0.0; frame.drivers];
        if let (Some(all), Some(last)) = (&data.drivers, rows.checked_sub(1)) {
            fill(&mut drivers, all.0[0].row(last));
        }
        if !frame.infers {
            tracker.drive(drivers.iter().copied());
            tracker.predict()?;
        }
        Ok(Live { tracker, measured, drivers, output: vec![0.0; frame.outputs()] })
    }
}

impl Live {
    /// Takes a measurement, and gives `y` or the next row. For NaN it takes its own prediction.
    pub fn step(&mut self, row: &[f64]) -> Result<&[f64]> {
        self.step_driven(row, &[], &[])
    }

    /// The same with that row's `drivers`.
    ///
    /// With `driver_lag = 0` the next row also depends on its own drivers, which are `next_drivers`.
    /// Otherwise leave those empty. Bad arguments are refused and change nothing.
    pub fn step_driven(&mut self, row: &[f64], drivers: &[f64], next_drivers: &[f64]) -> Result<&[f64]> {
        let frame = self.tracker.law.frame();
        let (infers, lagged) = (frame.infers, frame.driver_lag == 1);
        let ahead = if infers || lagged { 0 } else { frame.drivers };
        require!(
            row.len() == frame.channels,
            "x has {}, but the model has {}",
            counted(row.len(), "value"),
            counted(frame.channels, "channel")
        );
        require!(
            !row.iter().any(|value| value.is_infinite()),
            "x must not be infinite, got {row:?}; write NaN for a missing value"
        );
        require!(
            drivers.len() == frame.drivers,
            "drivers has {}, but the model has {}",
            counted(drivers.len(), "value"),
            counted(frame.drivers, "driver")
        );
        require!(
            next_drivers.len() == ahead,
            "next_drivers has {}, but must have {ahead}: it is the next row's drivers, on which only a forecast with driver_lag=0 depends",
            counted(next_drivers.len(), "value")
        );
        for (name, values) in [("drivers", drivers), ("next_drivers", next_drivers)] {
            require!(values.iter().all(|value| value.is_finite()), "{name} must be finite, got {values:?}");
            frame.check_drivers(name, values.iter().copied())?;
        }
        self.measured.copy_from_slice(row);
        frame.warp(&mut self.measured);
        if ahead > 0 {
            self.tracker.drive(drivers.iter().copied());
            self.tracker.predict()?;
        }
        self.tracker.accept(&self.measured);
        self.tracker.drive(
            if ahead > 0 {
                next_drivers
            } else if infers && lagged {
                &self.drivers
            } else {
                drivers
            }
            .iter()
            .copied(),
        );
        self.drivers.copy_from_slice(drivers);
        self.output.copy_from_slice(self.tracker.predict()?);
        self.tracker.law.frame().unwarp(&mut self.output);
        let gap = || infers && self.tracker.variables.iter().any(|value| value.is_nan());
        require!(
            self.output.iter().all(|value| value.is_finite()) || gap(),
            "the prediction after x={row:?} is not finite: the series is far outside the training data; open a new stream"
        );
        Ok(&self.output)
    }

    /// The next `horizon` rows, without advancing. `drivers` are their rows over the forecast.
    pub fn forecast(&self, horizon: usize, drivers: Option<Batch>, on_divergence: OnDivergence) -> Result<Array2<f64>> {
        let (law, frame) = (&self.tracker.law, self.tracker.law.frame());
        law.afford(1 + frame.drivers, horizon)?;
        let plan = law.drivers_used(drivers.as_ref(), horizon)?;
        require!(
            plan.as_ref().is_none_or(|plan| plan.len() == 1),
            "a stream follows one series, so drivers must be one too"
        );
        let (reach, rows) = (law.form.reach(), self.tracker.window.chunks_exact(frame.width()).rev());
        let mut launch = Launch {
            windows: Array3::zeros((1, reach, frame.channels)),
            drivers: Array3::zeros((1, reach + horizon - 1, frame.drivers)),
            device: crate::Device::Cpu,
        };
        fill(
            launch.windows.as_slice_mut().unwrap_or_default(),
            rows.clone().flat_map(|row| &row[..frame.channels]).copied(),
        );
        let past = rows.take(reach - 1 + frame.driver_lag).flat_map(|row| &row[frame.channels..]).copied();
        let future = plan.iter().flat_map(|plan| (0..plan.0[0].rows()).flat_map(|row| plan.0[0].row(row)));
        fill(launch.drivers.as_slice_mut().unwrap_or_default(), past.chain(future));
        let mut forecast = law.rolled(&launch, horizon)?;
        law.deliver(forecast.as_slice_mut().unwrap_or_default(), horizon, on_divergence)?;
        Ok(forecast.index_axis_move(Axis(0), 0))
    }
}
