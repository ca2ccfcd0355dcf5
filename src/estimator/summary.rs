//! A fitted estimator in the user's terms: its coefficients, their names, and a summary.

use std::fmt;

use ndarray::{Array1, Array2, s};

use super::Forecaster;
use super::forecaster::{Candidate, Fitted};
use super::frame::{Bend, Warp};
use super::knowledge::Rebase;
use super::score::HOLDS;
use crate::error::{Result, counted, require};
use crate::extent::Extent;

/// A value this many deviations from the mean is pointed out, since it alone can decide a fit.
const OUTLIER: f64 = 10.0;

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

/// What was chosen, how far it held in validation, and how that compares with a linear model.
impl fmt::Display for Forecaster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Fitted { law, choice, recent, rows, windows, gaps, .. }, frame) = (&*self.fitted, self.law().frame());
        writeln!(
            f,
            "NGRC with k={}, s={}, p={}, alpha={:.1e} ({})",
            self.k(),
            self.s(),
            self.p(),
            self.alpha(),
            counted(law.form.features(), "feature")
        )?;
        let drivers =
            if frame.drivers > 0 { format!(" and {}", counted(frame.drivers, "driver")) } else { String::new() };
        writeln!(
            f,
            "data        {} series of {}{drivers}, {}",
            recent.data().series.len(),
            counted(frame.channels, "channel"),
            counted(*rows, "row")
        )?;
        write!(
            f,
            "training    {}; {} left out, with the windows that touch them",
            counted(*windows, "window"),
            counted(*gaps, "gap row")
        )?;
        let (Extent { min, max, mean }, inputs) = (&frame.inputs.extent, &frame.inputs);
        let extreme = |c: usize| (max[c] - mean[c]).max(mean[c] - min[c]) / inputs.scale(c);
        if let Some(c) = (0..frame.channels).find(|&c| extreme(c) > OUTLIER) {
            write!(
                f,
                "\noutlier     channel {c} has a value {:.0} deviations from its mean; if it is a fault or a sentinel, write NaN there",
                extreme(c)
            )?;
        }
        let Some(choice) = choice else {
            return write!(f, "\nsettings    all given: plain ridge regression, not validated");
        };
        write!(f, "\nsearch      {}, scored on held-out rows", counted(choice.candidates.len(), "candidate"))?;
        let verdict = |Candidate { score, valid_steps, .. }: &Candidate| match frame.infers {
            true => format!("error {:.2e} deviations", 10_f64.powf(-score)),
            false => format!(
                "held {valid_steps:.0} of {} within {HOLDS} deviations, score {score:.2}",
                counted(choice.horizon, "step")
            ),
        };
        write!(f, "\nthis model  {}", verdict(&choice.winner))?;
        match &choice.linear {
            Some(_) if self.p() == 1 && frame.bends.is_empty() => {
                write!(f, "\nlinear      this model is linear: no other candidate was clearly better")?
            }
            Some(linear) => write!(
                f,
                "\nlinear      {} (k={}); its error is {:.3} times this model's",
                verdict(linear),
                linear.k,
                Brief(10_f64.powf(choice.winner.score - linear.score))
            )?,
            None => {}
        }
        let warped: Vec<String> = frame
            .bends
            .iter()
            .enumerate()
            .filter(|(_, bend)| bend.is_some())
            .map(|(c, _)| self.column_name(&[], c, 0))
            .collect();
        write!(f, "\nwarp        {}", if warped.is_empty() { "none".into() } else { warped.join(", ") })?;
        match &law.noise {
            Some(noise) => write!(
                f,
                "\nfilter      on, for noise of {:.2e} deviations",
                (noise.measurement.iter().sum::<f64>() / frame.channels as f64).sqrt()
            )?,
            None => write!(f, "\nfilter      none")?,
        }
        match law.fenced {
            true => write!(f, "\nfence       on; {:.0}% of long test rollouts reach it", 100.0 * choice.escapes),
            false => write!(f, "\nfence       none"),
        }
    }
}

/// A number to the formatter's precision in significant digits, with an exponent only if it is very large or small.
pub(super) struct Brief(pub f64);

impl fmt::Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded: f64 = format!("{:.*e}", f.precision().unwrap_or(6).max(1) - 1, self.0).parse().unwrap_or(self.0);
        if rounded == 0.0 || (1e-4..1e6).contains(&rounded.abs()) {
            write!(f, "{rounded}")
        } else {
            write!(f, "{rounded:e}")
        }
    }
}
