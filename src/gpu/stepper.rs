//! A program on the GPU: its shader, its buffers, and how many lanes and steps make one piece of work.

use wgpu::{Buffer, ComputePipeline};

use super::code::Code;
use super::queue::{Download, Queue, THREADS};
use super::shader;
use crate::error::Result;

/// Longer programs are interpreted: unrolled, they would compile for seconds and overflow the instruction cache.
const MAX_UNROLLED: usize = 2048;

/// An interpreted instruction costs about as much as this many multiply-adds.
const INTERPRETED: usize = 16;

/// The side of a tile in the transposing shader.
const SIDE: usize = THREADS.isqrt();

/// The extent of a job, or of a piece of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Size {
    pub lanes: usize,
    pub steps: usize,
}

pub(super) struct Stepper {
    pub code: Code,
    /// The largest piece.
    pub most: Size,
    /// The rows in each window of `given`.
    pub window: usize,
    pub given: Buffer,
    pub places: Buffer,
    pub rings: Buffer,
    pub made: Buffer,
    kernel: ComputePipeline,
    /// The constants, and an interpreter's instructions and rows.
    tables: Vec<Buffer>,
    /// The instructions in a dispatch. If that is not all of them, a piece has one step.
    stride: usize,
    turned: Option<Buffer>,
}

impl Stepper {
    /// If the lanes are times, `halos` gives the further rows that a piece needs: at least, and at most.
    pub fn new(queue: &Queue, code: Code, job: Size, halos: Option<[usize; 2]>) -> Result<Self> {
        let (budget, length, times) = (queue.budget, code.instructions.len(), halos.is_some());
        let uniform = queue.gpu.limits.max_uniform_buffer_binding_size as usize;
        let unrolled = length <= MAX_UNROLLED && 8 * (code.constants.len() + 4) <= uniform;
        let (rows, cost, turns) = if unrolled { (0, length, 1) } else { (code.rows, INTERPRETED * length, length + 2) };

        let moved = code.columns.max(code.given());
        let affordable = (budget.cost / cost).max(if unrolled { 1 } else { budget.width });
        let lanes = job.lanes.min(queue.room(moved.max(rows).max(code.cells))).min(affordable);
        let each = budget.cost / lanes.max(budget.width);
        let steps = job.steps.min(queue.room(moved * lanes)).min(each / cost).min(budget.turns / turns).max(1);
        let stride = if unrolled { length } else { (each / INTERPRETED).clamp(1, budget.turns) };
        let [least, most] = halos.unwrap_or_default();
        let window = (lanes * steps + most).min(queue.room(code.given())).max(least + 1);

        let mut tables = vec![queue.buffer(code.constants.len())?];
        queue.write(&tables[0], 0, &code.constants)?;
        if !unrolled {
            let words = code.instructions.iter().flat_map(|&(kind, words)| [kind as u32].into_iter().chain(words));
            tables.extend([queue.table(&words.collect::<Vec<_>>())?, queue.buffer(rows * lanes)?]);
        }
        Ok(Self {
            most: Size { lanes, steps },
            window,
            given: queue.buffer(window * code.given())?,
            places: queue.buffer(if times { lanes } else { 0 })?,
            rings: queue.buffer(code.cells * lanes)?,
            made: queue.buffer(steps * code.columns * lanes)?,
            kernel: queue.kernel(&if unrolled { shader::unrolled } else { shader::interpreted }(&code, times))?,
            tables,
            stride,
            turned: None,
            code,
        })
    }

    /// Takes a piece's steps, after `clock` earlier ones, on inputs that are already uploaded.
    pub fn step(&self, queue: &mut Queue, Size { lanes, steps }: Size, clock: usize, fed: bool) -> Result<()> {
        let buffers: Vec<&Buffer> =
            [&self.given, &self.places, &self.rings, &self.made].into_iter().chain(&self.tables).collect();
        let length = self.code.instructions.len();
        (0..length).step_by(self.stride).try_for_each(|first| {
            let parameters = [lanes, steps, clock, self.window, fed.into(), first, length.min(first + self.stride)];
            queue.dispatch(&self.kernel, lanes.div_ceil(THREADS), &parameters, &buffers)
        })
    }

    /// Starts to download what the last piece made, shaped `(lane, step, column)`.
    pub fn download(&mut self, queue: &mut Queue, Size { lanes, steps }: Size) -> Result<Download> {
        let rows = steps * self.code.columns;
        if rows == 1 || lanes == 1 {
            return queue.download(&self.made, rows * lanes);
        }
        let turned = match &mut self.turned {
            Some(turned) => turned,
            none => none.insert(queue.buffer(self.most.steps * self.code.columns * self.most.lanes)?),
        };
        let kernel = queue.kernel(&format!("const SIDE = {SIDE}u;\n{}", include_str!("transpose.wgsl")))?;
        queue.dispatch(&kernel, rows.div_ceil(SIDE) * lanes.div_ceil(SIDE), &[rows, lanes], &[&self.made, turned])?;
        queue.download(turned, rows * lanes)
    }
}
