//! The map as text, with only the terms and the digits that matter over the data's range.

use std::collections::HashMap;
use std::fmt::Write;

use crate::error::{Result, require};
use crate::estimator::Forecaster;
use crate::estimator::summary::Brief;

/// A channel that changes by less than this many deviations in a step is taken to stand still.
const STILL: f64 = 1e-9;

impl Forecaster {
    /// A line for each output, or one for all sites, with `names` as in [`feature_names`](Self::feature_names).
    ///
    /// Terms and digits are left out while, anywhere in the data's range, they add up to less than `tolerance`
    /// times a typical step's change, or times `y`'s deviation. With a value for each driver in `drivers`, the
    /// drivers are held there and vanish from the text.
    ///
    /// ```
    /// let henon = ngrc::systems::Henon::default().sample(500, 100)?;
    /// let model = ngrc::Ngrc::new().k([1]).s([1]).p([2]).alpha([0.0]).fit(&henon)?;
    /// let text = model.equations(&["x".into(), "y".into()], &[], 1e-3)?;
    /// assert_eq!(text, "x[t+1] = 1 + y[t] - 1.4*x[t]^2\ny[t+1] = 0.3*x[t]");
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn equations(&self, names: &[String], drivers: &[f64], tolerance: f64) -> Result<String> {
        require!((0.0..1.0).contains(&tolerance), "tolerance must be at least 0 and below 1, got {tolerance}");
        if !drivers.is_empty() {
            self.check_parameters(drivers)?;
        }
        let (law, frame, extent) = (self.law(), self.law().frame(), &self.law().frame().inputs.extent);
        let (monomials, (weights, intercepts)) = (law.form.layer.monomials()?, self.coefficients()?);
        let column = |variable: usize| frame.column(variable % frame.tapped());
        let held = |variable: usize| drivers.get(column(variable).checked_sub(frame.channels)?);
        let largest = |variable: usize| extent.min[column(variable)].abs().max(extent.max[column(variable)].abs());
        let places: HashMap<Vec<usize>, usize> =
            (0..monomials.len()).map(|m| (monomials.factors(m).collect(), m)).collect();
        let (features, mut lines) = (self.feature_names(names)?, Vec::new());
        for (output, intercept) in intercepts.iter().enumerate() {
            crate::work::check()?;
            let mut terms = vec![0.0; monomials.len()];
            for (m, weight) in [intercept].into_iter().chain(weights.row(output)).enumerate() {
                let rest: Vec<usize> = monomials.factors(m).filter(|&variable| held(variable).is_none()).collect();
                terms[places[&rest]] += weight * monomials.factors(m).filter_map(held).product::<f64>();
            }
            let sizes: Vec<f64> = terms
                .iter()
                .enumerate()
                .map(|(m, term)| monomials.factors(m).fold(term.abs(), |size, v| size * largest(v)))
                .collect();
            // Standardised taps are of size one, so the weights' norm tells how large an increment is.
            let change = if frame.infers { 1.0 } else { law.weights.row(output).pow2().sum().sqrt().clamp(STILL, 1.0) };
            // Half of the allowance goes to the terms that are left out, and half to rounding the others.
            let allowance = 0.5 * tolerance * change * frame.target.scale(output);
            let kept = weightiest(&sizes, allowance);
            let mut line = match frame.local {
                _ if frame.infers => format!("y{output}[t]"),
                Some(_) => self.column_name(&["x[i]".into()], 0, 1),
                None => self.column_name(names, output, 1),
            } + " =";
            for &m in &kept {
                let digits = (5.0 * sizes[m] * kept.len() as f64 / allowance).log10().ceil().clamp(2.0, 17.0) as usize;
                let sign = match (m == kept[0], terms[m] < 0.0) {
                    (true, true) => " -",
                    (true, false) => " ",
                    (false, true) => " - ",
                    (false, false) => " + ",
                };
                let number = format!("{:.digits$}", Brief(terms[m].abs()));
                let _ = match m {
                    0 => write!(line, "{sign}{number}"),
                    _ if number == "1" => write!(line, "{sign}{}", features[m - 1]),
                    _ => write!(line, "{sign}{number}*{}", features[m - 1]),
                };
            }
            lines.push(if kept.is_empty() { line + " 0" } else { line });
        }
        Ok(lines.join("\n"))
    }
}

/// The places, rising, that are left after dropping the smallest sizes up to a sum of `allowance`.
fn weightiest(sizes: &[f64], allowance: f64) -> Vec<usize> {
    let (mut places, mut dropped) = ((0..sizes.len()).collect::<Vec<_>>(), 0.0);
    places.sort_by(|&a, &b| sizes[a].total_cmp(&sizes[b]));
    places.retain(|&place| {
        dropped += sizes[place];
        dropped > allowance
    });
    places.sort_unstable();
    places
}
