//! A matrix whose upper triangle is never written, so that a large one takes only half its pages.

use faer::{MatMut, MatRef};

/// Its columns start on cache lines, as faer's own do.
pub(crate) struct Lower {
    values: Vec<f64>,
    first: usize,
    shape: (usize, usize),
}

impl Lower {
    /// The system clears each page on first use, so this takes no time that an interrupt would wait for.
    pub fn zeros(rows: usize, columns: usize) -> Self {
        let values = vec![0.0; rows.next_multiple_of(8) * columns + 7];
        Self { first: values.as_ptr().align_offset(64).min(7), values, shape: (rows, columns) }
    }

    pub fn view(&self) -> MatRef<'_, f64> {
        let ((rows, columns), stride) = (self.shape, self.shape.0.next_multiple_of(8));
        MatRef::from_column_major_slice(&self.values[self.first..][..stride * columns], stride, columns)
            .subrows(0, rows)
    }

    pub fn view_mut(&mut self) -> MatMut<'_, f64> {
        let ((rows, columns), stride) = (self.shape, self.shape.0.next_multiple_of(8));
        let values = &mut self.values[self.first..][..stride * columns];
        MatMut::from_column_major_slice_mut(values, stride, columns).subrows_mut(0, rows)
    }

    /// Each column from its diagonal down, from column `first` on.
    pub fn columns(&mut self, first: usize) -> impl Iterator<Item = (usize, &mut [f64])> {
        let (rows, columns) = self.shape;
        let all = self.values[self.first..].chunks_mut(rows.next_multiple_of(8)).take(columns);
        all.enumerate().skip(first).map(move |(j, column)| (j, &mut column[j..rows]))
    }
}

impl std::ops::Index<(usize, usize)> for Lower {
    type Output = f64;

    fn index(&self, (row, column): (usize, usize)) -> &f64 {
        &self.values[self.first + column * self.shape.0.next_multiple_of(8) + row]
    }
}
