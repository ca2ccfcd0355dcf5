//! Sums a staircase of moments. Its features exist only in workgroup memory, a block of samples at a time.
//!
//! The program's shader first gives each sample's variables, dense values and weight. Every workgroup
//! then has sums of its own, which the host adds up in a fixed order, so a fit repeats to the bit.

use wgpu::Buffer;

use super::queue::{Queue, THREADS};
use super::tiles::{Group, Quad, cover};
use super::times::Scan;
use crate::device::Device;
use crate::error::Result;
use crate::graph::Sampler;
use crate::kernels::moments::Head;
use crate::ridge::{Blocks, Moments};
use crate::series::Runs;
use crate::work::Stage;

/// Samples in workgroup memory. Those of one row are 128 bytes, which is one coalesced read.
const BLOCK: usize = 16;

/// Bytes of workgroup memory. More would leave room for too few workgroups on a core.
const MAX_SHARED: usize = 32 << 10;

/// Workgroups in a dispatch: a few for each core of the largest GPUs. Each adds to the final download.
const WORKGROUPS: usize = 512;

/// Samples that a thread adds in a row, and pieces that a workgroup does, before the sum moves up a
/// level. These keep the rounding near that of a pairwise sum, which the solver's bounds assume.
const MAX_SPAN: usize = 1024;
const MAX_PIECES: usize = 256;

/// Samples below which a slice is not worth its own sums.
const LEAST_SPAN: usize = 128;

/// The sums of a workgroup.
const SUMS: usize = 16 * THREADS;

/// Stands for a factor of 1.
const NONE: u32 = u32::MAX;

/// The shape of the shader's `Plan`.
struct Plans<'a> {
    blocks: &'a Blocks<'a>,
    heads: &'a [Head],
    quads: usize,
    factors: usize,
}

impl Plans<'_> {
    fn words(&self) -> usize {
        2 + THREADS + 4 * self.quads * self.factors
    }

    /// The rows whose product is a value, among the variables, the dense values and the weight.
    fn factors_of(&self, value: usize, weighted: bool) -> Vec<u32> {
        let (design, variables) = (self.blocks.design, self.blocks.layout.variables.len());
        let mut rows: Vec<usize> = match value.checked_sub(design.dense()) {
            Some(monomial) => design.monomials.factors(monomial).collect(),
            None => vec![variables + value],
        };
        rows.extend(weighted.then_some(variables + design.dense()));
        rows.into_iter().map(|row| row as u32).chain(std::iter::repeat(NONE)).take(self.factors).collect()
    }

    fn of(&self, group: &Group) -> Vec<u32> {
        let mut plan = vec![group.quads.len() as u32, group.tiles.len() as u32];
        plan.extend(group.tiles.iter().map(|&[heads, tails]| (heads | tails << 16) as u32));
        plan.resize(2 + THREADS, 0);
        for (&quad, member) in group.quads.iter().flat_map(|quad| (0..4).map(move |member| (quad, member))) {
            // Only the heads carry the weight, so each product has it once.
            plan.extend(match quad {
                Quad::Heads(first) => {
                    let head = self.heads[(first + member).min(self.heads.len() - 1)];
                    self.factors_of(head.row, self.blocks.layout.weight.is_some())
                }
                Quad::Tails(first) => self.factors_of((first + member).min(self.blocks.design.values() - 1), false),
            });
        }
        plan.resize(self.words(), NONE);
        plan
    }
}

/// As many groups as one dispatch takes.
struct Panel<'a> {
    groups: &'a [Group],
    plans: Buffer,
    /// Shaped `(slice, group, SUMS)`.
    sums: Buffer,
}

impl Panel<'_> {
    /// Moves the sums to `moments`.
    fn drain(&self, queue: &Queue, plans: &Plans, slices: usize, moments: &mut Moments) -> Result<()> {
        let size = self.groups.len() * SUMS;
        let mut sums = queue.fetch(&self.sums, slices * size)?;
        while sums.len() > size {
            let kept = (sums.len() / size).div_ceil(2) * size;
            let (low, high) = sums.split_at_mut(kept);
            low.iter_mut().zip(high).for_each(|(low, high)| *low += *high);
            sums.truncate(kept);
        }
        for (group, sums) in self.groups.iter().zip(sums.chunks(SUMS)) {
            group.sums(plans.heads, plans.blocks.design.values()).for_each(|(from, to)| moments.0[to] += sums[from]);
        }
        queue.clear(&self.sums)
    }
}

/// Sums the staircase `heads` over `runs`. The other moments are left at zero.
pub(crate) fn sum_moments(
    sampler: &Sampler,
    blocks: &Blocks,
    runs: &Runs,
    heads: &[Head],
    stage: &Stage,
) -> Result<Moments> {
    let (design, layout) = (blocks.design, blocks.layout);
    let mut moments = Moments(vec![0.0; Moments::count(design) as usize]);
    if runs.rows() == 0 {
        return Ok(moments);
    }
    Queue::with(Device::Gpu, |queue| {
        let shared = MAX_SHARED.min(queue.gpu.limits.max_compute_workgroup_storage_size as usize);
        let quads = ((shared / 8 / BLOCK).saturating_sub(1) / 4).max(2);
        let factors = design.monomials.degree.max(1) + usize::from(layout.weight.is_some());
        let (plans, groups) = (Plans { blocks, heads, quads, factors }, cover(heads, design.values(), quads));

        let workgroups = WORKGROUPS.min(queue.room(SUMS.max(plans.words())));
        let width = groups.len().min(workgroups);
        let turns = BLOCK + 3 + (4 * quads * BLOCK).div_ceil(THREADS) * (factors + 2);
        let span = MAX_SPAN.min((queue.budget.turns / turns).max(1) * BLOCK);
        let affordable = queue.budget.cost / (width * (SUMS + 16 * quads * factors));
        let lanes = (workgroups / width * span).min(affordable.max(BLOCK));
        let rows: Vec<usize> = layout.variables.iter().chain(&layout.dense).chain(&layout.weight).copied().collect();
        let mut scan = Scan::new(queue, sampler, runs, &rows, lanes)?;
        let slices = (workgroups / width).min(scan.stepper.most.lanes.div_ceil(LEAST_SPAN.min(span)));

        let kernel = queue.kernel(&format!(
            "const BLOCK = {BLOCK}u;\nconst QUADS = {quads}u;\nconst FACTORS = {factors}u;\nconst NONE = {NONE}u;\n{}",
            include_str!("moments.wgsl")
        ))?;
        let panel = |groups| {
            let groups: &[Group] = groups;
            let words: Vec<u32> = groups.iter().flat_map(|group| plans.of(group)).collect();
            Ok(Panel { groups, plans: queue.table(&words)?, sums: queue.buffer(slices * groups.len() * SUMS)? })
        };
        let panels = groups.chunks(width).map(panel).collect::<Result<Vec<_>>>()?;

        let mut pieces = 0;
        while let Some(samples) = scan.next(queue)?.map(|piece| piece.rows()) {
            if pieces == MAX_PIECES {
                panels.iter().try_for_each(|panel| panel.drain(queue, &plans, slices, &mut moments))?;
                pieces = 0;
            }
            let span = samples.div_ceil(slices).next_multiple_of(BLOCK);
            for Panel { groups, plans, sums } in &panels {
                let (parameters, buffers) = ([groups.len(), samples, span], [&scan.stepper.made, plans, sums]);
                queue.dispatch(&kernel, groups.len() * samples.div_ceil(span), &parameters, &buffers)?;
            }
            pieces += 1;
            stage.advance(samples)?;
        }
        panels.iter().try_for_each(|panel| panel.drain(queue, &plans, slices, &mut moments))?;
        Ok(moments)
    })
}
