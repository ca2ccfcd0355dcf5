//! Runs a program whose lanes are times over any runs of rows, a piece at a time.
//!
//! A piece's raw rows are uploaded once, run after run, each with a halo of the rows before it. The
//! shader finds the taps there.

use super::code::{Code, Window};
use super::deliver::Delivery;
use super::queue::Queue;
use super::stepper::{Size, Stepper};
use crate::error::Result;
use crate::graph::{Model, Sampler};
use crate::series::{Run, Runs};
use crate::work::Stage;

/// Fewer values than this are gathered into one upload, and more are uploaded from where they lie.
const GATHERED: usize = 1 << 14;

pub(super) struct Scan<'a> {
    pub stepper: Stepper,
    sampler: &'a Sampler<'a>,
    runs: &'a Runs,
    halo: usize,
    done: usize,
}

impl<'a> Scan<'a> {
    /// Each piece, of at most `lanes`, will give the program's rows `outputs`.
    pub fn new(queue: &Queue, sampler: &'a Sampler, runs: &'a Runs, outputs: &[usize], lanes: usize) -> Result<Self> {
        let widths: Vec<usize> = sampler.tracks.iter().map(|input| input[0].body.channels()).collect();
        let code = Code::new(queue, sampler.program, &widths, outputs, 0)?;
        let halo = code.windows.iter().map(|window| window.reach).max().unwrap_or(0);
        let job = Size { lanes: lanes.min(runs.rows()), steps: 1 };
        let stepper = Stepper::new(queue, code, job, Some([halo, halo * runs.iter().len().min(job.lanes)]))?;
        Ok(Self { stepper, sampler, runs, halo, done: 0 })
    }

    /// Starts the GPU on the next piece, and gives its runs.
    pub fn next(&mut self, queue: &mut Queue) -> Result<Option<Runs>> {
        let (stepper, mut row, mut places) = (&self.stepper, 0, Vec::new());
        let fitting = |Run { series, rows }| {
            let count = rows.len().min(stepper.window.checked_sub(row + self.halo)?);
            row += self.halo + count;
            places.extend((row - count..row).map(|place| place as u32));
            (count > 0).then_some(Run { series, rows: rows.start..rows.start + count })
        };
        let stretch = self.done..self.runs.rows().min(self.done + stepper.most.lanes);
        let piece: Runs = self.runs.within(stretch).map_while(fitting).collect();
        if piece.rows() == 0 {
            return Ok(None);
        }
        queue.write_words(&stepper.places, &places);
        stepper.code.windows.iter().try_for_each(|window| self.upload(queue, window, &piece))?;
        stepper.step(queue, Size { lanes: piece.rows(), steps: 1 }, 0, false)?;
        self.done += piece.rows();
        Ok(Some(piece))
    }

    fn upload(&self, queue: &Queue, window: &Window, piece: &Runs) -> Result<()> {
        let (mut at, mut gathered) = (window.before * self.stepper.window, Vec::new());
        let mut write = |values: &[f64]| {
            at += values.len();
            queue.write(&self.stepper.given, at - values.len(), values)
        };
        for Run { series, rows } in piece.iter() {
            gathered.resize(gathered.len() + (self.halo - window.reach) * window.width, 0.0);
            let track = self.sampler.tracks[window.input][*series];
            for part in track.parts(rows.start..rows.end + window.reach, window.lag + window.reach).iter().flatten() {
                match part.flat() {
                    Some(flat) if flat.len() >= GATHERED => {
                        write(&std::mem::take(&mut gathered))?;
                        write(flat)?;
                    }
                    Some(flat) => gathered.extend(flat),
                    None => part.for_each(|_, value| gathered.push(value)),
                }
            }
        }
        write(&gathered)
    }
}

/// Writes a model's outputs for `runs`, which are rows of series that have one length.
pub(crate) fn run_blocks(
    model: &Model,
    sampler: &Sampler,
    runs: &Runs,
    stage: &Stage,
    outputs: &mut [&mut [f64]],
) -> Result<()> {
    let length = sampler.tracks[0][0].body.rows();
    Queue::with(model.device(), |queue| {
        let mut scan = Scan::new(queue, sampler, runs, &sampler.program.outputs, usize::MAX)?;
        let mut delivery = Delivery::new(outputs, model.output_widths(), None);
        while let Some(piece) = scan.next(queue)? {
            let download = scan.stepper.download(queue, Size { lanes: piece.rows(), steps: 1 })?;
            let rows = piece.iter().map(|run| run.series * length + run.rows.start..run.series * length + run.rows.end);
            delivery.push(queue, download, rows.collect())?;
            stage.advance(piece.rows())?;
        }
        delivery.flush(queue)
    })
}
