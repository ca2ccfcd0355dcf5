//! The pass that sums moments, and the Gram matrix that they make.
//!
//! With evenly spaced taps, a moment that leaves out the newest tap is a shifted copy of one that
//! includes it. Only the latter are summed over a run's interior. Each moment then *adds* its own rows
//! at the run's ends: subtracting rows would cancel badly around an outlier.

use serde::{Deserialize, Serialize};

use super::{Blocks, Design, EvenTaps, Lower, Merge, add_to};
use crate::error::Result;
use crate::kernels::moments::{Head, accumulate, add_squares};
use crate::monomials::{self, Products};
use crate::series::{Run, Runs};
use crate::work::{self, Stage};

/// The least rows that a thread takes: fewer would spend their time on clearing and merging sums.
const LEAST_ROWS: usize = 1024;

/// Each dense value's products with itself and all later values, then the monomials up to twice the degree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Moments(#[serde(with = "crate::tensor::flat")] pub Vec<f64>);

/// Sums a staircase over some runs.
type Summer<'a> = &'a dyn Fn(&Runs, &[Head], &Stage) -> Result<Moments>;

impl Merge for Moments {
    fn merge(mut self, other: Self) -> Result<Self> {
        add_to(&mut self.0, &other.0);
        Ok(self)
    }
}

/// Where the sums of a dense value start. Those of the monomials start after the last.
fn start_of(design: &Design, dense: usize) -> usize {
    dense * design.values() - dense * dense.saturating_sub(1) / 2
}

/// The head of every monomial, by index. The constant's pairs give the moments up to the degree.
fn monomial_heads(design: &Design) -> Vec<Head> {
    let (monomials, dense) = (&*design.monomials, design.dense());
    let (products, mut counts) = (Products::new(monomials), vec![0; monomials.variables]);
    let first_tails: Vec<usize> = (0..monomials.variables).map(|v| products.times_power(0, v, &mut counts)).collect();
    let head = |m| {
        let (first, moment) = match m {
            0 => (0, 0),
            _ => (first_tails[monomials.last(m)], products.times_power(m, monomials.last(m), &mut counts)),
        };
        Head { row: dense + m, first: dense + first, sums: start_of(design, dense) + moment }
    };
    (0..monomials.len()).map(head).collect()
}

/// The dense values' heads and the given ones, in the order that the kernel wants.
fn staircase(design: &Design, with_dense: bool, heads: impl Iterator<Item = Head>) -> Vec<Head> {
    let dense = (0..if with_dense { design.dense() } else { 0 }).map(|row| Head {
        row,
        first: row,
        sums: start_of(design, row),
    });
    let mut heads: Vec<Head> = dense.chain(heads).collect();
    heads.sort_by_key(|head| head.first);
    heads
}

impl Moments {
    /// How many sums a design has.
    pub fn count(design: &Design) -> f64 {
        start_of(design, design.dense()) as f64
            + monomials::count_up_to(design.monomials.variables, 2 * design.monomials.degree)
    }

    pub fn of(blocks: &Blocks) -> Result<Self> {
        Self::by(blocks, &|runs, heads, stage| Self::sum(blocks, &[(runs, heads)], stage))
    }

    /// Leaves all but the few rows at the ends of runs to `sum`.
    pub fn by(blocks: &Blocks, sum: Summer) -> Result<Self> {
        let (design, stage) = (blocks.design, Stage::begin("summing moments", blocks.runs.rows()));
        let heads = monomial_heads(design);
        if let Some(taps) = design.taps.filter(|_| blocks.layout.weight.is_none()) {
            let count = design.monomials.variables / taps.channels;
            let reach = (count - 1) * taps.spacing;
            // Each tap expands its own end rows, and starting on them costs about as much as 500 rows.
            if count > 1 && blocks.runs.rows() > count * (blocks.runs.iter().len() * (reach + 16) + 500) {
                return Self::shifted(blocks, &heads, taps, count, &stage, sum);
            }
        }
        sum(blocks.runs, &staircase(design, true, heads.into_iter()), &stage)
    }

    /// Sums each staircase over its runs. All the runs have as many rows.
    fn sum(blocks: &Blocks, jobs: &[(&Runs, &[Head])], stage: &Stage) -> Result<Self> {
        // No fit needs the product of two targets, and there may be many, so each has only its square.
        let (design, targets) = (blocks.design, blocks.design.extras..blocks.design.dense());
        let thinned = |heads: &[Head]| {
            let (ours, others) = heads.iter().partition::<Vec<Head>, _>(|head| targets.contains(&head.row));
            let past = |head: &Head| Head { first: targets.end, sums: head.sums + targets.end - head.first, ..*head };
            (staircase(design, false, ours.iter().map(past).chain(others)), ours)
        };
        let staircases: Vec<_> = jobs.iter().map(|(_, heads)| thinned(heads)).collect();
        let cost = staircases.iter().flat_map(|(heads, _)| heads).map(|head| design.values() - head.first).sum();
        Blocks::share(jobs[0].0.rows(), cost, LEAST_ROWS, |stretch| {
            let mut sums = vec![0.0; Self::count(design) as usize];
            for ((runs, _), (heads, squared)) in jobs.iter().zip(&staircases) {
                blocks.each(runs, stretch.clone(), stage, |values, lanes| {
                    add_squares(values, lanes, squared, &mut sums);
                    accumulate(values, lanes, heads, &mut sums)
                })?;
            }
            Ok(Self(sums))
        })
    }

    fn shifted(
        blocks: &Blocks,
        heads: &[Head],
        taps: EvenTaps,
        count: usize,
        stage: &Stage,
        sum: Summer,
    ) -> Result<Self> {
        let (design, monomials, reach) = (blocks.design, &*blocks.design.monomials, (count - 1) * taps.spacing);
        // Each monomial's newest tap, and the monomial that it becomes when moved one tap newer.
        let (mut newest, mut moved) = (vec![0; heads.len()], vec![0; heads.len()]);
        for (m, term) in monomials.terms.iter().enumerate().skip(1) {
            let (parent, last) = (term.parent as usize, term.last as usize);
            newest[m] = if parent == 0 { last / taps.channels } else { newest[parent] };
            if newest[m] > 0 {
                moved[m] = monomials.child(moved[parent], last - taps.channels);
            }
        }
        let staircases: Vec<Vec<Head>> = (0..count)
            .map(|tap| {
                staircase(
                    design,
                    tap == 0,
                    heads.iter().zip(&newest).filter(|(_, newest)| **newest == tap).map(|(head, _)| *head),
                )
            })
            .collect();

        // A moment whose newest tap is `tap` sees the interior `tap * spacing` rows later.
        let interior = |run: &Run, tap: usize| match run.rows.len().checked_sub(reach) {
            Some(rows) => run.rows.start + tap * taps.spacing..run.rows.start + tap * taps.spacing + rows,
            None => run.rows.start..run.rows.start,
        };
        let ends = |tap| {
            let around = |run: &Run| {
                let inside = interior(run, tap);
                [run.rows.start..inside.start, inside.end..run.rows.end].map(|rows| Run { rows, ..*run })
            };
            blocks.runs.iter().flat_map(around).collect::<Runs>()
        };
        let interiors = blocks.runs.iter().map(|run| Run { rows: interior(run, 0), ..*run }).collect();
        let mut moments = sum(&interiors, &staircases[0], stage)?;
        for m in staircases[1..].iter().flatten().map(|head| head.row - design.dense()) {
            let (head, source) = (heads[m], heads[moved[m]]);
            for tail in head.first..design.values() {
                let source_tail = design.dense() + moved[tail - design.dense()];
                moments.0[head.sums + tail - head.first] = moments.0[source.sums + source_tail - source.first];
            }
        }
        let ends: Vec<Runs> = (0..count).map(ends).collect();
        let jobs: Vec<(&Runs, &[Head])> =
            ends.iter().zip(&staircases).map(|(runs, heads)| (runs, &heads[..])).collect();
        moments.merge(Self::sum(blocks, &jobs, &Stage::begin("summing ends", 0))?)
    }

    /// The total weight of the samples.
    pub fn weight(&self, design: &Design) -> f64 {
        self.0[start_of(design, design.dense())]
    }

    /// The lower triangle of the Gram matrix of the design's columns and targets. Between two targets it may be zero.
    pub fn gram(&self, design: &Design) -> Result<Lower> {
        let (values, dense): (Vec<usize>, _) = (design.augmented().collect(), design.dense());
        let (products, monomial_sums) = (Products::new(&design.monomials), &self.0[start_of(design, dense)..]);
        let mut gram = Lower::zeros(values.len(), values.len());
        let mut columns: Vec<_> = gram.columns(0).collect();
        work::map(columns.chunks_mut(32).collect(), 40 * values.len() * values.len(), |columns| {
            let (mut counts, mut positions) = (vec![0; design.monomials.variables], vec![0; design.monomials.len()]);
            for (j, column) in columns {
                let a = values[*j];
                if a >= dense {
                    products.times_all(a - dense, &mut counts, &mut positions);
                }
                for (entry, &b) in column.iter_mut().zip(&values[*j..]) {
                    let (low, high) = (a.min(b), a.max(b));
                    *entry = if low < dense {
                        self.0[start_of(design, low) + high - low]
                    } else {
                        monomial_sums[positions[b - dense]]
                    };
                }
            }
            work::check()
        })?;
        Ok(gram)
    }
}
