//! Borrowed views of series, and runs of rows within them.

use std::ops::Range;

use ndarray::{ArrayBase, ArrayView, ArrayView2, Axis, Data, Dimension, Ix1, Ix2, Ix3};

use crate::error::{Error, Result, counted, require};
use crate::kernels::vectorized;
use crate::work;

/// The values in a batch, at most. They are 8 TB, and one pass over more would look like a hang.
const MAX_VALUES: f64 = 1e12;

/// About the values that a scan takes at a time.
const PIECE: usize = 2048;

/// One series, shaped `(time, channels)`, with any strides.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Series<'a> {
    F64(View<'a, f64>),
    F32(View<'a, f32>),
}

/// `ArrayView2` with its element type spelled out, without which its lifetime could not shorten.
type View<'a, T> = ArrayBase<ndarray::ViewRepr<&'a T>, Ix2, T>;

/// Evaluates the body with the view, whichever type it holds.
macro_rules! with_view {
    ($series:expr, |$view:ident| $body:expr) => {
        match $series {
            Series::F64($view) => $body,
            Series::F32($view) => $body,
        }
    };
}

/// A number that series may hold: `f64` or `f32`. Arithmetic is always in `f64`.
///
/// See [`Batch`] for an example.
pub trait Value: Copy + Into<f64> + 'static {
    #[doc(hidden)]
    fn push<'a>(view: ArrayView2<'a, Self>, batch: &mut Batch<'a>);
}

impl Value for f64 {
    fn push<'a>(view: ArrayView2<'a, Self>, batch: &mut Batch<'a>) {
        batch.0.push(Series::F64(view));
    }
}

impl Value for f32 {
    fn push<'a>(view: ArrayView2<'a, Self>, batch: &mut Batch<'a>) {
        batch.0.push(Series::F32(view));
    }
}

impl<'a> Series<'a> {
    pub fn rows(&self) -> usize {
        with_view!(self, |view| view.nrows())
    }

    pub fn channels(&self) -> usize {
        with_view!(self, |view| view.ncols())
    }

    pub fn slice(self, rows: Range<usize>) -> Self {
        match self {
            Self::F64(view) => Self::F64(view.slice_axis_move(Axis(0), rows.into())),
            Self::F32(view) => Self::F32(view.slice_axis_move(Axis(0), rows.into())),
        }
    }

    #[inline]
    pub fn get(&self, row: usize, channel: usize) -> f64 {
        with_view!(self, |view| widen(view[(row, channel)]))
    }

    #[inline]
    pub fn row(self, row: usize) -> impl Iterator<Item = f64> + 'a {
        (0..self.channels()).map(move |channel| self.get(row, channel))
    }

    pub fn columns(self, columns: Range<usize>) -> Self {
        match self {
            Self::F64(view) => Self::F64(view.slice_axis_move(Axis(1), columns.into())),
            Self::F32(view) => Self::F32(view.slice_axis_move(Axis(1), columns.into())),
        }
    }

    /// The last `rows`, or all of a shorter series.
    pub fn tail(self, rows: usize) -> Self {
        self.slice(self.rows().saturating_sub(rows)..self.rows())
    }

    /// The values row after row, if that is how they lie in memory.
    pub fn flat(&self) -> Option<&'a [f64]> {
        match self {
            Self::F64(view) => view.to_slice(),
            Self::F32(_) => None,
        }
    }

    /// Calls `visit` with each value and its position, row after row.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, f64)) {
        match self.flat() {
            Some(flat) => flat.iter().enumerate().for_each(|(i, &value)| visit(i, value)),
            None => with_view!(self, |view| view.iter().enumerate().for_each(|(i, &value)| visit(i, widen(value)))),
        }
    }

    /// Writes channel `c` to `rows[c]`, from lane `first` on.
    #[inline(always)]
    pub fn to_lanes<const N: usize>(self, rows: &mut [[f64; N]], first: usize) {
        /// With the stride known, the compiler gathers a channel by vector shuffles.
        #[inline(always)]
        fn narrow<const C: usize, const N: usize>(flat: &[f64], rows: &mut [[f64; N]], first: usize) {
            let samples = flat.as_chunks::<C>().0;
            for c in 0..C {
                rows[c][first..].iter_mut().zip(samples).for_each(|(lane, sample)| *lane = sample[c]);
            }
        }
        match (self.flat(), self.channels()) {
            (Some(flat), 1) => narrow::<1, N>(flat, rows, first),
            (Some(flat), 2) => narrow::<2, N>(flat, rows, first),
            (Some(flat), 3) => narrow::<3, N>(flat, rows, first),
            (Some(flat), 4) => narrow::<4, N>(flat, rows, first),
            _ => with_view!(self, |view| {
                for (row, column) in rows.iter_mut().zip(view.columns()) {
                    let lanes = &mut row[first..first + column.len()];
                    ndarray::Zip::from(lanes).and(column).for_each(|lane, &value| *lane = widen(value));
                }
            }),
        }
    }

    /// The values row after row, copied to `staged` if they lie otherwise.
    #[inline]
    pub fn flattened<'s>(&self, staged: &'s mut Vec<f64>) -> &'s [f64]
    where
        'a: 's,
    {
        self.flat().unwrap_or_else(|| {
            staged.resize(self.rows() * self.channels(), 0.0);
            with_view!(self, |view| match view.as_slice() {
                Some(values) => staged.iter_mut().zip(values).for_each(|(slot, &value)| *slot = widen(value)),
                None => {
                    for (c, column) in view.columns().into_iter().enumerate() {
                        let slots = staged[c..].iter_mut().step_by(view.ncols());
                        slots.enumerate().for_each(|(row, slot)| *slot = widen(column[row]));
                    }
                }
            });
            staged
        })
    }

    /// Pieces that stay in cache, each with its first row. All but the last have a multiple of 16 rows.
    pub fn pieces(self) -> impl Iterator<Item = (usize, Self)> {
        let (rows, step) = (self.rows(), (PIECE / self.channels().max(1) + 1).next_multiple_of(16));
        (0..rows).step_by(step).map(move |row| (row, self.slice(row..rows.min(row + step))))
    }

    /// Calls `visit` with the row, channel and value of each entry that is not `sound`, in order.
    pub fn each_unless(
        self,
        sound: impl Fn(f64) -> bool,
        mut visit: impl FnMut(usize, usize, f64) -> Result<()>,
    ) -> Result<()> {
        let (channels, mut staged) = (self.channels(), Vec::new());
        for (index, (first, piece)) in self.pieces().enumerate() {
            let values = piece.flattened(&mut staged);
            if !vectorized!(|_simd| all(values, &sound)) {
                for (i, &value) in values.iter().enumerate().filter(|(_, value)| !sound(**value)) {
                    visit(first + i / channels, i % channels, value)?;
                }
            }
            work::check_at(index)?;
        }
        Ok(())
    }
}

/// The flag is as wide as the values, so that this vectorises.
#[inline(always)]
fn all(values: &[f64], sound: &impl Fn(f64) -> bool) -> bool {
    let mut all = 1;
    for &value in values {
        all &= u64::from(sound(value));
    }
    all == 1
}

/// The same as `f64::is_finite`, in a form that vectorises.
#[inline(always)]
pub(crate) fn is_finite(value: f64) -> bool {
    value.abs() <= f64::MAX
}

#[inline(always)]
fn widen(value: impl Value) -> f64 {
    value.into()
}

/// Borrowed series that share one model. Nothing is copied, whatever the strides.
///
/// It converts from an array or a view shaped `(time,)`, `(time, channels)` or `(batch, time, channels)`,
/// and collects from views of unequal length.
///
/// ```
/// use ndarray::{Array2, Array3};
/// use ngrc::Batch;
///
/// assert_eq!(Batch::from(&Array3::<f32>::zeros((4, 100, 3))).len(), 4);
/// let uneven = [Array2::<f64>::zeros((100, 3)), Array2::zeros((250, 3))];
/// assert_eq!(uneven.iter().collect::<Batch>().len(), 2);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Batch<'a>(pub(crate) Vec<Series<'a>>);

impl<'a, T: Value> From<ArrayView<'a, T, Ix1>> for Batch<'a> {
    fn from(view: ArrayView<'a, T, Ix1>) -> Self {
        view.insert_axis(Axis(1)).into()
    }
}

impl<'a, T: Value> From<ArrayView<'a, T, Ix2>> for Batch<'a> {
    fn from(view: ArrayView<'a, T, Ix2>) -> Self {
        view.insert_axis(Axis(0)).into()
    }
}

impl<'a, T: Value> From<ArrayView<'a, T, Ix3>> for Batch<'a> {
    fn from(view: ArrayView<'a, T, Ix3>) -> Self {
        let mut batch = Self(Vec::with_capacity(view.len_of(Axis(0))));
        view.into_outer_iter().for_each(|series| T::push(series, &mut batch));
        batch
    }
}

impl<'a, T: Value, S: Data<Elem = T>, D: Dimension> From<&'a ArrayBase<S, D>> for Batch<'a>
where
    Self: From<ArrayView<'a, T, D>>,
{
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl<'a, B: Into<Batch<'a>>> FromIterator<B> for Batch<'a> {
    fn from_iter<I: IntoIterator<Item = B>>(batches: I) -> Self {
        Self(batches.into_iter().flat_map(|batch| batch.into().0).collect())
    }
}

impl<'a> Batch<'a> {
    /// The number of series.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no series.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn map(&self, cut: impl Fn(Series<'a>) -> Series<'a>) -> Self {
        Self(self.0.iter().map(|&series| cut(series)).collect())
    }

    /// Checks for `count` series, at least one, of `channels` each.
    pub(crate) fn check_shape(&self, name: &dyn std::fmt::Display, count: usize, channels: usize) -> Result<()> {
        require!(!self.is_empty(), "{name} holds no series; pass at least one");
        require!(
            self.len() == count,
            "{name} holds {} series, but the first input holds {count}; pass the same series in each",
            self.len()
        );
        let values = channels as f64 * self.0.iter().map(|series| series.rows() as f64).sum::<f64>();
        for series in &self.0 {
            let (rows, found) = (series.rows(), series.channels());
            let remedy = if rows == channels && found == 1 {
                "it looks transposed, or is one row: time comes before channels, so a row needs the shape (1, channels)"
            } else if rows == channels {
                "it looks transposed: time comes before channels"
            } else {
                "pass it as (time, channels) or (batch, time, channels)"
            };
            require!(
                found == channels,
                "{name} has {} of {}, but the model expects {}; {remedy}",
                counted(rows, "row"),
                counted(found, "channel"),
                counted(channels, "channel")
            );
        }
        require!(values <= MAX_VALUES, "{name} holds {values:e} values, past the limit of {MAX_VALUES:e}; pass a part");
        Ok(())
    }

    /// The length that all the series share.
    pub(crate) fn common_rows(&self, name: &dyn std::fmt::Display) -> Result<usize> {
        let rows = self.0.first().map_or(0, Series::rows);
        require!(
            self.0.iter().all(|series| series.rows() == rows),
            "the series in {name} differ in length; only fitting takes that, so cut them to one length or pass them one at a time"
        );
        Ok(rows)
    }

    /// Checks that the last `rows` of each series are finite.
    pub(crate) fn check_finite(&self, name: &dyn std::fmt::Display, rows: usize) -> Result<()> {
        for (index, series) in self.0.iter().enumerate() {
            series.tail(rows).each_unless(is_finite, |row, channel, value| {
                let row = row + series.rows().saturating_sub(rows);
                Err(Error::Invalid(format!(
                    "{name} has {value} at series {index}, row {row}, channel {channel}; fill it in, or cut the series there"
                )))
            })?;
            work::check_at(index)?;
        }
        Ok(())
    }
}

/// Consecutive rows of one series.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub series: usize,
    pub rows: Range<usize>,
}

/// Runs laid end to end, so that any stretch of their rows can be handed to a thread.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    runs: Vec<Run>,
    /// The rows in all runs up to and including each.
    ends: Vec<usize>,
}

impl FromIterator<Run> for Runs {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        let runs: Vec<Run> = runs.into_iter().filter(|run| !run.rows.is_empty()).collect();
        let ends = runs.iter().scan(0, |total, run| {
            *total += run.rows.len();
            Some(*total)
        });
        Self { ends: ends.collect(), runs }
    }
}

impl Runs {
    /// Every row of every series.
    pub fn whole(batch: &Batch) -> Self {
        batch.0.iter().enumerate().map(|(series, view)| Run { series, rows: 0..view.rows() }).collect()
    }

    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Run> {
        self.runs.iter()
    }

    /// The pieces of runs that make up a stretch of the rows.
    pub fn within(&self, stretch: Range<usize>) -> impl Iterator<Item = Run> + '_ {
        let first = self.ends.partition_point(|&end| end <= stretch.start);
        self.runs[first..].iter().zip(&self.ends[first..]).map_while(move |(run, &end)| {
            let start = end - run.rows.len();
            let rows = run.rows.start + stretch.start.saturating_sub(start)
                ..run.rows.end - end.saturating_sub(stretch.end).min(run.rows.len());
            (!rows.is_empty()).then_some(Run { series: run.series, rows })
        })
    }
}
