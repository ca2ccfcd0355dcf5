//! The pass that streams rows through a QR factorisation and keeps only `R`.

use serde::{Deserialize, Serialize};

use super::{Blocks, Merge};
use crate::error::Result;
use crate::kernels::householder::Panel;
use crate::kernels::{BLOCK, Quad, zeroed};
use crate::work::{self, Stage};

/// Samples folded in at a time. A panel of them, and the one reflecting it, should fit in the L1 cache.
const HEIGHT: usize = 2 * BLOCK;

/// Rows of another factor folded in at a time. Fewer waste less on its zeros, but run less efficiently.
const SLAB: usize = 136;

/// Panels whose reflections are applied together to the later columns. They should fit in the L2 cache.
const SWEEP: usize = 16;

/// The upper triangular `R` of the columns followed by the targets, without any penalty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Factor {
    size: usize,
    /// Four columns at a time, each panel from the first row down to its diagonal.
    #[serde(with = "crate::tensor::flat")]
    panels: Vec<Quad>,
}

fn panel_start(panel: usize) -> usize {
    2 * panel * (panel + 1)
}

impl Merge for Factor {
    fn merge(mut self, other: Self) -> Result<Self> {
        self.add_triangle(other.size, |row, column| other.get(row, column))?;
        Ok(self)
    }
}

impl Factor {
    pub fn zeros(size: usize) -> Self {
        Self { size, panels: vec![[0.0; 4]; panel_start(size.div_ceil(4))] }
    }

    /// From the entries on and above the diagonal.
    pub fn from_fn(size: usize, entry: impl Fn(usize, usize) -> f64) -> Result<Self> {
        let mut factor = Self::zeros(size);
        for first in (0..size).step_by(4) {
            for (row, quad) in factor.panels[panel_start(first / 4)..][..first + 4].iter_mut().enumerate() {
                (first.max(row)..size.min(first + 4)).for_each(|column| quad[column - first] = entry(row, column));
            }
            work::check_at(first / 4)?;
        }
        Ok(factor)
    }

    /// The factor of the first `columns` and the last `outputs`, without the targets' remainders.
    pub fn leading(&self, columns: usize, outputs: usize) -> Result<Self> {
        let skipped = self.size - outputs - columns;
        Self::from_fn(columns + outputs, |row, column| match (row < columns, column < columns) {
            (_, true) => self.get(row, column),
            (true, false) => self.get(row, column + skipped),
            (false, false) => 0.0,
        })
    }

    /// Whether a factor that was read from a file has this size.
    pub fn has_size(&self, size: usize) -> bool {
        self.size == size && self.panels.len() == panel_start(size.div_ceil(4))
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// An entry on or above the diagonal.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.panels[panel_start(column / 4) + row][column % 4]
    }

    /// The norm of each column, which is also that of the data's.
    pub fn norms(&self) -> Vec<f64> {
        let squares = |panel: usize| {
            let quads = self.panels[panel_start(panel)..panel_start(panel + 1)].iter();
            quads.fold([0.0; 4], |sums, quad| std::array::from_fn(|j| sums[j] + quad[j] * quad[j]))
        };
        (0..self.size.div_ceil(4)).flat_map(squares).take(self.size).map(f64::sqrt).collect()
    }

    pub fn of(blocks: &Blocks) -> Result<Self> {
        let (order, rows): (Vec<usize>, _) = (blocks.design.augmented().collect(), blocks.runs.rows());
        let (size, stage) = (order.len(), Stage::begin("factorising", rows));
        let job = |stretch| {
            let (mut factor, mut block, mut filled) =
                (Self::zeros(size), zeroed::<f64>(size.next_multiple_of(4) * HEIGHT), 0);
            blocks.each(blocks.runs, stretch, &stage, |values, lanes| {
                for (column, &value) in block.chunks_mut(HEIGHT).zip(&order) {
                    column[filled..filled + lanes].copy_from_slice(&values[value][..lanes]);
                }
                filled += lanes;
                if filled + BLOCK > HEIGHT { factor.absorb(&mut block, std::mem::take(&mut filled), 0) } else { Ok(()) }
            })?;
            if filled > 0 {
                factor.absorb(&mut block, filled, 0)?;
            }
            Ok(factor)
        };
        work::sized(rows.saturating_mul(size * size), || {
            Blocks::share(rows, size * size, (4 * size).max(2 * HEIGHT), job)
        })
    }

    /// Folds in `rows` more rows that are zero below their diagonal.
    pub fn add_triangle(&mut self, rows: usize, entry: impl Fn(usize, usize) -> f64 + Sync) -> Result<()> {
        let (size, height) = (self.size, SLAB.min(rows.next_multiple_of(8)));
        work::sized(rows * size * size / 3, || {
            let mut block = zeroed::<f64>(size.next_multiple_of(4) * height);
            for first in (0..rows).step_by(SLAB) {
                let count = SLAB.min(rows - first);
                for (index, column) in block.chunks_mut(height).enumerate().take(size).skip(first) {
                    let (given, zeros) = column.split_at_mut(count.min(index + 1 - first));
                    given.iter_mut().enumerate().for_each(|(row, value)| *value = entry(first + row, index));
                    zeros.fill(0.0);
                }
                self.absorb(&mut block, count.next_multiple_of(8), first / 4)?;
            }
            Ok(())
        })
    }

    /// Folds in the first `lanes` of each column of `block`, whose first `skip` panels count as zero.
    fn absorb(&mut self, block: &mut [f64], lanes: usize, skip: usize) -> Result<()> {
        let mut rest = &mut self.panels[panel_start(skip)..];
        let blocks = block.chunks_mut(block.len() / self.size.div_ceil(4)).enumerate().skip(skip);
        let mut panels: Vec<Panel> = blocks
            .map_while(|(index, block)| Some(Panel { factor: rest.split_off_mut(..4 * index + 4)?, block }))
            .collect();
        let mut waiting = &mut panels[..];
        while let Some(sweep) = waiting.split_off_mut(..SWEEP.min(waiting.len()).max(1)) {
            let mut reflections = Vec::with_capacity(SWEEP);
            for index in 0..sweep.len() {
                let (done, rest) = sweep.split_at_mut(index);
                rest[0].update(done, &reflections, lanes);
                reflections.push(rest[0].triangulate(lanes));
            }
            let (sweep, cost) = (&*sweep, 32 * SWEEP * waiting.len() * lanes);
            work::map(waiting.chunks_mut(8).collect(), cost, |panels| {
                panels.iter_mut().for_each(|panel| panel.update(sweep, &reflections, lanes));
                work::check()
            })?;
        }
        Ok(())
    }
}
