//! Sums each distinct product of two rows once.
//!
//! A Gram entry of monomial features is the sum of one monomial of up to twice the degree `p`, and
//! many entries share it. Above degree `p`, a sorted monomial splits in just one way into a *tail* of
//! its last `p` factors and a *head* of the others. A head pairs with the tails that start at or after
//! its own last variable, and those run to the end of the rows. With heads sorted by their first
//! tail, the pairs form a staircase, which is covered here by tiles of dot products.

use super::rows::{dots, squares};
use super::{Isa, Row, vectorized};
use crate::error::Result;
use crate::work;

/// Heads swept under each tile of tails. They should stay in the L2 cache, as the tails do in L1.
const PANEL: usize = 128;

/// A row that pairs with every row from `first` on. Its sums are adjacent, starting at `sums`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub row: usize,
    pub first: usize,
    pub sums: usize,
}

/// Adds each head's dot products to `sums`. `heads` is sorted by `first`.
pub(crate) fn accumulate(rows: &[Row], lanes: usize, heads: &[Head], sums: &mut [f64]) -> Result<()> {
    for (index, panel) in heads.chunks(PANEL).enumerate() {
        if index > 0 {
            work::check()?;
        }
        vectorized!(|simd| sweep(simd, rows, lanes, panel, sums));
    }
    Ok(())
}

/// Adds each head's product with itself to its first sum.
pub(crate) fn add_squares(rows: &[Row], lanes: usize, heads: &[Head], sums: &mut [f64]) {
    vectorized!(|simd| {
        for heads in heads.chunks(4) {
            let four: [&[f64]; 4] = std::array::from_fn(|i| &rows[heads[i.min(heads.len() - 1)].row][..]);
            heads.iter().zip(squares(simd, four, lanes)).for_each(|(head, square)| sums[head.sums] += square);
        }
    })
}

#[inline(always)]
fn sweep<S: Isa>(simd: S, rows: &[Row], lanes: usize, heads: &[Head], sums: &mut [f64]) {
    let mut end = rows.len();
    while end > heads[0].first {
        let start = end.saturating_sub(4);
        let mut tails: [&[f64]; 4] = [&[]; 4];
        for j in 0..4 {
            tails[j] = &rows[(start + j).min(end - 1)];
        }
        let mut heads = &heads[..heads.partition_point(|head| head.first < end)];
        while !heads.is_empty() {
            // A tile needs four registers a head, and a few for its operands.
            heads = match heads.len() {
                6 | 9.. if S::REGISTER_COUNT >= 32 => tile::<S, 6>(simd, rows, lanes, heads, tails, start..end, sums),
                4.. if S::REGISTER_COUNT >= 32 => tile::<S, 4>(simd, rows, lanes, heads, tails, start..end, sums),
                3 | 5.. => tile::<S, 3>(simd, rows, lanes, heads, tails, start..end, sums),
                2.. => tile::<S, 2>(simd, rows, lanes, heads, tails, start..end, sums),
                _ => tile::<S, 1>(simd, rows, lanes, heads, tails, start..end, sums),
            };
        }
        end = start;
    }
}

/// Sums the first `H` heads against `tails`, which are the rows in `span`. Returns the other heads.
#[inline(always)]
fn tile<'a, S: Isa, const H: usize>(
    simd: S,
    rows: &[Row],
    lanes: usize,
    heads: &'a [Head],
    tails: [&[f64]; 4],
    span: std::ops::Range<usize>,
    sums: &mut [f64],
) -> &'a [Head] {
    let (heads, others) = heads.split_at(H);
    let mut head_rows: [&[f64]; H] = [&[]; H];
    for i in 0..H {
        head_rows[i] = &rows[heads[i].row];
        // A wide model's sums outgrow the cache, and a panel walks down too many runs of them for the CPU to follow.
        simd.prefetch(sums.as_ptr().wrapping_add(heads[i].sums + span.start).wrapping_sub(heads[i].first + 8));
    }
    let totals = dots(simd, head_rows, tails, lanes);
    for (head, total) in heads.iter().zip(totals) {
        if head.first <= span.start && span.len() == 4 {
            let sums = &mut sums[head.sums + span.start - head.first..][..4].as_chunks_mut::<4>().0[0];
            *sums = simd.scale_add(1.0, total, *sums);
        } else {
            for (tail, total) in span.clone().zip(total).filter(|(tail, _)| *tail >= head.first) {
                sums[head.sums + tail - head.first] += total;
            }
        }
    }
    others
}
