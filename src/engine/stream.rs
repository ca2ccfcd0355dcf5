//! One series, advanced a row at a time with no allocation.

use std::sync::Arc;

use ndarray::{Array2, Array3, ArrayView2, Axis, concatenate, s};

use super::run::check_finite;
use crate::error::{Error, Result, counted, require};
use crate::graph::{Lanes, Machine, Model, Program, is_within};
use crate::kernels::vectorized;
use crate::series::Batch;

/// One series that a fitted model follows. It owns its state, so each thread can serve its own.
///
/// ```
/// # let (model, history) = (ngrc::doctest::fitted()?, ngrc::doctest::lorenz()?);
/// let mut stream = model.stream(&[(&history).into()])?;
/// let ahead = stream.forecast(2, &[])?;
/// assert_eq!(ahead.row(0).to_vec(), stream.output());
/// let next = stream.step(&ahead.row(0).to_vec())?;
/// assert_eq!(ahead.row(1).to_vec(), next);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stream {
    model: Model,
    program: Arc<Program>,
    machine: Machine<1>,
    channels: usize,
    output: Vec<f64>,
}

impl Model {
    /// Opens a stream that has seen `history`: one series for each input, of over `warmup_length` rows.
    ///
    /// See [`Stream`] for an example.
    pub fn stream(&self, history: &[Batch]) -> Result<Stream> {
        let program = self.program(Lanes::Series)?.clone();
        let (batch, rows) = self.check_rows(history, "history")?;
        check_finite(history, "history", self.memory().saturating_add(1))?;
        let least = self.warmup_length() + 1;
        require!(batch == 1, "a stream follows one series, but history holds {batch}; open a stream for each");
        require!(
            rows >= least,
            "history has {}, but the model's delays need the last {least}; pass more history",
            counted(rows, "row")
        );
        let mut state = self.state(1)?;
        self.run_into(
            &history.iter().map(|input| input.map(|series| series.slice(0..rows - 1))).collect::<Vec<_>>(),
            &mut state,
            &mut [],
        )?;
        let (mut machine, mut last) = (Machine::new(&program)?, Vec::new());
        machine.visit_state(&program, |at, lanes| *lanes = [state.0[(0, at)]]);
        history.iter().for_each(|input| input.0[0].tail(1).for_each(|_, value| last.push(value)));
        let mut stream = Stream {
            model: self.on(crate::Device::Cpu)?,
            output: vec![0.0; program.outputs.len()],
            program,
            machine,
            channels: last.len(),
        };
        stream.step(&last)?;
        Ok(stream)
    }
}

impl Stream {
    /// Takes one row of every input, side by side, and gives every output, side by side.
    ///
    /// A row of the wrong length, or one that is not finite, is refused and changes nothing. A row so
    /// large that an output overflows is taken, but is an error too.
    pub fn step(&mut self, row: &[f64]) -> Result<&[f64]> {
        require!(
            row.len() == self.channels,
            "row has {}, but the model takes {}",
            counted(row.len(), "value"),
            self.channels
        );
        for (input, value) in self.machine.rows.iter_mut().zip(row) {
            require!(value.is_finite(), "row must be finite, got {row:?}");
            *input = [*value];
        }
        let (machine, program) = (&mut self.machine, &*self.program);
        vectorized!(|simd| machine.step(simd, program));
        let mut finite = true;
        for (output, &row) in self.output.iter_mut().zip(&program.outputs) {
            *output = machine.rows[row][0];
            finite &= output.is_finite();
        }
        require!(finite, "the output is not finite after the row {row:?}, which is far outside the training data");
        Ok(&self.output)
    }

    /// What the last step gave.
    pub fn output(&self) -> &[f64] {
        &self.output
    }

    /// The first output for the next `horizon` rows, without advancing. Its first row is [`output`](Self::output).
    ///
    /// `drivers` holds each driver's next `horizon - 1` rows, or more.
    pub fn forecast(&self, horizon: usize, drivers: &[ArrayView2<f64>]) -> Result<Array2<f64>> {
        require!(horizon >= 1, "horizon must be at least 1, got 0");
        // A rollout would check them too, but as a history of one row and a future that starts a row late.
        self.model.check_drivers(&drivers.iter().map(Batch::from).collect::<Vec<_>>(), "drivers", 1, horizon)?;
        let first = ndarray::aview1(&self.output[..self.model.output_widths()[0]]).insert_axis(Axis(0));
        if self.has_escaped() {
            let partial = Box::new(Array3::zeros((1, 0, first.len())));
            let remedy = "the last rows are far outside the training data; check them, or fit on data like them";
            return Err(Error::Diverged { series: 0, step: 0, partial, remedy });
        }
        if horizon == 1 {
            return Ok(first.to_owned());
        }
        let mut state = self.model.state(1)?;
        self.machine.clone().visit_state(&self.program, |at, lanes| state.0[(0, at)] = lanes[0]);
        let rollout = self.model.rollout(first).state(&mut state);
        let rollout = drivers
            .iter()
            .fold(rollout, |rollout, driver| rollout.driver(driver.slice(s![..1, ..]), driver.slice(s![1.., ..])));
        let with_first = |rest: &Array3<f64>| concatenate![Axis(0), first, rest.index_axis(Axis(0), 0)];
        match rollout.run(horizon - 1) {
            Ok(outputs) => Ok(with_first(&outputs[0])),
            Err(Error::Diverged { series, step, partial, remedy }) => Err(Error::Diverged {
                series,
                step: step + 1,
                partial: Box::new(with_first(&partial).insert_axis(Axis(0))),
                remedy,
            }),
            Err(error) => Err(error),
        }
    }

    /// Whether the last output, which is a forecast's first row, has already diverged.
    fn has_escaped(&self) -> bool {
        let reach = self.model.reach().filter(|reach| reach.centre.len() == self.model.output_widths()[0]);
        let bounds = reach.into_iter().flat_map(|reach| reach.centre.iter().zip(&reach.radius));
        self.output.iter().any(|value| !value.is_finite())
            || self.output.iter().zip(bounds).any(|(&value, (&centre, &radius))| !is_within(value, centre, radius))
    }
}
