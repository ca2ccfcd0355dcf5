//! Users' forecasts and intervals: checks, units, and reporting divergence.

use ndarray::{Array3, ArrayView3, s};

use super::Forecaster;
use super::data::{Data, Excerpt, Names};
use super::law::Law;
use super::roll::{Launch, Start};
use crate::error::{Error, Result, counted, require};
use crate::graph::OnDivergence;
use crate::series::{Batch, Run};
use crate::work;

pub(crate) const HISTORY: Names = ["history", "history_drivers", "y", "sample_weight"];

const REMEDY: &str = "check that the history has the training data's units, train on more data like it, raise alpha if you set it, or pass on_divergence=\"nan\" to keep the other series";

/// A forecast with options, from [`Forecaster::outlook`].
///
/// ```
/// use ndarray::s;
///
/// # let (model, lorenz) = (ngrc::doctest::forecaster()?, ngrc::doctest::lorenz()?);
/// let outlook = model.outlook().history(lorenz.slice(s![..500, ..])).on_divergence(ngrc::OnDivergence::Nan);
/// let (forecast, [lower, upper]) = (outlook.forecast(20)?, outlook.interval(20, 0.9)?);
/// assert!(lower[(0, 19, 0)] < forecast[(0, 19, 0)] && forecast[(0, 19, 0)] < upper[(0, 19, 0)]);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Outlook<'a> {
    pub(crate) model: &'a Forecaster,
    pub(crate) history: Option<Data<'a>>,
    pub(crate) drivers: Option<Batch<'a>>,
    pub(crate) on_divergence: OnDivergence,
}

impl Forecaster {
    /// The `horizon` rows after each training series, shaped `(batch, horizon, channels)`.
    ///
    /// See [`Ngrc`](crate::Ngrc) for an example.
    pub fn forecast(&self, horizon: usize) -> Result<Array3<f64>> {
        self.outlook().forecast(horizon)
    }

    /// Starts on a forecast from another history, with drivers, or with an interval.
    ///
    /// See [`Outlook`] for an example.
    pub fn outlook(&self) -> Outlook<'_> {
        Outlook { model: self, history: None, drivers: None, on_divergence: OnDivergence::Raise }
    }
}

impl Law {
    /// The rows of a history that a forecast uses, checked.
    pub(super) fn rows_used(&self, history: &Data, series: usize) -> Result<Run> {
        let (length, reach) = (history.length(series), self.form.reach());
        let from = self.pick_up(history, Start { series, row: length });
        let run = Run { series, rows: from.map_or(0, |from| from - reach)..length };
        history.left_out(&run, HISTORY)?;
        from.ok_or_else(|| self.no_window("history", series, length))?;
        if let Some(drivers) = &history.drivers {
            self.frame().check_drivers(HISTORY[1], run.rows.clone().flat_map(|row| drivers.0[series].row(row)))?;
        }
        Ok(run)
    }

    /// The rows of `drivers` that a forecast uses, checked.
    pub(super) fn drivers_used<'a>(&self, drivers: Option<&Batch<'a>>, horizon: usize) -> Result<Option<Batch<'a>>> {
        let frame = self.frame();
        require!(
            !frame.infers,
            "this model infers y, and does not forecast; call predict, or fit with drivers= in place of y"
        );
        require!(horizon >= 1, "horizon must be at least 1, got 0");
        let needed = horizon - frame.driver_lag;
        let Some(drivers) = drivers else {
            require!(
                frame.drivers == 0 || needed == 0,
                "the model was fitted with drivers; pass drivers, with {} for the forecast",
                counted(needed, "row")
            );
            return Ok(None);
        };
        require!(frame.drivers > 0, "the model was fitted without drivers; leave them out, or fit again with them");
        drivers.check_shape(&"drivers", drivers.len(), frame.drivers)?;
        let rows = drivers.common_rows(&"drivers")?;
        require!(
            rows >= needed,
            "drivers has {}, but horizon={horizon} needs {needed}; pass more rows or a shorter horizon",
            counted(rows, "row")
        );
        let used = drivers.map(|plan| plan.slice(0..needed));
        used.check_finite(&"drivers", usize::MAX)?;
        frame.check_drivers("drivers", used.0.iter().flat_map(|plan| (0..needed).flat_map(|row| plan.row(row))))?;
        Ok(Some(used))
    }

    /// Takes forecasts to the user's units, and reports any that diverged.
    pub(crate) fn deliver(&self, forecasts: &mut [f64], horizon: usize, on_divergence: OnDivergence) -> Result<()> {
        let channels = self.frame().channels;
        for piece in forecasts.chunks_mut(channels << 16).filter(|_| !self.frame().bends.is_empty()) {
            self.frame().unwarp(piece);
            work::check()?;
        }
        let mut first = None;
        for (series, forecast) in forecasts.chunks_exact_mut(horizon * channels).enumerate() {
            // Undoing a warp can overflow anywhere. Otherwise a forecast that diverged is NaN to its end.
            let suspect = !self.frame().bends.is_empty() || forecast[forecast.len() - 1].is_nan();
            if let Some(step) =
                suspect.then(|| forecast.iter().position(|value| !value.is_finite())).flatten().map(|at| at / channels)
            {
                forecast[step * channels..].fill(f64::NAN);
                first = Some(first.unwrap_or((step, series)).min((step, series)));
            }
        }
        let Some((step, series)) = first.filter(|_| on_divergence == OnDivergence::Raise) else { return Ok(()) };
        let whole = ArrayView3::from_shape((forecasts.len() / horizon / channels, horizon, channels), forecasts);
        let partial = Box::new(whole.map(|whole| whole.slice(s![.., ..step, ..]).to_owned()).unwrap_or_default());
        Err(Error::Diverged { series, step, partial, remedy: REMEDY })
    }
}

impl<'a> Outlook<'a> {
    /// What to go on from, with its drivers if the model has any, in place of the training series.
    pub fn history(self, history: impl Into<Data<'a>>) -> Self {
        Self { history: Some(history.into()), ..self }
    }

    /// The drivers' rows over the forecast. One history serves a whole batch of them, and the other way round.
    pub fn drivers(self, drivers: impl Into<Batch<'a>>) -> Self {
        Self { drivers: Some(drivers.into()), ..self }
    }

    /// What to do when a series diverges.
    pub fn on_divergence(self, on_divergence: OnDivergence) -> Self {
        Self { on_divergence, ..self }
    }

    /// The next `horizon` rows, shaped `(batch, horizon, channels)`.
    pub fn forecast(&self, horizon: usize) -> Result<Array3<f64>> {
        let (law, launch) = (self.model.law(), self.launch(horizon)?);
        let mut forecasts = law.rolled(&launch, horizon)?;
        law.deliver(forecasts.as_slice_mut().unwrap_or_default(), horizon, self.on_divergence)?;
        Ok(forecasts)
    }

    /// The lower and upper bounds that each value falls between with the chance `coverage`.
    pub fn interval(&self, horizon: usize, coverage: f64) -> Result<[Array3<f64>; 2]> {
        require!(coverage > 0.0 && coverage < 1.0, "coverage must be between 0 and 1, got {coverage}");
        let (law, launch) = (self.model.law(), self.launch(horizon)?);
        law.afford(4 * launch.windows.dim().0, horizon)?;
        let (mut forecasts, frame) = (law.rolled(&launch, horizon)?, law.frame());
        let widths = self.model.calibration()?.half_widths(law, horizon, coverage)?;
        // The sites of a local model share one width.
        let sharing = frame.channels / frame.readouts();
        let bound = |side: f64| {
            let mut bound = law.allocate(forecasts.dim().0, horizon)?;
            let (values, mut widths) = (bound.as_slice_mut().unwrap_or_default(), widths.iter().cycle());
            let piece = frame.channels * (1 + 65_536 / frame.channels);
            for (values, forecasts) in
                values.chunks_mut(piece).zip(forecasts.as_slice().unwrap_or_default().chunks(piece))
            {
                values.copy_from_slice(forecasts);
                for (sites, width) in values.chunks_exact_mut(sharing).zip(&mut widths) {
                    sites.iter_mut().for_each(|value| *value += side * width);
                }
                frame.unwarp(values);
                work::check()?;
            }
            Ok::<_, Error>(bound)
        };
        let bounds = [bound(-1.0)?, bound(1.0)?];
        law.deliver(forecasts.as_slice_mut().unwrap_or_default(), horizon, self.on_divergence)?;
        Ok(bounds)
    }

    /// Refuses drivers that hold the history's own and then the forecast's, where the first rows would be used by mistake.
    fn check_plan_starts_ahead(&self, history: &Data, horizon: usize) -> Result<()> {
        let (Some(plans), Some(known)) = (&self.drivers, &history.drivers) else { return Ok(()) };
        let (plan, known) = (plans.0[0], known.0[0]);
        let rows = if self.history.is_some() { known.rows() } else { self.model.fitted.rows / history.series.len() };
        let (ahead, behind) = (horizon - self.model.law().frame().driver_lag, known.rows().min(rows).min(8));
        let repeats = || (1..=behind).all(|back| plan.row(rows - back).eq(known.row(known.rows() - back)));
        let matters = || (0..ahead).any(|row| !plan.row(row).eq(plan.row(rows + row)));
        require!(
            plan.rows() < rows.saturating_add(ahead) || !repeats() || !matters(),
            "drivers seems to start with the history's {rows} rows, but its first row is the forecast's first; pass drivers[{rows}:]"
        );
        Ok(())
    }

    /// Checks everything, and finds the windows to start from.
    pub(crate) fn launch(&self, horizon: usize) -> Result<Launch> {
        let (law, frame) = (self.model.law(), self.model.law().frame());
        law.afford(self.drivers.as_ref().map_or(1, Batch::len), horizon)?;
        let (drivers, history) = (
            law.drivers_used(self.drivers.as_ref(), horizon)?,
            self.history.clone().unwrap_or_else(|| self.model.fitted.recent.data()),
        );
        history.check_shape(frame.widths(false), HISTORY)?;
        let (histories, plans) = (history.series.len(), drivers.as_ref().map_or(1, Batch::len));
        require!(
            histories == plans || histories == 1 || plans == 1,
            "drivers holds {plans} series, but the history holds {histories}; pass as many, or just one of either"
        );
        law.afford(histories.max(plans), horizon)?;
        self.check_plan_starts_ahead(&history, horizon)?;
        let (mut used, mut starts) = (Excerpt::new(frame.widths(false)), Vec::new());
        for series in 0..histories.max(plans) {
            let run = law.rows_used(&history, series % histories)?;
            starts.push(Start { series, row: run.rows.len() });
            used.begin().extend(&history, run);
            drivers.iter().for_each(|drivers| used.extend_drivers(drivers.0[series % plans]));
            work::check_at(series)?;
        }
        frame.warp(&mut used.parts[0].0);
        Ok(Launch { device: self.model.fitted.settings.device, ..law.launch(&used.data(), &starts, horizon)? })
    }
}
