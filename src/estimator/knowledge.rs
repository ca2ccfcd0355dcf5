//! What a fit has learned, in a form that takes in more rows: tethers, or new data.

use faer::{Mat, MatRef};
use ndarray::ArcArray2;
use serde::{Deserialize, Serialize};

use super::data::Data;
use super::frame::Frame;
use super::identify;
use super::law::{Form, Law, for_each_factor};
use crate::error::{Error, Result, require};
use crate::ridge::{Design, Factor, Merge, Moments, Rows, Sums, Triangle};
use crate::series::Runs;
use crate::work;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Knowledge {
    /// What each weight's square is multiplied by: one for each feature, or with a filter for each weight.
    #[serde(with = "crate::tensor::flat")]
    pub penalty: Vec<f64>,
    #[serde(flatten)]
    pub of_rows: OfRows,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OfRows {
    Sums(Sums),
    /// The lower triangle of the weights' precision without the prior, for a model that was fitted through its filter.
    Precision(#[serde(with = "crate::tensor")] ArcArray2<f64>),
}

fn design(form: &Form) -> Result<Design> {
    let outputs = form.frame.readouts();
    Ok(Design {
        monomials: form.layer.monomials()?.clone(),
        extras: 0,
        outputs,
        columns: (outputs..outputs + form.features()).collect(),
        bias: true,
        taps: None,
    })
}

/// Rewrites polynomials in `z` as polynomials in `scale · (z + shift)`, for each column of the taps.
pub(crate) struct Rebase {
    /// In order: the first monomial gains the factor times the second.
    steps: Vec<(usize, usize, f64)>,
    scales: Vec<f64>,
}

impl Rebase {
    pub fn new(form: &Form, shift: impl Fn(usize) -> f64, scale: impl Fn(usize) -> f64) -> Result<Self> {
        let (monomials, width, mut steps) = (form.layer.monomials()?, form.frame.tapped(), Vec::new());
        // Pascal's rule, one variable at a time: a pass for each power, from the highest monomial down.
        for_each_factor(monomials, |variable, lower, higher, power| {
            steps.extend((0..power).map(|pass| (variable, pass, std::cmp::Reverse(higher), lower)))
        });
        steps.sort_unstable();
        let steps = steps
            .into_iter()
            .map(|(variable, _, higher, lower)| (higher.0, lower, shift(form.frame.column(variable % width))))
            .collect();
        Ok(Self {
            steps,
            scales: (0..monomials.len())
                .map(|m| monomials.factors(m).map(|variable| scale(form.frame.column(variable % width))).product())
                .collect(),
        })
    }

    /// Turns one sample's old features, or any row of their QR factor, into the new ones.
    fn features(&self, row: &mut [f64]) {
        self.steps.iter().for_each(|&(higher, lower, shift)| row[higher] += shift * row[lower]);
        row.iter_mut().zip(&self.scales).for_each(|(value, scale)| *value *= scale);
    }

    /// Turns weights on the new features into weights on the old ones.
    pub fn weights(&self, weights: &mut [f64]) {
        weights.iter_mut().zip(&self.scales).for_each(|(weight, scale)| *weight *= scale);
        self.steps.iter().rev().for_each(|&(higher, lower, shift)| weights[lower] += shift * weights[higher]);
    }
}

impl Knowledge {
    pub fn precision(normal: MatRef<f64>, penalty: Vec<f64>) -> Self {
        let lower = ArcArray2::from_shape_fn(
            (penalty.len(), penalty.len()),
            |(i, j)| if i >= j { normal[(i, j)] } else { 0.0 },
        );
        Self { penalty, of_rows: OfRows::Precision(lower) }
    }

    /// Learns `runs` of more data, after keeping a share of the old rows' weight and moving to `frame`.
    ///
    /// Rows that are `exact` are not filtered, and their weights are the inverse of their variances.
    pub fn learn(
        &self,
        law: &Law,
        frame: Option<Frame>,
        kept: f64,
        data: &Data,
        runs: &Runs,
        exact: bool,
    ) -> Result<(Law, Self)> {
        let form = Form { frame: frame.map_or_else(|| law.form.frame.clone(), Into::into), ..law.form.clone() };
        let (features, outputs) = (form.features(), form.frame.readouts());
        let precision = match &self.of_rows {
            OfRows::Precision(precision) => precision,
            OfRows::Sums(sums) => {
                let mut factor = sums.factor(&design(&form)?, law.matrix().as_ref(), &self.penalty)?;
                if kept < 1.0 || !std::sync::Arc::ptr_eq(&form.frame, &law.form.frame) {
                    factor = moved(&factor, &law.form, &form.frame, kept)?;
                }
                let factor = factor.merge(form.regress(data, runs, |rows| rows.factor())?)?;
                let weights = Triangle::from_factor(factor.clone(), &self.penalty)?.weights(features);
                require!(weights.is_all_finite(), "the weights overflow on these rows; check them for wild values");
                return Ok((
                    form.law(weights.as_ref(), law.fenced, None),
                    Self { penalty: self.penalty.clone(), of_rows: OfRows::Sums(Sums::Factor(factor)) },
                ));
            }
        };
        let (law, count) = (form.law(law.matrix().as_ref(), law.fenced, law.noise.clone()), features * outputs);
        let mut normal = if exact { exact_rows(&law, data, runs)? } else { identify::evidence(&law, data, runs)? };
        precision.indexed_iter().for_each(|(at, precision)| normal[at] += kept * precision);
        // At the old weights the old rows' pull balanced the prior's.
        law.weights
            .iter()
            .zip(&self.penalty)
            .enumerate()
            .for_each(|(i, (weight, prior))| normal[(count, i)] += kept * prior * weight);
        let solved = identify::newton(&law, normal.as_ref(), &self.penalty)?;
        let (_, weights) = solved.ok_or_else(|| {
            Error::Invalid("the model's filter lost these rows; check them for wild values, or fit afresh".into())
        })?;
        Ok((identify::with_flat(&law, &weights), Self::precision(normal.as_ref(), self.penalty.clone())))
    }

    /// Whether what was read from a file suits the law.
    pub fn suits(&self, law: &Law) -> bool {
        let (features, count) = (law.form.features(), law.weights.len());
        self.penalty.iter().all(|&penalty| penalty >= 0.0)
            && match (&self.of_rows, &law.noise) {
                (OfRows::Precision(precision), Some(_)) => {
                    precision.dim() == (count, count) && self.penalty.len() == count
                }
                (OfRows::Sums(_), None) if self.penalty.len() != features => false,
                (OfRows::Sums(Sums::Factor(factor)), None) => factor.has_size(features + law.frame().readouts()),
                (OfRows::Sums(Sums::Moments(moments)), None) => {
                    design(&law.form).is_ok_and(|design| Moments::count(&design) == moments.0.len() as f64)
                }
                _ => false,
            }
    }
}

/// The factor of the same rows, with a share of their weight, standardised as in another frame.
fn moved(factor: &Factor, form: &Form, to: &Frame, kept: f64) -> Result<Factor> {
    let (old, new) = (&form.frame.inputs, &to.inputs);
    let rebase = Rebase::new(
        form,
        |c| (old.extent.mean[c] - new.extent.mean[c]) / old.scale(c),
        |c| old.scale(c) / new.scale(c),
    )?;
    // Row `i` is zero before its diagonal, and stays so, since a monomial gains only from lower ones.
    let (size, root) = (factor.size(), kept.sqrt());
    let mut rows = Vec::with_capacity(size);
    for row in 0..size {
        let mut values: Vec<f64> =
            (0..size).map(|column| if row <= column { factor.get(row, column) } else { 0.0 }).collect();
        if row < form.features() {
            rebase.features(&mut values);
        }
        rows.push(values.split_off(row));
        work::check_at(row)?;
    }
    Factor::from_fn(size, |row, column| root * rows[row][column - row])
}

/// Normal equations for rows without measurement noise, laid out as [`identify::evidence`] gives them.
fn exact_rows(law: &Law, data: &Data, runs: &Runs) -> Result<Mat<f64>> {
    let (features, count, weights) = (law.form.features(), law.weights.len(), law.matrix());
    let (gram, gradient) = law
        .form
        .regress(data, runs, |rows| Ok((rows.moments()?.gram(rows.design())?, rows.gradient(weights.as_ref())?)))?;
    Ok(Mat::from_fn(count + 1, count + 1, |i, j| match (i / features, j / features) {
        _ if j == count => 0.0,
        (_, output) if i == count => gradient.sums[output * (features + 1) + j % features],
        (a, b) if a == b => gram[(i % features, j % features)],
        _ => 0.0,
    }))
}
