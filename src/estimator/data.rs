//! A series with what goes with it, its gaps, and owned copies of parts of it.

use std::ops::Range;

use ndarray::ArrayView2;
use serde::{Deserialize, Serialize};

use crate::error::{Result, counted, require};
use crate::series::{Batch, Run, Runs, Series, is_finite};
use crate::{memory, work};

/// Series for an [`Ngrc`](crate::Ngrc), with anything that goes with them row for row.
///
/// Any array, view or [`Batch`] converts into it. A row that holds NaN is a gap.
///
/// ```
/// use ndarray::{Array1, s};
/// use ngrc::{Data, Ngrc};
///
/// let lorenz = ngrc::doctest::lorenz()?;
/// let weights = Array1::linspace(0.5, 1.0, lorenz.nrows());
/// let data = Data::new(lorenz.slice(s![.., ..1])).drivers(lorenz.slice(s![.., 1..2])).y(lorenz.slice(s![.., 2..]));
/// let model = Ngrc::new().k([4]).s([10]).p([2]).alpha([1e-6]).fit(data.clone().weights(&weights))?;
/// assert!(model.score(data)? > 0.99);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Data<'a> {
    pub(crate) series: Batch<'a>,
    pub(crate) drivers: Option<Batch<'a>>,
    pub(crate) y: Option<Batch<'a>>,
    pub(crate) weights: Option<Batch<'a>>,
}

impl<'a, B: Into<Batch<'a>>> From<B> for Data<'a> {
    fn from(series: B) -> Self {
        Self::new(series)
    }
}

/// The columns of the series, the drivers, `y` and the weights, with zero for those that are absent.
pub(crate) type Widths = [usize; 4];

/// What messages call those four.
pub(crate) type Names = [&'static str; 4];
pub(crate) const SERIES: Names = ["series", "drivers", "y", "sample_weight"];

impl<'a> Data<'a> {
    /// The series alone.
    pub fn new(series: impl Into<Batch<'a>>) -> Self {
        Self { series: series.into(), drivers: None, y: None, weights: None }
    }

    /// Inputs that are known ahead of time, and are not forecast.
    pub fn drivers(self, drivers: impl Into<Batch<'a>>) -> Self {
        Self { drivers: Some(drivers.into()), ..self }
    }

    /// A signal to infer from the series, in place of forecasting it.
    pub fn y(self, y: impl Into<Batch<'a>>) -> Self {
        Self { y: Some(y.into()), ..self }
    }

    /// The weight of each row's squared error in a fit.
    pub fn weights(self, weights: impl Into<Batch<'a>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    fn parts(&self) -> [Option<&Batch<'a>>; 4] {
        [Some(&self.series), self.drivers.as_ref(), self.y.as_ref(), self.weights.as_ref()]
    }

    pub(crate) fn widths(&self) -> Widths {
        self.parts().map(|part| part.and_then(|batch| batch.0.first()).map_or(0, Series::channels))
    }

    /// A copy's data if there is one, and otherwise this.
    pub(crate) fn or_copy<'b>(&'b self, copy: &'b Option<Excerpt>) -> Data<'b> {
        copy.as_ref().map_or_else(|| self.clone(), Excerpt::data)
    }

    pub(crate) fn length(&self, series: usize) -> usize {
        self.series.0[series].rows()
    }

    pub(crate) fn rows(&self) -> usize {
        self.series.0.iter().map(Series::rows).sum()
    }

    pub(crate) fn longest(&self) -> usize {
        self.series.0.iter().map(Series::rows).max().unwrap_or(0)
    }

    /// Checks that the parts have the given widths, and go row for row.
    pub(crate) fn check_shape(&self, widths: Widths, names: Names) -> Result<()> {
        require!(widths[3] > 0 || self.weights.is_none(), "only a fit takes {}; leave it out here", names[3]);
        for ((part, width), name) in self.parts().into_iter().zip(widths).zip(names) {
            let Some(part) = part else {
                require!(width == 0, "the model needs {name}, with {}; pass it here too", counted(width, "column"));
                continue;
            };
            require!(part.0.iter().all(|series| series.channels() > 0), "{name} has no columns");
            require!(
                width > 0 || part.is_empty(),
                "the model was fitted without {name}; leave it out, or fit again with it"
            );
            part.check_shape(&name, self.series.len(), width)?;
            for (series, (ours, theirs)) in part.0.iter().zip(&self.series.0).enumerate() {
                let (rows, expected, first) = (ours.rows(), theirs.rows(), names[0]);
                require!(
                    rows == expected,
                    "{name} has {} in series {series}, but {first} has {expected}; they go row for row",
                    counted(rows, "row")
                );
            }
        }
        Ok(())
    }

    /// Whether a row of the series and its drivers is all there.
    pub(crate) fn is_complete(&self, series: usize, row: usize) -> bool {
        self.parts()[..2].iter().flatten().all(|part| part.0[series].row(row).all(f64::is_finite))
    }

    /// The stretches of a run that each part leaves out, with that part's place. Infinity, unlike NaN, is refused.
    pub(crate) fn left_out(&self, Run { series, rows }: &Run, names: Names) -> Result<Vec<(Range<usize>, usize)>> {
        let mut found: Vec<(Range<usize>, usize)> = Vec::new();
        for (place, part) in self.parts().into_iter().enumerate() {
            let Some(part) = part.map(|part| part.0[*series].slice(rows.clone())) else { continue };
            let note = |row, channel, value: f64| {
                let (row, name) = (rows.start + row, names[place]);
                require!(
                    place < 3 || value == 0.0,
                    "{name} must be finite and not negative, but is {value} at series {series}, row {row}"
                );
                require!(
                    !value.is_infinite(),
                    "{name} has {value} at series {series}, row {row}, channel {channel}; write NaN for a missing value"
                );
                match found.last_mut() {
                    Some((last, theirs)) if *theirs == place && last.end >= row => last.end = row + 1,
                    _ => found.push((row..row + 1, place)),
                }
                Ok(())
            };
            match place {
                3 => part.each_unless(|weight| (weight > 0.0) & is_finite(weight), note)?,
                _ => part.each_unless(is_finite, note)?,
            }
        }
        Ok(found)
    }

    /// Finds the gaps in data whose shape has been checked.
    pub(crate) fn usable(&self, names: Names) -> Result<Usable> {
        let mut usable = Usable { targets: Vec::new(), gaps: 0 };
        for series in 0..self.series.len() {
            let length = self.length(series);
            let mut left_out = self.left_out(&Run { series, rows: 0..length }, names)?;
            left_out.sort_by_key(|(rows, _)| rows.start);
            // Where the last stretch ended: of any part, of those that are gaps, and of those that break windows.
            let (mut next, mut counted, mut since) = (0, 0, 0);
            for (rows, place) in left_out.into_iter().chain([(length..length, 3)]) {
                usable.targets.extend((next < rows.start).then_some((Run { series, rows: next..rows.start }, since)));
                next = next.max(rows.end);
                if place < 3 {
                    usable.gaps += rows.end.saturating_sub(rows.start.max(counted));
                    counted = counted.max(rows.end);
                }
                if place < 2 {
                    since = since.max(rows.end);
                }
            }
            work::check_at(series)?;
        }
        Ok(usable)
    }
}

/// The rows that can be learned from.
#[derive(Clone, Debug)]
pub(crate) struct Usable {
    /// Rows that are complete and have weight, each run with the row since which there was no gap.
    targets: Vec<(Run, usize)>,
    pub gaps: usize,
}

impl Usable {
    /// The rows that have `reach` complete rows before them.
    pub fn after(&self, reach: usize) -> Runs {
        self.within(reach, |_| 0..usize::MAX)
    }

    /// Those of them that lie in each series' `span`.
    pub fn within(&self, reach: usize, span: impl Fn(usize) -> Range<usize>) -> Runs {
        let cut = |(run, since): &(Run, usize)| {
            let span = span(run.series);
            Run {
                series: run.series,
                rows: run.rows.start.max(since + reach).max(span.start)..run.rows.end.min(span.end),
            }
        };
        self.targets.iter().map(cut).collect()
    }
}

/// An owned copy of some data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    pub widths: Widths,
    /// The rows up to the end of each series.
    ends: Vec<usize>,
    pub parts: [Values; 4],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Values(#[serde(with = "crate::tensor::flat")] pub Vec<f64>);

impl Excerpt {
    pub fn new(widths: Widths) -> Self {
        Self { widths, ends: Vec::new(), parts: Default::default() }
    }

    /// Each run as a series of its own.
    pub fn of(data: &Data, widths: Widths, runs: impl Iterator<Item = Run>) -> Self {
        let mut excerpt = Self::new(widths);
        runs.for_each(|run| excerpt.begin().extend(data, run));
        excerpt
    }

    /// Starts another series.
    pub fn begin(&mut self) -> &mut Self {
        self.ends.push(self.ends.last().copied().unwrap_or(0));
        self
    }

    /// Adds a run to the last series. A part that `data` lacks is NaN, or for the weights 1.
    pub fn extend(&mut self, data: &Data, run: Run) {
        for (((values, width), part), absent) in
            self.parts.iter_mut().zip(self.widths).zip(data.parts()).zip([f64::NAN, f64::NAN, f64::NAN, 1.0])
        {
            match part.filter(|_| width > 0).map(|part| part.0[run.series].slice(run.rows.clone())) {
                Some(series) if series.flat().is_some() => {
                    values.0.extend_from_slice(series.flat().unwrap_or_default())
                }
                Some(series) => series.for_each(|_, value| values.0.push(value)),
                None => values.0.resize(values.0.len() + run.rows.len() * width, absent),
            }
        }
        self.ends.last_mut().into_iter().for_each(|end| *end += run.rows.len());
    }

    /// Adds a whole series of `data` to the last one, in pieces between which the call may be stopped.
    pub fn extend_whole(&mut self, data: &Data, series: usize) -> Result<()> {
        for (turn, (first, piece)) in data.series.0[series].pieces().enumerate() {
            self.extend(data, Run { series, rows: first..first + piece.rows() });
            work::check_at(turn)?;
        }
        work::check_at(series)
    }

    /// One with room for so many rows, if they can be held.
    pub fn with_room(widths: Widths, rows: usize) -> Result<Self> {
        memory::afford(rows as f64 * widths.iter().sum::<usize>() as f64, || format!("a copy of {rows} rows"))?;
        Ok(Self { parts: widths.map(|width| Values(Vec::with_capacity(rows * width))), ..Self::new(widths) })
    }

    /// Adds rows of drivers to the last series, whose own values are not known there.
    pub fn extend_drivers(&mut self, drivers: Series) {
        drivers.for_each(|_, value| self.parts[1].0.push(value));
        self.ends.last_mut().into_iter().for_each(|end| *end += drivers.rows());
        self.parts[0].0.resize(self.parts[0].0.len() + drivers.rows() * self.widths[0], f64::NAN);
    }

    pub fn data(&self) -> Data<'_> {
        let batch = |part: usize| {
            let all =
                Series::F64(ArrayView2::from_shape((*self.ends.last()?, self.widths[part]), &self.parts[part].0).ok()?);
            let starts = std::iter::once(&0).chain(&self.ends);
            (self.widths[part] > 0)
                .then(|| Batch(starts.zip(&self.ends).map(|(&start, &end)| all.slice(start..end)).collect()))
        };
        Data { series: batch(0).unwrap_or_default(), drivers: batch(1), y: batch(2), weights: batch(3) }
    }

    /// Whether one that was read from a file holds what it says.
    pub fn is_sound(&self) -> bool {
        let sized = |&rows: &usize| {
            self.parts.iter().zip(self.widths).all(|(values, width)| rows.checked_mul(width) == Some(values.0.len()))
        };
        self.ends.is_sorted() && self.ends.last().is_some_and(sized)
    }
}
