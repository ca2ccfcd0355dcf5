//! A fitted estimator's map in the user's units, and the names of its terms.

use ndarray::{Array1, Array2, s};

use super::Forecaster;
use super::frame::{Bend, Warp};
use super::knowledge::Rebase;
use crate::error::{Result, require};
use crate::work;

impl Bend {
    fn name(&self, inner: &str) -> String {
        let function = if self.warp == Warp::Log { "log" } else { "sqrt" };
        format!(
            "{function}(({inner} {} {:e})/{:e})",
            if self.origin < 0.0 { '+' } else { '-' },
            self.origin.abs(),
            self.unit
        )
    }
}

impl Forecaster {
    /// The map from the taps to the next row, or to `y`: a row of weights for each output, and the intercepts.
    ///
    /// It is in the user's units, or in a warped channel's where the names show one.
    ///
    /// ```
    /// let halving = ndarray::Array1::from_shape_fn(20, |t| 6.0 + 0.5_f64.powi(t as i32));
    /// let model = ngrc::Ngrc::new().k([1]).s([1]).p([1]).alpha([0.0]).fit(&halving)?;
    /// let (weights, intercepts) = model.coefficients()?;
    /// assert!((weights[(0, 0)] - 0.5).abs() < 1e-9 && (intercepts[0] - 3.0).abs() < 1e-9);
    /// assert_eq!(model.feature_names(&[])?, ["x0[t]"]);
    /// assert!(model.to_string().starts_with("NGRC with k=1, s=1, p=1"));
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn coefficients(&self) -> Result<(Array2<f64>, Array1<f64>)> {
        let (law, frame) = (self.law(), self.law().frame());
        let (rebase, mut weights) = (
            Rebase::new(&law.form, |c| -frame.inputs.extent.mean[c], |c| 1.0 / frame.inputs.scale(c))?,
            law.unscaled(),
        );
        for (output, mut row) in weights.outer_iter_mut().enumerate() {
            rebase.weights(row.as_slice_mut().unwrap_or_default());
            if !frame.infers {
                row[1 + frame.local.map_or(output, |local| local.neighbors)] += 1.0;
            }
            work::check()?;
        }
        require!(
            weights.iter().all(|weight| weight.is_finite()),
            "the coefficients overflow in the data's own units; rescale the data to read them"
        );
        Ok((weights.slice(s![.., 1..]).to_owned(), weights.column(0).to_owned()))
    }

    /// A name for each column of [`coefficients`](Self::coefficients), from those of the channels and then the drivers.
    ///
    /// Columns past the end of `names` are called `x0`, `x1`, … and `u0`, `u1`, ….
    pub fn feature_names(&self, names: &[String]) -> Result<Vec<String>> {
        let (layer, frame) = (&self.law().form.layer, self.law().frame());
        // A forecast's drivers reach one row further than its channels, unless they are lagged.
        let lead = isize::from(!frame.infers) - frame.driver_lag as isize;
        let name = |c: usize, lag: isize| match frame.local {
            _ if c >= frame.seen() => self.column_name(names, frame.column(c), lead - lag),
            Some(local) => self.column_name(
                &[format!("x[i{:+}]", c as isize - local.neighbors as isize).replace("+0]", "]")],
                0,
                -lag,
            ),
            None => self.column_name(names, c, -lag),
        };
        let tap = |&lag: &usize| (0..frame.tapped()).map(move |c| name(c, lag as isize));
        Ok(layer.names_from(&layer.lags().iter().flat_map(tap).collect::<Vec<_>>())?.split_off(1))
    }

    /// A channel or a driver at a time relative to `t`, inside any warp.
    pub(super) fn column_name(&self, names: &[String], column: usize, time: isize) -> String {
        let frame = self.law().frame();
        let usual =
            || if column < frame.channels { format!("x{column}") } else { format!("u{}", column - frame.channels) };
        let name = names.get(column).cloned().unwrap_or_else(usual);
        let name = if time == 0 { format!("{name}[t]") } else { format!("{name}[t{time:+}]") };
        frame.bends.get(column).copied().flatten().map_or_else(|| name.clone(), |bend| bend.name(&name))
    }
}
