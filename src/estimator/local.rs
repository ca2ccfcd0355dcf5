//! Local models: the channels are sites, and one shared polynomial predicts each from its neighbours.
//!
//! To fit, each site is a series of its own for the usual kernels.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::data::Data;
use crate::error::Result;
use crate::graph::Track;
use crate::series::{Run, Runs, Series};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Local {
    pub neighbors: usize,
    pub periodic: bool,
}

impl Local {
    pub fn span(&self) -> usize {
        2 * self.neighbors + 1
    }

    /// The site at a place in a row that is padded by the neighbours. A line's ends repeat.
    pub fn site(&self, padded: usize, sites: usize) -> usize {
        if self.periodic {
            (padded + sites - self.neighbors) % sites
        } else {
            padded.saturating_sub(self.neighbors).min(sites - 1)
        }
    }

    /// Gives `job` the tracks and runs of `count` evenly spread sites of each series, in the order that a form's graph takes them.
    pub fn with_sites<T>(
        &self,
        data: &Data,
        runs: &Runs,
        count: usize,
        driver_lag: usize,
        job: impl FnOnce(&[Vec<Track>], &Runs) -> Result<T>,
    ) -> Result<T> {
        let (sites, n) = (data.widths()[0], self.neighbors);
        let chosen: Vec<usize> = (0..count).map(|i| i * sites / count).collect();
        // Only the neighbourhoods that pass an end are copied.
        let copy = |series: &Series, site: usize| {
            Array2::from_shape_fn((series.rows(), self.span()), |(row, at)| {
                series.get(row, self.site(site + at, sites))
            })
        };
        let pairs = || {
            data.series
                .0
                .iter()
                .enumerate()
                .flat_map(|(index, series)| chosen.iter().map(move |&site| (index, series, site)))
        };
        let ends: Vec<Option<Array2<f64>>> =
            pairs().map(|(_, series, site)| (site < n || site + n >= sites).then(|| copy(series, site))).collect();
        let mut tracks = vec![Vec::new(); 4];
        for ((index, series, site), end) in pairs().zip(&ends) {
            let around =
                end.as_ref().map_or_else(|| series.columns(site - n..site + n + 1), |end| Series::F64(end.view()));
            let (drivers, weights) =
                (data.drivers.as_ref().map(|all| all.0[index]), data.weights.as_ref().map(|all| all.0[index]));
            let parts =
                [(Some(around), 1), (drivers, driver_lag), (Some(series.columns(site..site + 1)), 0), (weights, 0)];
            tracks.iter_mut().zip(parts).for_each(|(tracks, (body, origin))| {
                tracks.extend(body.map(|body| Track { lead: body, body, origin }))
            });
        }
        tracks.retain(|tracks| !tracks.is_empty());
        job(
            &tracks,
            &runs
                .iter()
                .flat_map(|run| (0..count).map(|i| Run { series: run.series * count + i, rows: run.rows.clone() }))
                .collect(),
        )
    }
}
