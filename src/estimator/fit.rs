//! The start of a fit: it checks the data, and fits given settings or hands on to the search.

use std::sync::Arc;

use super::Ngrc;
use super::data::{Data, SERIES, Usable};
use super::forecaster::Forecaster;
use super::frame::Frame;
use super::law::Form;
use super::refit::regress;
use super::shards::Shards;
use crate::error::{Error, Result, counted, require};
use crate::features::NgReservoir;
use crate::ridge::Ridge;
use crate::work;

/// The fewest windows that a search can train and validate on.
const LEAST_WINDOWS: usize = 9;

/// Refuses data with fewer than `least` windows.
fn check_rows(data: &Data, usable: &Usable, reach: usize, least: usize, needer: impl Fn() -> String) -> Result<()> {
    let (rows, channels) = (data.longest(), data.widths()[0]);
    let remedy = || match (usable.gaps, channels > rows && rows > 0) {
        (_, true) => "it looks transposed: time comes before channels".into(),
        (0, _) if data.weights.is_some() => "pass more rows, or give more of them weight".into(),
        (0, _) => "pass more rows".into(),
        (gaps, _) => format!("pass more rows, or fill some of its {}", counted(gaps, "gap")),
    };
    require!(
        usable.after(reach).rows() >= least,
        "series has {} of {}, but {} needs at least {} rows without a gap; {}",
        counted(rows, "row"),
        counted(channels, "channel"),
        needer(),
        reach + least,
        remedy()
    );
    Ok(())
}

impl Ngrc {
    /// Chooses whatever settings are open, and fits a model.
    ///
    /// See [`Ngrc`] for an example.
    pub fn fit<'a>(&self, data: impl Into<Data<'a>>) -> Result<Forecaster> {
        let data = data.into();
        match self.fixed().is_none().then(|| Shards::if_needed(&data)).flatten() {
            // The whole is checked first, so that a message counts rows from its start.
            Some(shards) => {
                self.check_columns(&data).and_then(|()| data.usable(SERIES)).and_then(|_| self.fit_on(&shards))
            }
            None => self.fit_within(data, None),
        }
    }

    /// Refuses data whose parts do not suit each other, or the settings.
    pub(crate) fn check_columns(&self, data: &Data) -> Result<()> {
        let widths = data.widths();
        data.check_shape([widths[0], widths[1], widths[2], widths[3].min(1)], SERIES)?;
        if let Some(neighbors) = self.neighbors {
            require!(
                data.y.is_none(),
                "a model with neighbors forecasts its sites, and cannot infer y; leave one of them out"
            );
            require!(
                neighbors < widths[0].div_ceil(2),
                "neighbors={neighbors} spans more sites than the {} of series; lower it",
                counted(widths[0], "channel")
            );
        }
        Ok(())
    }

    /// As [`fit`](Self::fit). If `data` is a sample, `frame` is that of the whole.
    pub(crate) fn fit_within(&self, data: Data, frame: Option<Arc<Frame>>) -> Result<Forecaster> {
        self.checked()?.fit_checked(&data, frame)
    }

    fn fit_checked(&self, data: &Data, frame: Option<Arc<Frame>>) -> Result<Forecaster> {
        let widths = data.widths();
        self.check_columns(data)?;
        let usable = data.usable(SERIES)?;
        let most = |values: &Option<Vec<usize>>| values.iter().flatten().copied().max().unwrap_or(1);
        let lag = self.lag();
        let (fixed, reach) = (self.fixed(), lag.saturating_add(1));
        let needer = || if lag > 0 { format!("k={}, s={}", most(&self.k), most(&self.s)) } else { "a fit".into() };
        if fixed.is_none() {
            NgReservoir::builder(self.local().map_or(widths[0], |local| local.span()) + widths[1])
                .k(most(&self.k))
                .p(most(&self.p))
                .build()?;
        }
        check_rows(
            data,
            &usable,
            reach.min(1 << 40),
            if fixed.is_some() { 2 } else { LEAST_WINDOWS.max(lag / 2) },
            needer,
        )?;
        let own = || Frame::of(data, &usable.after(0), self, Vec::new()).map(Arc::new);
        let frame = frame.map_or_else(own, Ok)?;
        let Some((shape, alpha)) = fixed else {
            return work::in_pool(|| self.searched(data, &usable, frame, lag));
        };
        let form = Form::new(frame, shape)?;
        Ridge::afford(form.features(), 0.0)?;
        let penalty = (0..form.features()).map(|column| if column == 0 { 0.0 } else { alpha }).collect();
        let (law, knowledge, _) = regress(&form, false, penalty, data, &usable.after(form.reach()), self.device)?;
        Ok(Forecaster::new(self.clone(), law, knowledge, alpha, None, data, &usable))
    }

    /// Fits a model to each of `many` in parallel. One that fails gives its error, and the others go on.
    ///
    /// ```
    /// use ndarray::s;
    ///
    /// let lorenz = ngrc::doctest::lorenz()?;
    /// let many = [lorenz.slice(s![..500, ..]).into(), lorenz.slice(s![..2, ..]).into()];
    /// let models = ngrc::Ngrc::new().k([2]).s([1]).p([2]).alpha([1e-6]).fit_each(&many)?;
    /// assert!(models[0].is_ok() && models[1].is_err());
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn fit_each(&self, many: &[Data]) -> Result<Vec<Result<Forecaster>>> {
        let (settings, stage) = (self.checked()?, work::Stage::begin("fitting series", many.len()));
        let fit = |data: &Data| match settings.fit_checked(data, None) {
            Err(Error::Interrupted) => Err(Error::Interrupted),
            result => stage.advance(1).map(|()| result),
        };
        let shares = many.chunks(many.len().div_ceil(256).max(1)).collect();
        Ok(work::map(shares, usize::MAX, |share| share.iter().map(fit).collect::<Result<Vec<_>>>())?
            .into_iter()
            .flatten()
            .collect())
    }
}
