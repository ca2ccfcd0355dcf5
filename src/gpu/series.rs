//! Steps groups of series through time, a series in each lane. Running and forecasting both do this.

use std::ops::Range;

use super::code::Code;
use super::deliver::Delivery;
use super::queue::Queue;
use super::stepper::{Size, Stepper};
use crate::error::Result;
use crate::graph::{Lanes, Model, OnDivergence, Op, Program, Reach};
use crate::series::Batch;
use crate::work::Stage;

/// Series in a group. These fill the largest GPUs, and more would leave a piece too few steps.
const MAX_LANES: usize = 1 << 16;

struct Walker<'a, 'b> {
    queue: &'a mut Queue,
    program: &'a Program,
    stepper: Stepper,
    delivery: Delivery<'a, 'b>,
    stage: Stage,
    /// The rows of each series in the outputs.
    length: usize,
    /// The group.
    series: Range<usize>,
    clock: usize,
}

/// Runs `walk` on each group of a batch. With a `reach`, the first output can be fed back and is judged.
fn in_groups(
    model: &Model,
    job: Size,
    reach: Option<&Reach>,
    state: &mut [f64],
    outputs: &mut [&mut [f64]],
    mut walk: impl FnMut(&mut Walker) -> Result<()>,
) -> Result<()> {
    let (program, widths, size) = (model.program(Lanes::Series)?, model.output_widths(), model.state_size());
    Queue::with(model.device(), |queue| {
        let code = Code::new(queue, program, model.input_widths(), &program.outputs, reach.map_or(0, |_| widths[0]))?;
        let mut walker = Walker {
            stepper: Stepper::new(queue, code, Size { lanes: job.lanes.min(MAX_LANES), ..job }, None)?,
            queue,
            program,
            length: outputs[0].len() / job.lanes / widths[0],
            delivery: Delivery::new(outputs, widths, reach),
            stage: Stage::begin("stepping", job.lanes.saturating_mul(job.steps)),
            series: 0..0,
            clock: 0,
        };
        while walker.series.end < job.lanes {
            walker.series = walker.series.end..job.lanes.min(walker.series.end + walker.stepper.most.lanes);
            let (state, lanes) =
                (&mut state[walker.series.start * size..walker.series.end * size], walker.series.len());
            let mut rings = vec![0.0; program.ring_cells * lanes];
            walker.clock = 0;
            walker.pair_state(|value, cell| rings[cell] = state[value]);
            walker.queue.write(&walker.stepper.rings, 0, &rings)?;
            walk(&mut walker)?;
            walker.delivery.flush(walker.queue)?;
            rings = walker.queue.fetch(&walker.stepper.rings, rings.len())?;
            walker.pair_state(|value, cell| state[value] = rings[cell]);
        }
        Ok(())
    })
}

impl Walker<'_, '_> {
    /// Visits each value of the group's state, with its place there and in the rings.
    fn pair_state(&self, mut visit: impl FnMut(usize, usize)) {
        let rings = self
            .program
            .ops
            .iter()
            .filter_map(|(_, op)| if let Op::Delay { ring, .. } = op { Some(ring) } else { None });
        let (cells, lanes) = (rings.flat_map(|ring| ring.cells(self.clock)).collect::<Vec<_>>(), self.series.len());
        for lane in 0..lanes {
            cells.iter().enumerate().for_each(|(at, cell)| visit(lane * cells.len() + at, cell * lanes + lane));
        }
    }

    /// Steps through `rows` of the inputs, and records the outputs from row `at` on, if any are wanted.
    fn follow(&mut self, inputs: &[Batch], rows: Range<usize>, at: Option<usize>) -> Result<()> {
        let chunk = self.stepper.most.steps;
        rows.clone().step_by(chunk).try_for_each(|start| {
            self.step(inputs, start..rows.end.min(start + chunk), at.map(|at| at + start - rows.start))
        })
    }

    /// Takes one piece. If `inputs` lack the model's first, that one is fed back.
    fn step(&mut self, inputs: &[Batch], rows: Range<usize>, at: Option<usize>) -> Result<()> {
        let (size, windows) = (Size { lanes: self.series.len(), steps: rows.len() }, &self.stepper.code.windows);
        let fed = windows.len() - inputs.len();
        for (window, input) in windows[fed..].iter().zip(inputs) {
            let (width, mut given) = (window.width, vec![0.0; size.steps * size.lanes * window.width]);
            for (lane, series) in input.0[self.series.clone()].iter().enumerate() {
                let place = |i: usize| (i / width * size.lanes + lane) * width + i % width;
                series.slice(rows.clone()).for_each(|i, value| given[place(i)] = value);
            }
            self.queue.write(&self.stepper.given, window.before * self.stepper.window, &given)?;
        }
        self.stepper.step(self.queue, size, self.clock, fed > 0)?;
        self.clock += size.steps;
        if let Some(at) = at {
            let download = self.stepper.download(self.queue, size)?;
            let firsts = self.series.clone().map(|series| series * self.length + at);
            self.delivery.push(self.queue, download, firsts.map(|first| first..first + size.steps).collect())?;
        }
        self.stage.advance(size.lanes * size.steps)
    }
}

/// Steps through stretches of the inputs' rows, and writes the outputs of those that are wanted.
pub(crate) fn follow(
    model: &Model,
    inputs: &[Batch],
    parts: &[(Range<usize>, bool)],
    state: &mut [f64],
    outputs: &mut [&mut [f64]],
) -> Result<()> {
    let job = Size { lanes: inputs[0].len(), steps: parts.iter().map(|(rows, _)| rows.len()).sum() };
    if job.steps == 0 {
        return Ok(());
    }
    in_groups(model, job, None, state, outputs, |walker| {
        parts.iter().try_for_each(|(rows, wanted)| walker.follow(inputs, rows.clone(), wanted.then_some(rows.start)))
    })
}

/// Runs a checked forecast, and gives the step and the series of its first divergence.
pub(crate) fn forecast(
    model: &Model,
    [past, future]: [&[Batch]; 2],
    horizon: usize,
    (reach, on_divergence): (&Reach, OnDivergence),
    state: &mut [f64],
    outputs: &mut [&mut [f64]],
) -> Result<Option<(usize, usize)>> {
    let (batch, last) = (past[0].len(), past[0].0[0].rows() - 1);
    let warmup = last.saturating_sub(model.memory())..last;
    // For each series, its first bad row.
    let mut failed = vec![horizon; batch];
    in_groups(model, Size { lanes: batch, steps: horizon + warmup.len() }, Some(reach), state, outputs, |walker| {
        walker.follow(past, warmup.clone(), None)?;
        walker.step(past, last..last + 1, Some(0))?;
        let mut note = |walker: &mut Walker| {
            for row in walker.delivery.escaped.drain(..) {
                failed[row / horizon] = failed[row / horizon].min(row % horizon);
            }
            failed[walker.series.clone()].iter().filter(|&&step| step < horizon).count()
        };
        let chunk = walker.stepper.most.steps;
        for done in (1..horizon).step_by(chunk) {
            walker.step(future, done - 1..horizon.min(done + chunk) - 1, Some(done))?;
            let lost = note(walker);
            if lost == walker.series.len() || (lost > 0 && on_divergence == OnDivergence::Raise) {
                break;
            }
        }
        walker.delivery.flush(walker.queue)?;
        note(walker);
        Ok(())
    })?;
    let failures = failed.into_iter().zip(0..).filter(|&(step, _)| step < horizon);
    if on_divergence == OnDivergence::Nan {
        let size = model.state_size();
        for (step, series) in failures.clone() {
            for (output, width) in outputs.iter_mut().zip(model.output_widths()) {
                output[series * horizon * width..][step * width..horizon * width].fill(f64::NAN);
            }
            state[series * size..][..size].fill(f64::NAN);
        }
    }
    Ok(failures.min())
}
