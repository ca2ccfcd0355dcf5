//! A fitted estimator's summary.

use std::fmt;

use super::Forecaster;
use super::forecaster::{Candidate, Fitted};
use super::score::HOLDS;
use crate::error::counted;
use crate::extent::Extent;

/// A value this many deviations from the mean is pointed out, since it alone can decide a fit.
const OUTLIER: f64 = 10.0;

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
            // Sites share their statistics.
            let place = if frame.local.is_some() { "a site".into() } else { format!("channel {c}") };
            write!(
                f,
                "\noutlier     {place} has a value {:.0} deviations from its mean; if it is a fault or a sentinel, write NaN there",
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
            Some(noise) => write!(f, "\nfilter      on, for noise of {:.2e} deviations", noise.mean().sqrt())?,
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
