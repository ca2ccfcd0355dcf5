//! Checks training data, and fits a graph's layers in order.

use super::regression::{Corpus, Regression, spread};
use super::run::{Named, check_inputs};
use crate::error::{Error, Result, counted, require};
use crate::extent::Extent;
use crate::graph::{Layer, Model, Reach, Readout, Track};
use crate::ridge::Ridge;
use crate::series::{Batch, Runs};

/// Values below this have squares too near underflow to be summed.
const TINY: f64 = 1e-130;

/// The data for [`Model::fit`]. The warm-up rows fill the delay buffers, and the training rows follow them.
///
/// ```
/// use ndarray::s;
///
/// # let (model, x) = (ngrc::doctest::fitted()?, ngrc::doctest::lorenz()?);
/// let training = ngrc::Training::new(x.slice(s![..20, ..]), x.slice(s![20..-1, ..])).target("next", x.slice(s![21.., ..]));
/// let refitted = model.fit(&training)?;
/// assert_eq!(refitted.readout("next").unwrap().report().unwrap().rows, x.nrows() - 21);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Training<'a> {
    pub(crate) warmup: Vec<Batch<'a>>,
    pub(crate) inputs: Vec<Batch<'a>>,
    pub(crate) targets: Vec<(Option<String>, Batch<'a>)>,
}

impl<'a> Training<'a> {
    /// The first input's warm-up and training rows. The series may differ in length.
    pub fn new(warmup: impl Into<Batch<'a>>, train: impl Into<Batch<'a>>) -> Self {
        Self { warmup: Vec::new(), inputs: Vec::new(), targets: Vec::new() }.driver(warmup, train)
    }

    /// The next input's warm-up and training rows.
    pub fn driver(mut self, warmup: impl Into<Batch<'a>>, train: impl Into<Batch<'a>>) -> Self {
        self.warmup.push(warmup.into());
        self.inputs.push(train.into());
        self
    }

    /// What the named readout should give at each training row.
    pub fn target(mut self, readout: impl Into<String>, target: impl Into<Batch<'a>>) -> Self {
        self.targets.push((Some(readout.into()), target.into()));
        self
    }

    /// Checks the inputs, and gives the extent of each.
    fn check(&self, model: &Model) -> Result<Vec<Extent>> {
        let (batch, count, least) =
            (self.inputs.first().map_or(0, Batch::len), self.inputs.len(), model.warmup_length());
        check_inputs(&self.inputs, "train_inputs", model.input_widths(), batch)?;
        check_inputs(&self.warmup, "warmup_inputs", model.input_widths(), batch)?;
        let runs = Runs::whole(&self.inputs[0]);
        require!(runs.rows() > 0, "train_inputs has no rows; pass at least one");
        for (series, warmup) in self.warmup[0].0.iter().enumerate() {
            let rows = counted(warmup.rows(), "row");
            require!(
                warmup.rows() >= least,
                "warmup_inputs has {rows} in series {series}, but the model's delays need {least}; pass a longer warm-up"
            );
        }
        let extent = |i| {
            let (warmup, train) = (Named("warmup_inputs", i, count), Named("train_inputs", i, count));
            same_rows(&self.warmup[i], &warmup, &self.warmup[0], "warmup_inputs[0]")?;
            same_rows(&self.inputs[i], &train, &self.inputs[0], "train_inputs[0]")?;
            self.warmup[i].check_finite(&warmup, model.memory())?;
            Extent::of(&self.inputs[i], &runs, &train)
        };
        (0..count).map(extent).collect()
    }

    /// The checked target of each readout, in graph order.
    fn targets_of(&self, model: &Model) -> Result<Vec<&Batch<'a>>> {
        let names: Vec<&String> = model.readouts().filter_map(|readout| readout.name.as_ref()).collect();
        let only = model.readouts().count() == 1;
        for (index, (name, _)) in self.targets.iter().enumerate() {
            require!(self.targets[..index].iter().all(|(earlier, _)| earlier != name), "targets names a readout twice");
            match name {
                Some(name) => require!(
                    names.contains(&name),
                    "targets has the key {name:?}, but the model's readouts are named {names:?}"
                ),
                None => require!(
                    only,
                    "targets must map each readout's name to its array, unless the model has just one readout"
                ),
            }
        }
        let target = |readout: &Readout| {
            let found = self.targets.iter().find(|(name, _)| if name.is_some() { *name == readout.name } else { only });
            let missing = || {
                Error::Invalid(format!(
                    "targets has no entry for {}; name each readout, and give a target under its name",
                    readout.label()
                ))
            };
            let (target, name) = (&found.ok_or_else(missing)?.1, format!("the target of {}", readout.label()));
            target.check_shape(&name, self.inputs[0].len(), readout.out_features)?;
            same_rows(target, &name, &self.inputs[0], "train_inputs")?;
            let extent = Extent::of(target, &Runs::whole(target), &name)?;
            require!(
                extent.sizes().all(|size| size == 0.0 || size > TINY),
                "{name} holds values too small to compute with; rescale it"
            );
            Ok(target)
        };
        model.readouts().map(target).collect()
    }
}

fn same_rows(batch: &Batch, name: &dyn std::fmt::Display, other: &Batch, other_name: &str) -> Result<()> {
    for (series, (ours, theirs)) in batch.0.iter().zip(&other.0).enumerate() {
        let (rows, expected) = (ours.rows(), theirs.rows());
        require!(
            rows == expected,
            "{name} has {} in series {series}, but {other_name} has {expected}; they go row for row",
            counted(rows, "row")
        );
    }
    Ok(())
}

impl Model {
    /// A copy of the model with its readouts, and any [`Standardize`](crate::Standardize) that has no
    /// given statistics, fitted in graph order.
    ///
    /// See [`Training`] for an example.
    pub fn fit(&self, training: &Training) -> Result<Self> {
        self.readouts().try_for_each(|readout| Ridge::afford(readout.in_features, 0.0))?;
        let extents = training.check(self)?;
        let targets = training.targets_of(self)?;
        self.check_underflow(&extents)?;
        let joined = |i: usize| {
            training.warmup[i]
                .0
                .iter()
                .zip(&training.inputs[i].0)
                .map(|(&lead, &body)| Track { lead, body, origin: 0 })
                .collect()
        };
        let mut tracks: Vec<Vec<Track>> = (0..training.inputs.len()).map(joined).collect();
        let (runs, mut graph) = (Runs::whole(&training.inputs[0]), self.graph().clone());
        let mut target_nodes = Vec::new();
        for (readout, target) in self.readouts().zip(targets) {
            target_nodes.push(graph.push(Layer::Input(readout.out_features), Vec::new())?);
            tracks.push(Track::all(target));
        }
        let (corpus, mut target_nodes) = (Corpus { tracks: &tracks, runs: &runs }, target_nodes.into_iter());
        for (index, node) in self.nodes().iter().enumerate() {
            let mut layer = node.layer.clone();
            match &mut layer {
                Layer::Standardize(layer) if layer.learned => {
                    layer.statistics = Some(spread(&graph, corpus, node.from[0])?.statistics())
                }
                Layer::Readout(readout) => {
                    let rows = Regression::new(
                        &graph,
                        corpus,
                        node.from[0],
                        target_nodes.next().unwrap_or_default(),
                        None,
                        readout.bias,
                    )?
                    .on(self.device());
                    readout.fit = Some(rows.weights(&readout.ridge.solve(&rows)?));
                }
                _ => continue,
            }
            layer.check()?;
            graph.nodes[index].layer = layer;
        }
        graph.nodes.truncate(self.nodes().len());
        Self::new(graph, self.outputs().to_vec(), Some(Reach::around(&extents[0], 0.0))).on(self.device())
    }

    /// A feature that underflows looks like a column of zeros. That is harmless only under a penalty.
    fn check_underflow(&self, extents: &[Extent]) -> Result<()> {
        let unpenalised = self.readouts().any(|readout| readout.ridge.alpha < TINY * TINY);
        if unpenalised && !self.layers().any(|layer| matches!(layer, Layer::Standardize(_))) {
            let degree = self
                .layers()
                .map(|layer| if let Layer::Ng(layer) = layer { layer.degree() } else { 1 })
                .max()
                .unwrap_or(1);
            let sound = |size: f64| size == 0.0 || size.powi(degree as i32) > TINY;
            require!(
                extents.iter().flat_map(Extent::sizes).all(sound),
                "train_inputs holds a channel so small that its features underflow; rescale it"
            );
        }
        Ok(())
    }
}
