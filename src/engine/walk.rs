//! Steps groups of series through time, a series in each lane. Running and forecasting both do this.
//!
//! Inputs and outputs pass through small buffers, a chunk of steps at a time. The stepping loop then
//! touches only those, and transposing and checking are done in bulk between chunks.

use std::ops::Range;

use crate::error::Result;
use crate::graph::{Lanes, Machine, Model, Program};
use crate::kernels::rows::transpose;
use crate::kernels::{Aligned, Isa, vectorized, zeroed};
use crate::series::Batch;
use crate::work::{self, Stage};

/// Values in a buffer: enough to spread a chunk's fixed cost, and few enough to stay in the L1 cache.
const BUFFER: usize = 3072;

/// Multiply-adds in a chunk, at most, so that an interrupt is seen soon.
const CHUNK_COST: usize = 50_000_000;

/// Past this many values in a machine, more lanes only push it out of the cache.
const MAX_FOOTPRINT: f64 = 4e6;

/// Some adjacent series of a batch, with their parts of the state and of each output.
pub(super) struct Group<'a> {
    pub series: Range<usize>,
    state: &'a mut [f64],
    outputs: Vec<&'a mut [f64]>,
}

/// Work that is done on each group, with as many lanes as suit it.
pub(super) trait Job: Sync {
    type Output: Send;
    fn run<const N: usize>(&self, walker: &mut Walker<N>) -> Result<Self::Output>;
}

/// Runs `job`, which takes about `steps`, on a batch whose state and outputs lie series after series.
pub(super) fn in_groups<J: Job>(
    model: &Model,
    batch: usize,
    steps: usize,
    mut state: &mut [f64],
    outputs: &mut [&mut [f64]],
    job: &J,
) -> Result<Vec<J::Output>> {
    let program = model.program(Lanes::Series)?;
    let widest = [32, 8].into_iter().find(|&lanes| program.footprint(lanes) < MAX_FOOTPRINT).unwrap_or(1);
    let mut outputs: Vec<&mut [f64]> = outputs.iter_mut().map(|output| &mut **output).collect();
    let (mut groups, mut first) = (Vec::new(), 0);
    while first < batch {
        let left = batch - first;
        let count = left.min(widest).min(if left > 16 {
            32
        } else if left > 2 {
            8
        } else {
            1
        });
        let outputs = outputs.iter_mut().map(|all| split(all, count, left)).collect();
        groups.push(Group { series: first..first + count, state: split(&mut state, count, left), outputs });
        first += count;
    }
    let stage = Stage::begin("stepping", batch.saturating_mul(steps));
    work::map(groups, program.cost().saturating_mul(batch).saturating_mul(steps), |group| match group.series.len() {
        1 => Walker::<1>::take(model, program, &stage, group, steps, job),
        2..=8 => Walker::<8>::take(model, program, &stage, group, steps, job),
        _ => Walker::<32>::take(model, program, &stage, group, steps, job),
    })
}

/// Takes `count` of `left` equal shares off the front.
fn split<'a>(all: &mut &'a mut [f64], count: usize, left: usize) -> &'a mut [f64] {
    all.split_off_mut(..all.len() / left * count).unwrap_or_default()
}

pub(super) struct Walker<'a, const N: usize> {
    model: &'a Model,
    program: &'a Program,
    stage: &'a Stage,
    machine: Machine<N>,
    pub group: Group<'a>,
    /// The most steps in a chunk.
    pub chunk: usize,
    given: Aligned<[f64; N]>,
    /// The last chunk's outputs, step after step.
    pub made: Aligned<[f64; N]>,
    /// For each output, its rows in `made`.
    picks: Vec<Vec<usize>>,
}

impl<'a, const N: usize> Walker<'a, N> {
    fn take<J: Job>(
        model: &'a Model,
        program: &'a Program,
        stage: &'a Stage,
        group: Group<'a>,
        steps: usize,
        job: &J,
    ) -> Result<J::Output> {
        let (inputs, outputs) = (model.input_widths().iter().sum::<usize>(), program.outputs.len());
        let chunk = (BUFFER / N / inputs.max(outputs)).min(CHUNK_COST / N / program.cost()).min(steps).max(1);
        let mut starts = 0..;
        let mut picks = |&width: &usize| {
            let columns: Vec<usize> = starts.by_ref().take(width).collect();
            (0..chunk).flat_map(|step| columns.iter().map(move |column| step * outputs + column)).collect()
        };
        let picks = model.output_widths().iter().take(group.outputs.len()).map(&mut picks).collect();
        let (given, made) = (zeroed::<[f64; N]>(chunk * inputs), zeroed::<[f64; N]>(chunk * outputs));
        let mut walker =
            Walker { model, program, stage, machine: Machine::new(program)?, group, chunk, given, made, picks };
        let size = walker.group.state.len() / walker.group.series.len();
        walker.machine.visit_state(program, |at, lanes| {
            lanes.iter_mut().zip(walker.group.state[at..].iter().step_by(size)).for_each(|(lane, value)| *lane = *value)
        });
        let result = job.run(&mut walker)?;
        walker.machine.visit_state(program, |at, lanes| {
            walker.group.state[at..].iter_mut().step_by(size).zip(lanes).for_each(|(value, lane)| *value = *lane)
        });
        Ok(result)
    }

    /// Steps through `rows` of the inputs, and records the outputs from row `at` on, if any are wanted.
    pub fn follow(&mut self, inputs: &[Batch], rows: Range<usize>, at: Option<usize>) -> Result<()> {
        for start in rows.clone().step_by(self.chunk) {
            let steps = self.chunk.min(rows.end - start);
            self.step(inputs, start..start + steps, false)?;
            if let Some(at) = at {
                self.record(at + start - rows.start, steps);
            }
        }
        Ok(())
    }

    /// Takes a chunk of steps. `inputs` are the model's last ones. With `feedback`, each step leaves
    /// its first output in the first input.
    pub fn step(&mut self, inputs: &[Batch], rows: Range<usize>, feedback: bool) -> Result<()> {
        let widths = self.model.input_widths();
        let (skipped, widths) = widths.split_at(widths.len() - inputs.len());
        let (first, width) = (skipped.iter().sum::<usize>(), widths.iter().sum::<usize>());
        let mut offset = 0;
        for (input, &channels) in inputs.iter().zip(widths) {
            for (lane, series) in input.0[self.group.series.clone()].iter().enumerate() {
                let (mut row, mut channel) = (offset, 0);
                series.slice(rows.clone()).for_each(|_, value| {
                    self.given[row + channel][lane] = value;
                    (row, channel) = if channel + 1 == channels { (row + width, 0) } else { (row, channel + 1) };
                });
            }
            offset += channels;
        }
        let fed = if feedback { self.model.input_widths()[0] } else { 0 };
        vectorized!(|simd| self.run(simd, first..first + width, rows.len(), fed));
        self.stage.advance(rows.len() * self.group.series.len())
    }

    #[inline(always)]
    fn run<S: Isa>(&mut self, simd: S, loaded: Range<usize>, steps: usize, fed: usize) {
        let (ops, outputs) = (&self.program.ops[..], &self.program.outputs[..]);
        let (mut machine, mut given) = (self.machine.running(), self.given.iter());
        // An output that is an input's own row must be read before the feedback overwrites it.
        let (early, late) = if outputs.iter().any(|&row| row < fed) { (0, fed) } else { (fed, 0) };
        for made in self.made.chunks_exact_mut(outputs.len()).take(steps) {
            for (row, given) in loaded.clone().zip(&mut given) {
                machine.rows[row] = *given;
            }
            machine.step(simd, ops);
            for (column, (made, &row)) in made.iter_mut().zip(outputs).enumerate() {
                *made = machine.rows[row];
                if column < early {
                    machine.rows[column] = *made;
                }
            }
            if late > 0 {
                machine.rows[..late].copy_from_slice(&made[..late]);
            }
        }
    }

    /// Writes the last chunk's first `steps` to the outputs, from row `at` on.
    pub fn record(&mut self, at: usize, steps: usize) {
        for ((output, picks), width) in self.group.outputs.iter_mut().zip(&self.picks).zip(self.model.output_widths()) {
            let lines =
                output.chunks_mut(output.len() / self.group.series.len()).map(|series| &mut series[at * width..]);
            transpose(&self.made, &picks[..steps * width], lines);
        }
    }

    /// Fills one lane's outputs from row `at` on, and its state, with NaN.
    pub fn void(&mut self, lane: usize, at: usize) {
        for (output, width) in self.group.outputs.iter_mut().zip(self.model.output_widths()) {
            let length = output.len() / self.group.series.len();
            output[lane * length..][at * width..length].fill(f64::NAN);
        }
        self.machine.visit_state(self.program, |_, lanes| lanes[lane] = f64::NAN);
    }
}
