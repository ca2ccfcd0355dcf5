//! What a fitted model says about its system, from the exact derivatives of its polynomial.

mod equations;
mod fixed_points;
mod jacobian;
mod spectrum;

pub use jacobian::Jacobian;

use ndarray::{ArrayView2, aview1};

use super::Forecaster;
use super::data::Excerpt;
use super::law::Law;
use super::roll::Launch;
use super::tracker::{Tracker, fill};
use crate::error::{Result, counted, require};
use crate::series::Run;

/// A law's bare polynomial, with no fence and no filter, at any window.
struct Probe(Tracker);

impl Probe {
    fn new(law: &Law) -> Result<Self> {
        Tracker::new(&law.form.law(law.matrix().as_ref(), false, None), true).map(Self)
    }

    /// Evaluates at rows of the series and of the drivers that bear on their successors, oldest first.
    fn visit(&mut self, rows: ArrayView2<f64>, drivers: ArrayView2<f64>) -> Result<()> {
        let width = self.0.law.frame().width();
        for (slot, row) in self.0.window.chunks_exact_mut(width).zip((0..rows.nrows()).rev()) {
            fill(slot, rows.row(row).into_iter().chain(drivers.row(row)).copied());
        }
        self.0.predict().map(drop)
    }

    /// The derivative of an output's increment, or of `y`, by a column of a tap, in the model's units.
    fn slope(&self, output: usize, tap: usize, column: usize) -> f64 {
        let frame = self.0.law.frame();
        let scaled = self.0.slopes[output * self.0.variables.len() + tap * frame.width() + column];
        scaled * (frame.target.scale(output) / frame.inputs.scale(column))
    }

    /// The same, with the output and the channel each in its deviations.
    fn standard_slope(&self, output: usize, tap: usize, channel: usize) -> f64 {
        let inputs = &self.0.law.frame().inputs;
        self.slope(output, tap, channel) * (inputs.scale(channel) / inputs.scale(output))
    }
}

impl Forecaster {
    /// Checks a value for each driver.
    fn check_parameters(&self, drivers: &[f64]) -> Result<()> {
        let frame = self.law().frame();
        require!(
            frame.drivers > 0 || drivers.is_empty(),
            "the model was fitted without drivers; leave them out, or fit again with them"
        );
        require!(
            drivers.len() == frame.drivers && drivers.iter().all(|value| value.is_finite()),
            "the model was fitted with {}; pass drivers, with the one finite value to hold each at, got {drivers:?}",
            counted(frame.drivers, "driver")
        );
        frame.check_drivers("drivers", drivers.iter().copied())
    }

    fn check_whole(&self) -> Result<()> {
        require!(
            self.law().frame().local.is_none(),
            "a local model has equations, but no Jacobian, spectrum or fixed points; fit without neighbors for those"
        );
        Ok(())
    }

    /// Checks that the model, with its drivers held, is a dynamical system.
    fn check_autonomous(&self, drivers: &[f64]) -> Result<()> {
        require!(!self.law().frame().infers, "this model infers y, so it has no dynamics; fit it without y");
        self.check_whole().and_then(|()| self.check_parameters(drivers))
    }

    /// The start of a free run of `steps`, with the drivers held, after each of up to `most` training series.
    ///
    /// Those whose last drivers are nearest to the held ones come first.
    fn released(&self, drivers: &[f64], most: usize, steps: usize) -> Result<Launch> {
        let (law, frame, recent) = (self.law(), self.law().frame(), self.fitted.recent.data());
        let distance = |series: usize| {
            let last = recent.drivers.iter().flat_map(|all| all.0[series].row(recent.length(series) - 1));
            let gap = |(d, (last, held)): (usize, (f64, &f64))| (last - held) / frame.inputs.scale(frame.channels + d);
            last.zip(drivers).enumerate().map(gap).map(f64::abs).sum::<f64>()
        };
        let mut ends: Vec<Run> = (0..recent.series.len()).filter_map(|i| law.rows_used(&recent, i).ok()).collect();
        require!(!ends.is_empty(), "no training series ends in a window to run on from; fit without the last gaps");
        ends.sort_by(|a, b| distance(a.series).total_cmp(&distance(b.series)));
        let history = Excerpt::of(&recent, frame.widths(false), ends.into_iter().take(most));
        crate::memory::afford(steps as f64 * frame.width() as f64, || format!("a run of {steps} steps"))?;
        let (outlook, held) = (self.outlook().history(history.data()), aview1(drivers));
        match held.broadcast((steps, drivers.len())).filter(|_| frame.drivers > 0) {
            Some(plan) => outlook.drivers(plan).launch(steps),
            None => outlook.launch(steps),
        }
    }
}
