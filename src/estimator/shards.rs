//! Data on this machine as a cluster of small pieces, for when a warped copy of all of it could not be held.

use std::ops::Range;

use super::data::{Data, Excerpt};
use super::distributed::Cluster;
use super::pass::{Outcome, Pass, Piece};
use crate::error::Result;
use crate::ridge::Merge;
use crate::series::{Batch, Run};
use crate::work::Stage;

/// The values in a piece, which is what is copied at a time.
const VALUES: usize = 1 << 20;

pub(crate) struct Shards<'a> {
    data: Data<'a>,
    lengths: Vec<usize>,
}

impl<'a> Shards<'a> {
    /// None if the data can be copied.
    pub fn if_needed(data: &Data<'a>) -> Option<Self> {
        let values = data.rows() as f64 * data.widths().iter().sum::<usize>() as f64;
        // The final fit needs room beside the copy.
        crate::memory::afford(2.0 * values, String::new).err()?;
        Some(Self { data: data.clone(), lengths: (0..data.series.len()).map(|series| data.length(series)).collect() })
    }

    fn piece(&self, series: usize, rows: Range<usize>, seam: bool) -> Piece<'a> {
        let cut = |batch: &Batch<'a>| Batch(vec![batch.0[series].slice(rows.clone())]);
        let Data { drivers, y, weights, .. } = &self.data;
        let [drivers, y, weights] = [drivers, y, weights].map(|part| part.as_ref().map(cut));
        Piece { data: Data { series: cut(&self.data.series), drivers, y, weights }, origin: (series, rows.start), seam }
    }
}

impl Cluster for Shards<'_> {
    fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    fn run(&self, pass: &Pass, reach: usize, pieces: Option<Range<usize>>) -> Result<Outcome> {
        let step = (VALUES / self.data.widths().iter().sum::<usize>()).max(4 * reach).max(1);
        let all = self.lengths.iter().enumerate().flat_map(|(series, &length)| {
            (0..length).step_by(step).flat_map(move |start| {
                let seam = (start > 0).then(|| self.piece(series, start - reach..length.min(start + reach), true));
                seam.into_iter().chain([self.piece(series, start..length.min(start + step), false)])
            })
        });
        let (wanted, stage) = (pieces.unwrap_or(0..usize::MAX), Stage::begin("reading", self.data.rows()));
        all.take(wanted.end).skip(wanted.start).try_fold(Outcome::Nothing, |total, piece| {
            stage.advance(piece.data.rows())?;
            total.merge(pass.run(&piece)?)
        })
    }

    fn fetch(&self, runs: &[Run]) -> Result<Excerpt> {
        Ok(Excerpt::of(&self.data, self.data.widths(), runs.iter().cloned()))
    }
}
