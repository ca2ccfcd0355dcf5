//! The part of long data that a search, or a fit through a filter, is made on.

use super::data::{Data, Excerpt, Usable};
use crate::series::Run;

/// The rows that a search sees, in at most so many stretches. More would choose a little better, and take longer.
pub(crate) const SAMPLE: usize = 12_000;
pub(crate) const SAMPLE_VALUES: usize = 1 << 20;
const STRETCHES: usize = 4;

/// The most rows that a model is fitted to through its filter, which costs a thousand times plain regression.
pub(crate) const FILTERED: usize = 24_000;

/// The longest lag that a search tries of its own accord.
pub(crate) const MAX_LAG: usize = 200;

/// About `rows` of long data, in stretches spread over it. The last ends where the data does.
pub(crate) fn sample(data: &Data, usable: &Usable, rows: usize, reach: usize) -> Option<Excerpt> {
    let runs = usable.after(reach);
    let picked = stretches(runs.rows(), data.series.len(), rows)?.into_iter().flat_map(|stretch| runs.within(stretch));
    Some(Excerpt::of(data, data.widths(), joined(picked, reach).into_iter()))
}

/// Where `rows` of more `windows` are taken from.
pub(crate) fn stretches(windows: usize, series: usize, rows: usize) -> Option<Vec<std::ops::Range<usize>>> {
    let count = if series > 1 { series.clamp(STRETCHES, 4 * STRETCHES) } else { STRETCHES };
    let (length, first) = (rows / count, |i| (windows - rows / count) * i / (count - 1));
    (windows > rows).then(|| (0..count).map(|i| first(i)..first(i) + length).collect())
}

/// The rows behind some runs of windows, with near ones joined.
pub(crate) fn joined(runs: impl Iterator<Item = Run>, reach: usize) -> Vec<Run> {
    let mut pieces: Vec<Run> = Vec::new();
    for run in runs {
        match pieces.last_mut() {
            Some(last) if last.series == run.series && run.rows.start <= last.rows.end + reach + MAX_LAG => {
                last.rows.end = run.rows.end
            }
            _ => pieces.push(Run { series: run.series, rows: run.rows.start - reach..run.rows.end }),
        }
    }
    pieces
}
