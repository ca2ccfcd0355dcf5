//! Runs a program whose lanes are times over any runs of rows, packing short runs into full blocks.

use std::ops::Range;

use super::program::{Machine, Program};
use crate::error::Result;
use crate::kernels::{BLOCK, Row, vectorized};
use crate::ridge::Samples;
use crate::series::{Batch, Runs, Series};

/// One input of one series: `body` starts at time `origin`, and `lead` ends there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Track<'a> {
    pub lead: Series<'a>,
    pub body: Series<'a>,
    pub origin: usize,
}

impl<'a> Track<'a> {
    /// A track for each series, starting at time 0.
    pub fn all(batch: &Batch<'a>) -> Vec<Self> {
        batch.0.iter().map(|&body| Self { lead: body, body, origin: 0 }).collect()
    }

    /// The rows that are `lag` steps before `times`: those in the lead, and those in the body.
    #[inline(always)]
    pub fn parts(self, times: Range<usize>, lag: usize) -> [Option<Series<'a>>; 2] {
        let before = (self.origin + lag).saturating_sub(times.start);
        let early = before.min(times.len());
        let lead = || self.lead.slice(self.lead.rows() - before..self.lead.rows() - before + early);
        let body = || self.body.slice(times.start + early - lag - self.origin..times.end - lag - self.origin);
        [(early > 0).then(lead), (early < times.len()).then(body)]
    }

    #[inline(always)]
    fn to_lanes(self, times: Range<usize>, lag: usize, rows: &mut [Row], mut lane: usize) {
        for part in self.parts(times, lag).into_iter().flatten() {
            part.to_lanes(rows, lane);
            lane += part.rows();
        }
    }
}

pub(crate) struct Sampler<'a> {
    pub program: &'a Program,
    /// For each input, each series.
    pub tracks: &'a [Vec<Track<'a>>],
}

impl Samples for Sampler<'_> {
    fn scan(
        &self,
        runs: &Runs,
        stretch: Range<usize>,
        visit: &mut dyn FnMut(&mut [Row], usize) -> Result<()>,
    ) -> Result<()> {
        let mut machine = Machine::<BLOCK>::new(self.program)?;
        for start in stretch.clone().step_by(BLOCK) {
            let count = BLOCK.min(stretch.end - start);
            vectorized!(|simd| {
                let mut lane = 0;
                for run in runs.within(start..start + count) {
                    for load in &self.program.loads {
                        self.tracks[load.input][run.series].to_lanes(
                            run.rows.clone(),
                            load.lag,
                            &mut machine.rows[load.to..],
                            lane,
                        );
                    }
                    lane += run.rows.len();
                }
                machine.step(simd, self.program);
            });
            visit(&mut machine.rows, count)?;
        }
        Ok(())
    }
}
