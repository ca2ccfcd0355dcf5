//! A polynomial map of the taps, as the graphs that train it and roll it out.

use std::sync::{Arc, OnceLock};

use faer::{Mat, MatRef};
use ndarray::{ArcArray2, Array2};
use serde::{Deserialize, Serialize};

use super::data::Data;
use super::filter::Noise;
use super::frame::Frame;
use crate::device::Device;
use crate::engine::{Corpus, Regression};
use crate::error::Result;
use crate::features::NgReservoir;
use crate::graph::{Graph, Layer, Model, Reach, Readout, Track};
use crate::kernels::polynomial::Polynomial;
use crate::monomials::{self, Monomials, Products};
use crate::series::{Batch, Runs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub k: usize,
    pub s: usize,
    pub p: usize,
}

impl Shape {
    pub fn lag(&self) -> usize {
        (self.k - 1).saturating_mul(self.s)
    }

    pub fn features(&self, width: usize) -> usize {
        monomials::count_up_to(self.k.saturating_mul(width).min(1 << 40), self.p) as usize
    }
}

/// The features of a model: a shape, in a frame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Form {
    pub frame: Arc<Frame>,
    pub layer: NgReservoir,
}

impl Form {
    pub fn new(frame: Arc<Frame>, Shape { k, s, p }: Shape) -> Result<Self> {
        Ok(Self { layer: NgReservoir::builder(frame.tapped()).k(k).s(s).p(p).cumulative(true).build()?, frame })
    }

    pub fn shape(&self) -> Shape {
        let lags = self.layer.lags();
        Shape { k: lags.len(), s: lags.get(1).copied().unwrap_or(1), p: self.layer.degree() }
    }

    pub fn features(&self) -> usize {
        self.layer.feature_dim()
    }

    /// How many rows before a predicted one its window starts.
    pub fn reach(&self) -> usize {
        self.frame.reach(self.layer.warmup_length())
    }

    /// A graph from the series and the drivers to the features, with the nodes of the series and of those.
    fn graph(&self) -> Result<(Graph, usize, usize)> {
        let mut graph = Graph::new();
        let series = graph.push(Layer::Input(self.frame.seen()), Vec::new())?;
        let mut inputs = series;
        if self.frame.drivers > 0 {
            let drivers = graph.push(Layer::Input(self.frame.drivers), Vec::new())?;
            inputs = graph.push(Layer::Concatenate, vec![series, drivers])?;
        }
        let scaled = graph.push(
            self.frame.inputs.layer((0..self.frame.tapped()).map(|tapped| self.frame.column(tapped))).into(),
            vec![inputs],
        )?;
        let features = graph.push(self.layer.clone().into(), vec![scaled])?;
        Ok((graph, series, features))
    }

    /// Gives `job` the row source that predicts `runs` of `data`, in scaled increments or scaled `y`.
    pub fn regress<T>(&self, data: &Data, runs: &Runs, job: impl FnOnce(&Regression) -> Result<T>) -> Result<T> {
        self.regress_on(data, runs, self.frame.channels, Device::Cpu, job)
    }

    /// The same on a device, and for a local model at only so many of its sites.
    pub fn regress_on<T>(
        &self,
        data: &Data,
        runs: &Runs,
        sites: usize,
        device: Device,
        job: impl FnOnce(&Regression) -> Result<T>,
    ) -> Result<T> {
        let (frame, (mut graph, mut series, features)) = (&self.frame, self.graph()?);
        let mut target = graph.push(Layer::Input(frame.readouts()), Vec::new())?;
        if let Some(local) = frame.local {
            series = graph.push(Layer::Select(vec![local.neighbors]), vec![series])?;
        }
        if !frame.infers {
            target = graph.push(Layer::Subtract, vec![target, series])?;
        }
        let target = graph.push(frame.target.layer(0..frame.readouts()).into(), vec![target])?;
        let weight = data.weights.as_ref().map(|_| graph.push(Layer::Input(1), Vec::new())).transpose()?;
        let run = |tracks: &[Vec<Track>], runs: &Runs| {
            job(&Regression::new(&graph, Corpus { tracks, runs }, features, target, weight, true)?.on(device))
        };
        if let Some(local) = frame.local {
            return local.with_sites(data, runs, sites, frame.driver_lag, run);
        }
        // Time is the row that is predicted, so an input that comes a row earlier starts a row later.
        let inputs: [(Option<&Batch>, usize); 4] = [
            (Some(&data.series), usize::from(!frame.infers)),
            (data.drivers.as_ref(), frame.driver_lag),
            (data.y.as_ref().or(Some(&data.series)), 0),
            (data.weights.as_ref(), 0),
        ];
        let tracks: Vec<Vec<Track>> = inputs
            .into_iter()
            .filter_map(|(batch, origin)| {
                Some(batch?.0.iter().map(|&body| Track { lead: body, body, origin }).collect())
            })
            .collect();
        run(&tracks, runs)
    }

    /// The law with these weights, which have a row for each feature.
    pub fn law(&self, weights: MatRef<f64>, fenced: bool, noise: Option<Noise>) -> Law {
        let weights = ArcArray2::from_shape_fn((weights.ncols(), weights.nrows()), |(output, feature)| {
            weights[(feature, output)]
        });
        Law { form: self.clone(), weights, fenced, noise, compiled: Arc::default() }
    }
}

/// A form with its weights, and the guards that go with them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Law {
    #[serde(flatten)]
    pub form: Form,
    /// A row for each output, from standardised taps to the scaled target.
    #[serde(with = "crate::tensor")]
    pub weights: ArcArray2<f64>,
    pub fenced: bool,
    /// With it, a history is filtered before a forecast starts.
    pub noise: Option<Noise>,
    #[serde(skip)]
    compiled: Arc<Compiled>,
}

#[derive(Debug, Default)]
struct Compiled {
    model: OnceLock<Model>,
    value: OnceLock<Polynomial>,
    slopes: OnceLock<Polynomial>,
}

fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

impl Law {
    pub fn frame(&self) -> &Frame {
        &self.form.frame
    }

    /// The weights, with a row for each feature.
    pub fn matrix(&self) -> Mat<f64> {
        Mat::from_fn(self.weights.ncols(), self.weights.nrows(), |feature, output| self.weights[(output, feature)])
    }

    pub fn with_weights(&self, weights: MatRef<f64>) -> Self {
        self.form.law(weights, self.fenced, self.noise.clone())
    }

    /// The weights that give the increment, or `y`, in the model's units.
    pub fn unscaled(&self) -> Array2<f64> {
        let target = &self.frame().target;
        let offset = |output: usize, feature| if feature == 0 { target.extent.mean[output] } else { 0.0 };
        Array2::from_shape_fn(self.weights.dim(), |(output, feature)| {
            self.weights[(output, feature)] * target.scale(output) + offset(output, feature)
        })
    }

    /// Refuses a result of so many series and rows that cannot be held.
    pub fn afford(&self, batch: usize, rows: usize) -> Result<()> {
        let outputs = self.frame().outputs();
        crate::memory::afford(batch as f64 * rows as f64 * outputs as f64, || {
            format!("a result of {batch} series by {rows} rows by {outputs} channels")
        })
    }

    pub fn allocate(&self, batch: usize, rows: usize) -> Result<ndarray::Array3<f64>> {
        self.afford(batch, rows).map(|()| ndarray::Array3::zeros((batch, rows, self.frame().outputs())))
    }

    /// The graph that forecasts, unless the model is local, within `fence` if one is given.
    pub fn model_within(&self, fence: Option<Vec<[f64; 2]>>) -> Result<Model> {
        let (frame, (mut graph, series, features)) = (self.frame(), self.form.graph()?);
        let readout = Readout::new(self.form.features(), frame.outputs())
            .with_weights(self.unscaled(), ndarray::Array1::zeros(frame.outputs()));
        let mut output = graph.push(readout.into(), vec![features])?;
        if !frame.infers {
            output = graph.push(Layer::Add, vec![series, output])?;
        }
        if let Some(fence) = fence {
            output = graph.push(Layer::Clamp(fence), vec![output])?;
        }
        let mut reach = Reach::around(&frame.inputs.extent, 0.0);
        reach.centre.truncate(frame.channels);
        reach.radius.truncate(frame.channels);
        Ok(Model::new(graph, vec![output], Some(reach)))
    }

    pub(super) fn model(&self) -> Result<&Model> {
        cached(&self.compiled.model, || self.model_within(self.fenced.then(|| self.frame().fence())))
    }

    /// The increment, or `y`, from the standardised taps. It is what the graph's readout compiles to.
    pub fn value(&self) -> Result<&Polynomial> {
        cached(&self.compiled.value, || {
            let weights = self.unscaled();
            let terms = weights.columns().into_iter().map(|column| column.into_iter().copied()).enumerate();
            Ok(Polynomial::new(self.form.layer.monomials()?, weights.nrows(), terms))
        })
    }

    /// The derivative of each scaled output by each standardised tap, output after output.
    pub fn slopes(&self) -> Result<&Polynomial> {
        cached(&self.compiled.slopes, || {
            let (monomials, outputs) = (self.form.layer.monomials()?, self.weights.nrows());
            let variables = monomials.variables;
            crate::memory::afford(3.0 * (monomials.parents() + 1) as f64 * (outputs * variables) as f64, || {
                "the Jacobian".into()
            })?;
            let mut weights = Array2::zeros((monomials.parents(), outputs * variables));
            for_each_factor(monomials, |variable, lower, higher, power| {
                (0..outputs).for_each(|o| {
                    weights[(lower, o * variables + variable)] = power as f64 * self.weights[(o, higher)]
                });
            });
            let terms = weights.rows().into_iter().map(|row| row.into_iter().copied()).enumerate();
            // A linear law's slopes are constants, for which one variable will do.
            let basis = if monomials.degree > 1 {
                Monomials::new(variables, monomials.degree - 1)
            } else {
                Monomials::new(1, 1)
            };
            Ok(Polynomial::new(&basis, outputs * variables, terms))
        })
    }

    /// Whether one that was read from a file is consistent.
    pub fn is_sound(&self) -> bool {
        let (frame, layer) = (self.frame(), &self.form.layer);
        let same = |form: Form| form.layer.lags() == layer.lags() && form.features() == layer.feature_dim();
        frame.is_sound()
            && layer.input_dim() == frame.tapped()
            && Form::new(self.form.frame.clone(), self.form.shape()).is_ok_and(same)
            && self.weights.dim() == (frame.readouts(), layer.feature_dim())
            && self.weights.iter().all(|weight| weight.is_finite())
            && !(self.fenced && frame.infers)
            && self.noise.as_ref().is_none_or(|noise| noise.suits(frame, layer.lags()))
    }
}

/// Visits each variable with each monomial below the top degree, their product, and the variable's power in that.
pub(crate) fn for_each_factor(monomials: &Monomials, mut visit: impl FnMut(usize, usize, usize, usize)) {
    let (products, mut counts, mut positions) =
        (Products::new(monomials), vec![0; monomials.variables], vec![0; monomials.len()]);
    for variable in 0..monomials.variables {
        products.times_all(1 + variable, &mut counts, &mut positions);
        for (lower, &higher) in positions.iter().enumerate().take(monomials.parents()) {
            visit(variable, lower, higher, monomials.factors(higher).filter(|&factor| factor == variable).count());
        }
    }
}
