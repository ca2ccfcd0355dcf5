//! A Cholesky factorisation by panels, so that it runs on rayon and can be interrupted.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, Par};

use crate::error::Result;
use crate::work::{self, Stage};

/// Wider panels multiply more efficiently, but leave more of the work to one thread.
const PANEL: usize = 128;

/// Overwrites the lower triangle with its factor. Returns whether the matrix was positive definite.
pub(crate) fn factorise(matrix: MatMut<f64>) -> Result<bool> {
    work::sized(matrix.nrows().pow(3) / 6, || {
        let stage = Stage::begin("solving", matrix.nrows());
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f64>(PANEL, Par::Seq, Default::default()));
        let mut rest = matrix;
        while rest.nrows() > 0 {
            let width = PANEL.min(rest.nrows());
            let (mut corner, _, mut below, mut trailing) = rest.split_at_mut(width, width);
            if cholesky_in_place(
                corner.rb_mut(),
                Default::default(),
                Par::Seq,
                MemStack::new(&mut scratch),
                Default::default(),
            )
            .is_err()
            {
                return Ok(false);
            }
            let (corner, size) = (corner.rb(), below.nrows());
            work::map(strips(below.rb_mut().transpose_mut()), size * width * width, |(_, strip)| {
                solve_lower_triangular_in_place(corner, strip, Par::Seq);
                Ok(())
            })?;
            let below = below.rb();
            work::map(strips(trailing.rb_mut()), size * size * width / 2, |(first, strip)| {
                let width = strip.ncols();
                let (diagonal, under) = strip.subrows_mut(first, size - first).split_at_row_mut(width);
                let (ours, later) = below.subrows(first, size - first).split_at_row(width);
                let dense = BlockStructure::Rectangular;
                for (target, shape, rows) in [(diagonal, BlockStructure::TriangularLower, ours), (under, dense, later)]
                {
                    matmul(target, shape, Accum::Add, rows, dense, ours.transpose(), dense, -1.0, Par::Seq);
                }
                work::check()
            })?;
            stage.advance(width)?;
            rest = trailing;
        }
        Ok(true)
    })
}

/// The columns, a panel at a time, with where each panel starts.
fn strips(mut matrix: MatMut<f64>) -> Vec<(usize, MatMut<f64>)> {
    let mut strips = Vec::new();
    while matrix.ncols() > 0 {
        let width = PANEL.min(matrix.ncols());
        let (strip, rest) = matrix.split_at_col_mut(width);
        strips.push((strips.len() * PANEL, strip));
        matrix = rest;
    }
    strips
}
