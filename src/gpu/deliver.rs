//! Copies pieces into the caller's outputs, one piece behind the GPU, and notes the rows that diverged.

use std::ops::Range;

use super::queue::{Download, Queue, Values};
use crate::error::Result;
use crate::graph::{Reach, is_within};
use crate::work;

/// Values that a thread copies at a time, which then stay in its cache to be judged.
const SHARE: usize = 1 << 15;

pub(super) struct Delivery<'a, 'b> {
    /// Each is shaped `(batch × time, width)`.
    pub outputs: &'a mut [&'b mut [f64]],
    widths: &'a [usize],
    reach: Option<&'a Reach>,
    /// A download, and the stretches of the outputs' rows that it fills, in rising order.
    pending: Option<(Download, Vec<Range<usize>>)>,
    /// Rows that are out of reach. They include the first of each stretch that has any.
    pub escaped: Vec<usize>,
}

impl<'a, 'b> Delivery<'a, 'b> {
    pub fn new(outputs: &'a mut [&'b mut [f64]], widths: &'a [usize], reach: Option<&'a Reach>) -> Self {
        Self { outputs, widths, reach, pending: None, escaped: Vec::new() }
    }

    /// Takes on a download, and delivers the one before it.
    pub fn push(&mut self, queue: &Queue, download: Download, rows: Vec<Range<usize>>) -> Result<()> {
        self.flush(queue)?;
        self.pending = Some((download, rows));
        Ok(())
    }

    pub fn flush(&mut self, queue: &Queue) -> Result<()> {
        let Some((download, rows)) = self.pending.take() else { return Ok(()) };
        queue.read(download, |values| (0..self.widths.len()).try_for_each(|output| self.copy(values, &rows, output)))
    }

    fn copy(&mut self, values: Values, stretches: &[Range<usize>], output: usize) -> Result<()> {
        let (width, columns) = (self.widths[output], self.widths.iter().sum::<usize>());
        let (offset, most) = (self.widths[..output].iter().sum::<usize>(), SHARE.div_ceil(width));
        // Each part has its first row in the download, its first row in the output, and its place there.
        let (mut parts, mut rest, mut passed, mut taken) = (Vec::new(), &mut *self.outputs[output], 0, 0);
        for stretch in stretches {
            for row in stretch.clone().step_by(most) {
                let rows = most.min(stretch.end - row);
                let (part, after) = rest[(row - passed) * width..].split_at_mut(rows * width);
                parts.push((taken, row, part));
                (rest, passed, taken) = (after, row + rows, taken + rows);
            }
        }
        // The outputs that are not fed back only have to be finite.
        let bounds = self.reach.map(|reach| match output {
            0 => (reach.centre.repeat(most), reach.radius.repeat(most)),
            _ => (vec![0.0; most * width], vec![f64::MAX; most * width]),
        });
        let share = (parts.len() * most / taken).max(1);
        let escaped = work::map(parts.chunks_mut(share).collect(), 8 * taken * width, |parts| {
            let deliver = |(from, row, part): &mut (usize, usize, &mut [f64])| {
                let line = if width == columns { part.len() } else { width };
                for (from, line) in (*from..).zip(part.chunks_mut(line)) {
                    values.copy(from * columns + offset, line);
                }
                let (centre, radius) = bounds.as_ref()?;
                let mut within = part.iter().zip(centre).zip(radius).map(|((&x, &c), &r)| is_within(x, c, r));
                Some(*row + within.position(|within| !within)? / width)
            };
            Ok(parts.iter_mut().filter_map(deliver).collect::<Vec<_>>())
        })?;
        self.escaped.extend(escaped.into_iter().flatten());
        Ok(())
    }
}
