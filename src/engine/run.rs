//! Running a model over given rows, and the state that it carries from one call to the next.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayView2};

use super::walk::{Job, Walker, in_groups};
use crate::device::Device;
use crate::error::{Result, counted, require};
use crate::gpu;
use crate::graph::{Lanes, Model, Sampler, Track};
use crate::kernels::BLOCK;
use crate::kernels::rows::transpose;
use crate::ridge::Samples;
use crate::series::{Batch, Run, Runs};
use crate::{memory, work};

/// Series with fewer rows than this past their ends are stepped, which is as fast with many of them.
const LEAST_BLOCKED: usize = 32;

/// Past this many values in a block's machine, a series is stepped instead.
const MAX_FOOTPRINT: f64 = 1.6e7;

/// What a model remembers of each series in a batch: delay buffers and reservoir states.
///
/// ```
/// use ndarray::s;
///
/// # let (model, data) = (ngrc::doctest::fitted()?, ngrc::doctest::lorenz()?);
/// let whole = model.run(&[(&data).into()], &mut model.state(1)?)?;
/// let mut state = model.state(1)?;
/// model.run(&[data.slice(s![..100, ..]).into()], &mut state)?;
/// assert_eq!(state.values().row(0), data.row(99));
/// let rest = model.run(&[data.slice(s![100.., ..]).into()], &mut state)?;
/// assert_eq!(rest[0], whole[0].slice(s![.., 100.., ..]));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct State(pub(crate) Array2<f64>);

impl State {
    /// A row for each series, holding each layer's values in turn, oldest first.
    pub fn values(&self) -> ArrayView2<'_, f64> {
        self.0.view()
    }

    pub(crate) fn flat(&mut self) -> &mut [f64] {
        self.0.as_slice_mut().unwrap_or_default()
    }
}

/// An input's name in messages: the argument's, with its position if there are several.
pub(super) struct Named<'a>(pub &'a str, pub usize, pub usize);

impl std::fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.2 == 1 { f.write_str(self.0) } else { write!(f, "{}[{}]", self.0, self.1) }
    }
}

/// Checks that `inputs` hold `batch` series of the given widths.
pub(super) fn check_inputs(inputs: &[Batch], name: &str, widths: &[usize], batch: usize) -> Result<()> {
    require!(
        inputs.len() == widths.len(),
        "{name} must hold {} for this model, got {}",
        counted(widths.len(), "input"),
        inputs.len()
    );
    inputs
        .iter()
        .zip(widths)
        .enumerate()
        .try_for_each(|(i, (input, &width))| input.check_shape(&Named(name, i, widths.len()), batch, width))
}

/// Checks that the last `rows` of each input are finite.
pub(crate) fn check_finite(inputs: &[Batch], name: &str, rows: usize) -> Result<()> {
    inputs.iter().enumerate().try_for_each(|(i, input)| input.check_finite(&Named(name, i, inputs.len()), rows))
}

struct Follow<'a> {
    inputs: &'a [Batch<'a>],
    /// Stretches of rows, and whether each one's outputs are wanted.
    parts: &'a [(Range<usize>, bool)],
}

impl Job for Follow<'_> {
    type Output = ();

    fn run<const N: usize>(&self, walker: &mut Walker<N>) -> Result<()> {
        self.parts
            .iter()
            .try_for_each(|(rows, wanted)| walker.follow(self.inputs, rows.clone(), wanted.then_some(rows.start)))
    }
}

impl Model {
    /// The state before any row, which is all zeros, for `batch` series.
    pub fn state(&self, batch: usize) -> Result<State> {
        let size = self.state_size();
        // An array cannot have countless rows, even empty ones.
        memory::afford(batch as f64 * size.max(1) as f64, || format!("the delay buffers of {batch} series"))?;
        Ok(State(Array2::zeros((batch, size))))
    }

    pub(crate) fn state_size(&self) -> usize {
        self.layers().map(|layer| layer.state_shape()).map(|(rows, width)| rows * width).sum()
    }

    /// Each output for each row of the inputs, shaped `(batch, time, columns)`. Advances `state`.
    ///
    /// See [`State`] for an example.
    pub fn run(&self, inputs: &[Batch], state: &mut State) -> Result<Vec<Array3<f64>>> {
        let (batch, rows) = self.check_rows(inputs, "inputs")?;
        let (mut outputs, mut next) = (self.allocate(batch, rows)?, self.check_state(state, batch)?);
        check_finite(inputs, "inputs", usize::MAX)?;
        self.run_into(inputs, &mut next, &mut flatten(&mut outputs))?;
        *state = next;
        Ok(outputs)
    }

    pub(crate) fn check_state(&self, state: &State, batch: usize) -> Result<State> {
        let expected = (batch, self.state_size());
        require!(
            state.0.dim() == expected,
            "state has shape {:?}, but this model and batch need {expected:?}",
            state.0.dim()
        );
        Ok(state.clone())
    }

    /// Checks that inputs suit the model. Gives the batch size and the rows.
    pub(crate) fn check_rows(&self, inputs: &[Batch], name: &str) -> Result<(usize, usize)> {
        check_inputs(inputs, name, self.input_widths(), inputs.first().map_or(0, Batch::len))?;
        let rows = inputs[0].common_rows(&name)?;
        for (i, input) in inputs.iter().enumerate() {
            let name = Named(name, i, inputs.len());
            let found = input.common_rows(&name)?;
            require!(
                found == rows,
                "{name} has {}, but the first input has {rows}; pass a row of each input for each time",
                counted(found, "row")
            );
        }
        Ok((inputs[0].len(), rows))
    }

    pub(crate) fn afford(&self, batch: usize, rows: usize) -> Result<()> {
        let columns: usize = self.output_widths().iter().sum();
        memory::afford(batch as f64 * rows as f64 * columns as f64, || {
            format!("a result of {batch} series by {rows} rows by {columns} features")
        })
    }

    pub(crate) fn allocate(&self, batch: usize, rows: usize) -> Result<Vec<Array3<f64>>> {
        self.afford(batch, rows)?;
        Ok(self.output_widths().iter().map(|&width| Array3::zeros((batch, rows, width))).collect())
    }

    /// Runs checked inputs. With no `outputs` it only advances the state.
    pub(crate) fn run_into(&self, inputs: &[Batch], state: &mut State, outputs: &mut [&mut [f64]]) -> Result<()> {
        let (batch, rows, memory) = (inputs[0].len(), inputs[0].0[0].rows(), self.memory());
        let last = rows.saturating_sub(memory)..rows;
        let parts = if outputs.is_empty() {
            vec![(last, false)]
        } else if last.start >= memory.saturating_add(LEAST_BLOCKED)
            && self.program(Lanes::Times)?.footprint(BLOCK) < MAX_FOOTPRINT
        {
            self.run_blocks(inputs, memory..rows, outputs)?;
            vec![(0..memory, true), (last, false)]
        } else {
            vec![(0..rows, true)]
        };
        if self.device() != Device::Cpu && !outputs.is_empty() {
            return gpu::follow(self, inputs, &parts, state.flat(), outputs);
        }
        let steps = parts.iter().map(|(rows, _)| rows.len()).sum();
        in_groups(self, batch, steps, state.flat(), outputs, &Follow { inputs, parts: &parts }).map(drop)
    }

    /// Writes the outputs for `rows`, whose delays lie within the inputs, with times as lanes.
    fn run_blocks(&self, inputs: &[Batch], rows: Range<usize>, outputs: &mut [&mut [f64]]) -> Result<()> {
        let (program, batch, widths) = (self.program(Lanes::Times)?, inputs[0].len(), self.output_widths());
        let tracks: Vec<_> = inputs.iter().map(Track::all).collect();
        let runs: Runs = (0..batch).map(|series| Run { series, rows: rows.clone() }).collect();
        let (sampler, stage) = (Sampler { program, tracks: &tracks }, work::Stage::begin("running", runs.rows()));
        if self.device() != Device::Cpu {
            return gpu::run_blocks(self, &sampler, &runs, &stage, outputs);
        }
        // Long shares keep the threads off each other's huge pages, which the first to touch must clear.
        let share = (runs.rows().div_ceil(64)).max(work::WORTH_SHARING / program.cost()).next_multiple_of(BLOCK);
        let mut outputs: Vec<&mut [f64]> = outputs.iter_mut().map(|output| &mut **output).collect();
        // A sample's row in the outputs, which also hold the rows before `rows`.
        let place = |sample: usize| if sample == 0 { 0 } else { sample + sample.div_ceil(rows.len()) * rows.start };
        let shares = (0..runs.rows()).step_by(share).map(|start| {
            let end = runs.rows().min(start + share);
            let parts = outputs
                .iter_mut()
                .zip(widths)
                .filter_map(|(output, width)| output.split_off_mut(..(place(end) - place(start)) * width));
            (start..end, parts.collect::<Vec<_>>())
        });
        work::map(shares.collect(), runs.rows().saturating_mul(program.cost()), |(stretch, mut parts)| {
            let mut sample = stretch.start;
            sampler.scan(&runs, stretch, &mut |values, count| {
                let mut picks = &program.outputs[..];
                for (part, &width) in parts.iter_mut().zip(widths) {
                    let mut left = (rows.len() - sample % rows.len()) % rows.len();
                    let lines = (0..count).map_while(|_| {
                        if left == 0 {
                            (_, left) = (part.split_off_mut(..rows.start * width), rows.len());
                        }
                        left -= 1;
                        part.split_off_mut(..width)
                    });
                    transpose(values, picks.split_off(..width).unwrap_or_default(), lines);
                }
                sample += count;
                stage.advance(count)
            })
        })
        .map(drop)
    }
}

pub(crate) fn flatten(outputs: &mut [Array3<f64>]) -> Vec<&mut [f64]> {
    outputs.iter_mut().filter_map(|output| output.as_slice_mut()).collect()
}
