//! The derivatives of the next row, or of `y`, in the user's units.

use ndarray::{Array3, Axis};

use super::Probe;
use crate::error::{Result, counted, require};
use crate::estimator::frame::{Bend, Warp};
use crate::estimator::outlook::HISTORY;
use crate::estimator::{Data, Forecaster};
use crate::series::{Batch, Run};

/// What [`Forecaster::jacobian`] gives. Taps run from the newest to the oldest, with their columns innermost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Jacobian {
    /// By the taps of the series, shaped `(batch, outputs, k · channels)`.
    pub taps: Array3<f64>,
    /// By the taps of the drivers, shaped `(batch, outputs, k · drivers)`.
    pub drivers: Array3<f64>,
}

impl Bend {
    /// The derivative of [`Bend::back`].
    fn stretch(&self, w: f64) -> f64 {
        self.unit * if self.warp == Warp::Log { w.max(0.0).exp() } else { 2.0 * w.max(1.0) }
    }
}

impl Forecaster {
    /// The derivatives of the row after each history, or of `y` at its last row.
    ///
    /// `drivers` is the next row's, as in a forecast of one step. With a filter, the taps are the filtered rows.
    /// The fence is left out.
    ///
    /// ```
    /// let henon = ngrc::systems::Henon::default().sample(500, 100)?;
    /// let model = ngrc::Ngrc::new().k([1]).s([1]).p([2]).alpha([0.0]).fit(&henon)?;
    /// let slopes = model.jacobian(&ndarray::array![[0.5, 0.0]], None)?.taps;
    /// assert!((slopes - ndarray::array![[-1.4, 1.0], [0.3, 0.0]]).iter().all(|gap| gap.abs() < 1e-9));
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn jacobian<'a>(&self, history: impl Into<Data<'a>>, drivers: Option<Batch<'_>>) -> Result<Jacobian> {
        self.check_whole()?;
        let (history, law, frame) = (history.into(), self.law(), self.law().frame());
        let launch = if frame.infers {
            require!(drivers.is_none(), "this model infers y at the last row of history; pass only history_drivers");
            history.check_shape(frame.widths(false), HISTORY)?;
            None
        } else {
            let outlook = self.outlook().history(history.clone());
            Some(drivers.iter().fold(outlook, |outlook, plan| outlook.drivers(plan.clone())).launch(1)?)
        };
        let count = launch.as_ref().map_or(history.series.len(), |launch| launch.windows.dim().0);
        let (mut probe, lags, outputs) = (Probe::new(law)?, law.form.layer.lags(), frame.outputs());
        crate::memory::afford(count as f64 * probe.0.slopes.len() as f64, || format!("{count} Jacobians"))?;
        let mut parts = [frame.channels, frame.drivers].map(|n| Array3::zeros((count, outputs, lags.len() * n)));
        let stretch = |column: usize, w| frame.bends.get(column).copied().flatten().map_or(1.0, |b| b.stretch(w));
        for series in 0..count {
            if let Some(launch) = &launch {
                probe.visit(launch.windows.index_axis(Axis(0), series), launch.drivers.index_axis(Axis(0), series))?;
            } else {
                let (length, needed) = (history.length(series), law.form.reach() + 1);
                require!(
                    length >= needed
                        && history.left_out(&Run { series, rows: length - needed..length }, HISTORY)?.is_empty(),
                    "history must end in {} without NaN, but series {series} does not; pass more, or fill its gaps",
                    counted(needed, "row")
                );
                probe.0.start(&history, series, length - 1);
                probe.0.predict()?;
            }
            for (output, tap, column) in ndarray::indices((outputs, lags.len(), frame.width())) {
                let carried = f64::from(!frame.infers && tap == 0 && column == output);
                let (from, to) = (probe.0.window[lags[tap] * frame.width() + column], probe.0.prediction[output]);
                let (part, place) = match column.checked_sub(frame.channels) {
                    None => (0, tap * frame.channels + column),
                    Some(driver) => (1, tap * frame.drivers + driver),
                };
                parts[part][(series, output, place)] =
                    (probe.slope(output, tap, column) + carried) * (stretch(output, to) / stretch(column, from));
            }
            crate::work::check_at(series)?;
        }
        require!(
            parts.iter().flatten().all(|slope| slope.is_finite()),
            "the derivatives overflow at this history; pass one that is like the training data"
        );
        let [taps, drivers] = parts;
        Ok(Jacobian { taps, drivers })
    }
}
