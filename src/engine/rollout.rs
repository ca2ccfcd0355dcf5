//! The autoregressive forecast.

use ndarray::{Array3, s};

use super::State;
use super::run::{Named, check_finite, check_inputs, flatten};
use super::walk::{Job, Walker, in_groups};
use crate::device::Device;
use crate::error::{Error, Result, counted, require};
use crate::extent::Extent;
use crate::gpu;
use crate::graph::{Lanes, Model, OnDivergence, Reach, is_within};
use crate::kernels::vectorized;
use crate::series::{Batch, Runs};

const REMEDY: &str = "scale the data to about [-1, 1] (prepare_esn_data with normalize=True), raise alpha or lower p, check that a readout before Add was given increments, or pass on_divergence=\"nan\" to keep the other series";

/// A forecast with options, from [`Model::rollout`].
///
/// ```
/// use ndarray::s;
/// use ngrc::OnDivergence;
///
/// # let (model, history) = (ngrc::doctest::fitted()?, ngrc::doctest::lorenz()?);
/// let mut state = model.state(1)?;
/// let first = model.rollout(&history).state(&mut state).on_divergence(OnDivergence::Nan).run(10)?;
/// let second = model.rollout(first[0].slice(s![.., -1.., ..])).state(&mut state).run(10)?;
/// assert_eq!(second[0], model.forecast(&history, 20)?.slice(s![.., 10.., ..]));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Rollout<'a> {
    pub(crate) model: &'a Model,
    /// Every input's history.
    pub(crate) past: Vec<Batch<'a>>,
    /// Every driver's rows over the forecast.
    pub(crate) future: Vec<Batch<'a>>,
    pub(crate) state: Option<&'a mut State>,
    pub(crate) on_divergence: OnDivergence,
    /// What messages call `past` and `future`.
    pub(crate) names: [&'static str; 2],
}

impl Model {
    /// The first output for the `horizon` rows after `history`, shaped `(batch, horizon, channels)`.
    ///
    /// ```
    /// # let (model, history) = (ngrc::doctest::fitted()?, ngrc::doctest::lorenz()?);
    /// assert_eq!(model.forecast(&history, 200)?.dim(), (1, 200, 3));
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn forecast<'a>(&self, history: impl Into<Batch<'a>>, horizon: usize) -> Result<Array3<f64>> {
        Ok(self.rollout(history.into()).run(horizon)?.swap_remove(0))
    }

    /// Starts on a forecast that has drivers, several outputs or a state.
    ///
    /// See [`Rollout`] for an example.
    pub fn rollout<'a>(&'a self, history: impl Into<Batch<'a>>) -> Rollout<'a> {
        let past = vec![history.into()];
        Rollout {
            model: self,
            past,
            future: Vec::new(),
            state: None,
            on_divergence: OnDivergence::Raise,
            names: ["history", "drivers"],
        }
    }

    /// Checks that every driver has the finite rows that a forecast needs.
    pub(super) fn check_drivers(&self, drivers: &[Batch], name: &str, batch: usize, horizon: usize) -> Result<()> {
        if horizon > 1 || !drivers.is_empty() {
            check_inputs(drivers, name, &self.input_widths()[1..], batch)?;
        }
        for (i, driver) in drivers.iter().enumerate() {
            let name = Named(name, i, drivers.len());
            let rows = driver.common_rows(&name)?;
            require!(
                rows >= horizon - 1,
                "{name} has {}, but horizon={horizon} needs {}; pass more rows or a shorter horizon",
                counted(rows, "row"),
                horizon - 1
            );
            driver.map(|series| series.slice(0..horizon - 1)).check_finite(&name, usize::MAX)?;
        }
        Ok(())
    }
}

impl<'a> Rollout<'a> {
    /// Supplies the next driver: its rows over the history, and over the forecast.
    ///
    /// Row `i` of `future` has the time of forecast row `i`, so `horizon - 1` rows are enough.
    pub fn driver(mut self, past: impl Into<Batch<'a>>, future: impl Into<Batch<'a>>) -> Self {
        self.past.push(past.into());
        self.future.push(future.into());
        self
    }

    /// Goes on from `state`, so that one row of history is enough, and leaves it ready for the last forecast row.
    pub fn state(self, state: &'a mut State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// What to do when a series diverges.
    pub fn on_divergence(self, on_divergence: OnDivergence) -> Self {
        Self { on_divergence, ..self }
    }

    /// Each output for `horizon` rows, shaped `(batch, horizon, columns)`.
    pub fn run(mut self, horizon: usize) -> Result<Vec<Array3<f64>>> {
        let batch = self.check(horizon)?;
        let mut outputs = self.model.allocate(batch, horizon)?;
        let next = self.run_into(horizon, &mut flatten(&mut outputs))?;
        if let Some(state) = self.state.take() {
            *state = next;
        }
        Ok(outputs)
    }

    /// Checks everything, with the memory for the result, and gives the batch size.
    pub(crate) fn check(&self, horizon: usize) -> Result<usize> {
        let (model, [past, future]) = (self.model, self.names);
        model.program(Lanes::Series)?;
        require!(horizon >= 1, "horizon must be at least 1, got 0");
        let (fed, given) = (model.input_widths()[0], model.output_widths()[0]);
        require!(
            fed == given,
            "a forecast feeds the first output back, but it has {} and the first input has {fed}",
            counted(given, "column")
        );
        let (batch, rows) = model.check_rows(&self.past, past)?;
        model.afford(batch, horizon)?;
        check_finite(&self.past, past, model.memory().saturating_add(1))?;
        let least = if self.state.is_some() { 1 } else { model.warmup_length() + 1 };
        require!(
            rows >= least,
            "{past} has {}, but the model's delays need the last {least}; pass more history",
            counted(rows, "row")
        );
        require!(
            horizon == 1 || self.past.len() == 1 || !self.future.is_empty(),
            "{future} is missing; pass each driver's next {}",
            counted(horizon - 1, "row")
        );
        model.check_drivers(&self.future, future, batch, horizon)?;
        Ok(batch)
    }

    /// Runs a checked forecast, and gives the state after it.
    pub(crate) fn run_into(&self, horizon: usize, outputs: &mut [&mut [f64]]) -> Result<State> {
        let (model, batch) = (self.model, self.past[0].len());
        let mut state =
            self.state.as_ref().map_or_else(|| model.state(batch), |state| model.check_state(state, batch))?;
        let reach = match model.reach() {
            Some(reach) => reach.clone(),
            // Weights that were set by hand come with no training data.
            None => {
                let recent = self.past[0].map(|series| series.tail(model.warmup_length() + 1));
                Reach::around(&Extent::of(&recent, &Runs::whole(&recent), &self.names[0])?, 1.0)
            }
        };
        let job = Forecast { rollout: self, horizon, reach };
        let steps = horizon.saturating_add(self.past[0].0[0].rows().min(model.memory()));
        let failures = match model.device() {
            Device::Cpu => in_groups(model, batch, steps, state.flat(), outputs, &job)?,
            _ => {
                let inputs = [&self.past[..], &self.future];
                vec![gpu::forecast(model, inputs, horizon, (&job.reach, self.on_divergence), state.flat(), outputs)?]
            }
        };
        match failures.into_iter().flatten().min() {
            Some((step, series)) if self.on_divergence == OnDivergence::Raise => {
                let whole = ndarray::ArrayView3::from_shape((batch, horizon, model.output_widths()[0]), outputs[0]);
                let partial =
                    Box::new(whole.map(|whole| whole.slice(s![.., ..step, ..]).to_owned()).unwrap_or_default());
                Err(Error::Diverged { series, step, partial, remedy: REMEDY })
            }
            _ => Ok(state),
        }
    }
}

struct Forecast<'a, 'b> {
    rollout: &'a Rollout<'b>,
    horizon: usize,
    reach: Reach,
}

impl Job for Forecast<'_, '_> {
    /// The step and the series of the group's first divergence.
    type Output = Option<(usize, usize)>;

    fn run<const N: usize>(&self, walker: &mut Walker<N>) -> Result<Self::Output> {
        let Rollout { model, past, future, on_divergence, .. } = self.rollout;
        let (last, count, columns) =
            (past[0].0[0].rows() - 1, walker.group.series.len(), model.output_widths().iter().sum::<usize>());
        walker.follow(past, last.saturating_sub(model.memory())..last, None)?;
        // The other outputs only have to be finite.
        let tiled = |values: &[f64], rest| {
            values.iter().copied().chain(std::iter::repeat(rest)).take(columns).collect::<Vec<_>>().repeat(walker.chunk)
        };
        let (centre, radius) = (tiled(&self.reach.centre, 0.0), tiled(&self.reach.radius, f64::MAX));
        let (mut failed, mut done) = ([None; N], 0);
        while done < self.horizon {
            let steps = if done == 0 { 1 } else { walker.chunk.min(self.horizon - done) };
            match done {
                0 => walker.step(past, last..last + 1, true)?,
                _ => walker.step(future, done - 1..done - 1 + steps, true)?,
            }
            walker.record(done, steps);
            let made = &walker.made[..steps * columns];
            let within = vectorized!(|_simd| lanes_within(made, &centre, &radius));
            for lane in (0..count).filter(|&lane| within[lane] == 0) {
                let first_bad = || {
                    (0..made.len())
                        .find(|&i| !is_within(made[i][lane], centre[i], radius[i]))
                        .map(|i| done + i / columns)
                };
                failed[lane] = failed[lane].or_else(first_bad);
            }
            done += steps;
            let lost = failed.iter().flatten().count();
            if lost == count || (lost > 0 && *on_divergence == OnDivergence::Raise) {
                break;
            }
        }
        let failures = failed.iter().enumerate().filter_map(|(lane, step)| Some(((*step)?, lane)));
        if *on_divergence == OnDivergence::Nan {
            failures.clone().for_each(|(step, lane)| walker.void(lane, step));
        }
        Ok(failures.min().map(|(step, lane)| (step, walker.group.series.start + lane)))
    }
}

/// For each lane, 1 if all its values are within reach. The flags are as wide as the values, so that this vectorises.
#[inline(always)]
fn lanes_within<const N: usize>(made: &[[f64; N]], centre: &[f64], radius: &[f64]) -> [u64; N] {
    let mut within = [1; N];
    for (values, (&centre, &radius)) in made.iter().zip(centre.iter().zip(radius)) {
        for lane in 0..N {
            within[lane] &= u64::from(is_within(values[lane], centre, radius));
        }
    }
    within
}
