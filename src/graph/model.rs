//! Wiring layers into a graph, and the immutable model that it becomes.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::compile::{Compiler, Lanes};
use super::program::Program;
use super::{Layer, Node, Reach, Readout};
use crate::device::Device;
use crate::error::{Error, Result, counted, require};

/// Compiling recurses along the graph, so its depth must fit a thread's stack.
const MAX_NODES: usize = 1000;

/// A node of one [`Graph`], standing for the series that it gives.
///
/// See [`Graph`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    graph: usize,
    pub(crate) node: usize,
}

/// Layers being wired together. Each is checked as it is added.
///
/// ```
/// use ngrc::{Graph, Layer, NgReservoir, Readout};
///
/// let features = NgReservoir::builder(3).k(2).p(2).build()?;
/// let readout = Readout::new(features.feature_dim(), 3).name("step");
/// let mut graph = Graph::new();
/// let x = graph.input(3)?;
/// let features = graph.add(features, &[x])?;
/// let step = graph.add(readout, &[features])?;
/// let next = graph.add(Layer::Add, &[x, step])?;
/// let model = graph.build(&[next])?;
/// assert_eq!(model.warmup_length(), 1);
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Graph {
    id: usize,
    pub(crate) nodes: Vec<Node>,
}

impl Default for Graph {
    fn default() -> Self {
        Self::new()
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        static GRAPHS: AtomicUsize = AtomicUsize::new(0);
        Self { id: GRAPHS.fetch_add(1, Ordering::Relaxed), nodes: Vec::new() }
    }

    /// Adds an input. In a forecast the first is fed back, and the others are drivers.
    pub fn input(&mut self, channels: usize) -> Result<Symbol> {
        self.add(Layer::Input(channels), &[])
    }

    /// Adds a layer that takes `inputs`.
    pub fn add(&mut self, layer: impl Into<Layer>, inputs: &[Symbol]) -> Result<Symbol> {
        let node = self.push(layer.into(), self.own(inputs)?)?;
        Ok(Symbol { graph: self.id, node })
    }

    /// The model with these outputs. In a forecast the first is fed back to the first input.
    pub fn build(self, outputs: &[Symbol]) -> Result<Model> {
        let outputs = self.own(outputs)?;
        self.finish(outputs)
    }

    fn own(&self, symbols: &[Symbol]) -> Result<Vec<usize>> {
        require!(symbols.iter().all(|symbol| symbol.graph == self.id), "a symbol belongs to another graph");
        Ok(symbols.iter().map(|symbol| symbol.node).collect())
    }

    pub(crate) fn push(&mut self, layer: Layer, from: Vec<usize>) -> Result<usize> {
        require!(self.nodes.len() < MAX_NODES, "a graph may have at most {MAX_NODES} layers");
        require!(from.iter().all(|&node| node < self.nodes.len()), "a layer takes a node that does not come before it");
        layer.check()?;
        let width = layer.width(&from.iter().map(|&node| self.nodes[node].width).collect::<Vec<_>>())?;
        let delay = if let Layer::Ng(layer) = &layer { layer.warmup_length() } else { 0 };
        let memory = delay + from.iter().map(|&node| self.nodes[node].memory).max().unwrap_or(0);
        self.nodes.push(Node { layer, from, width, memory });
        Ok(self.nodes.len() - 1)
    }

    /// Which nodes the given ones depend on, themselves included.
    pub(crate) fn needed_by(&self, wanted: &[usize]) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        wanted.iter().for_each(|&node| needed[node] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if needed[index] {
                node.from.iter().for_each(|&from| needed[from] = true);
            }
        }
        needed
    }

    /// Keeps the inputs, and the layers that the outputs depend on.
    pub(crate) fn finish(mut self, outputs: Vec<usize>) -> Result<Model> {
        require!(
            !outputs.is_empty() && outputs.iter().all(|&node| node < self.nodes.len()),
            "a model needs at least one output, from its own graph"
        );
        let (needed, mut places) = (self.needed_by(&outputs), Vec::new());
        for (mut node, needed) in std::mem::take(&mut self.nodes).into_iter().zip(needed) {
            places.push(self.nodes.len());
            if needed || matches!(node.layer, Layer::Input(_)) {
                node.from.iter_mut().for_each(|from| *from = places[*from]);
                self.nodes.push(node);
            }
        }
        let model = Model::new(self, outputs.iter().map(|&node| places[node]).collect(), None);
        let names: Vec<&String> = model.readouts().filter_map(|readout| readout.name.as_ref()).collect();
        for (index, name) in names.iter().enumerate() {
            require!(!names[..index].contains(name), "two readouts are named {name:?}; give each its own name");
        }
        Ok(model)
    }
}

/// A wired graph with its weights. It never changes, so threads can share it, and cloning it is cheap.
///
/// [`fit`](Self::fit) returns a new model. What a series leaves behind lives in a
/// [`State`](crate::State) or a [`Stream`](crate::Stream).
///
/// ```
/// # let model = ngrc::doctest::fitted()?;
/// assert_eq!((model.input_widths(), model.output_widths()), (&[3][..], &[3][..]));
/// assert_eq!(model.layers().count(), 3);
/// assert!(model.to_string().contains("NGReservoir"));
/// # Ok::<(), ngrc::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Wiring", into = "Wiring")]
pub struct Model(Arc<Parts>, Device);

#[derive(Debug)]
struct Parts {
    graph: Graph,
    outputs: Vec<usize>,
    input_widths: Vec<usize>,
    output_widths: Vec<usize>,
    reach: Option<Reach>,
    /// Compiled on first use, with series and with times as lanes.
    programs: [OnceLock<Arc<Program>>; 2],
}

/// A model as the file holds it, not yet checked.
#[derive(Serialize, Deserialize)]
pub(crate) struct Wiring {
    pub nodes: Vec<Node>,
    pub outputs: Vec<usize>,
    pub reach: Option<Reach>,
}

impl TryFrom<Wiring> for Model {
    type Error = Error;

    fn try_from(wiring: Wiring) -> Result<Self> {
        let mut graph = Graph::new();
        wiring.nodes.into_iter().try_for_each(|node| graph.push(node.layer, node.from).map(drop))?;
        let model = graph.finish(wiring.outputs)?;
        let Some(reach) = wiring.reach else { return Ok(model) };
        reach.check(model.input_widths()[0])?;
        Ok(Self::new(model.graph().clone(), model.outputs().to_vec(), Some(reach)))
    }
}

impl From<Model> for Wiring {
    fn from(model: Model) -> Self {
        Self { nodes: model.nodes().to_vec(), outputs: model.outputs().to_vec(), reach: model.reach().cloned() }
    }
}

impl Model {
    pub(crate) fn new(graph: Graph, outputs: Vec<usize>, reach: Option<Reach>) -> Self {
        let input_widths =
            graph.nodes.iter().filter(|node| matches!(node.layer, Layer::Input(_))).map(|node| node.width).collect();
        let output_widths = outputs.iter().map(|&node| graph.nodes[node].width).collect();
        let parts = Parts { graph, outputs, input_widths, output_widths, reach, programs: Default::default() };
        Self(Arc::new(parts), Device::Cpu)
    }

    /// The same model on a device that has admitted it.
    pub(crate) fn placed(&self, device: Device) -> Self {
        Self(self.0.clone(), device)
    }

    /// Where it fits, runs and forecasts.
    pub fn device(&self) -> Device {
        self.1
    }

    /// The channels of each input.
    pub fn input_widths(&self) -> &[usize] {
        &self.0.input_widths
    }

    /// The columns of each output.
    pub fn output_widths(&self) -> &[usize] {
        &self.0.output_widths
    }

    /// The rows before every delay buffer is full. A forecast needs one more than this.
    pub fn warmup_length(&self) -> usize {
        self.nodes().iter().map(|node| node.memory).max().unwrap_or(0)
    }

    /// The layers, each after those that it takes.
    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.nodes().iter().map(|node| &node.layer)
    }

    /// The readout of this name.
    pub fn readout(&self, name: &str) -> Option<&Readout> {
        self.readouts().find(|readout| readout.name.as_deref() == Some(name))
    }

    pub(crate) fn readouts(&self) -> impl Iterator<Item = &Readout> {
        self.layers().filter_map(|layer| if let Layer::Readout(readout) = layer { Some(readout) } else { None })
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.0.graph
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.0.graph.nodes
    }

    pub(crate) fn outputs(&self) -> &[usize] {
        &self.0.outputs
    }

    pub(crate) fn reach(&self) -> Option<&Reach> {
        self.0.reach.as_ref()
    }

    /// How many of a series' last rows decide the state. An echo-state reservoir remembers them all.
    pub(crate) fn memory(&self) -> usize {
        if self.layers().any(|layer| matches!(layer, Layer::Echo(_))) { usize::MAX } else { self.warmup_length() }
    }

    pub(crate) fn program(&self, lanes: Lanes) -> Result<&Arc<Program>> {
        let cached = &self.0.programs[lanes as usize];
        if let Some(program) = cached.get() {
            return Ok(program);
        }
        let mut compiler = Compiler::new(self.nodes(), lanes)?;
        let outputs = self.outputs().iter().map(|&node| compiler.rows_of(node, 0)).collect::<Result<Vec<_>>>()?;
        let program = Arc::new(compiler.finish(outputs.concat()));
        Ok(cached.get_or_init(|| program))
    }
}

/// A table of the layers.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "node  layer        columns  takes     details")?;
        for (index, node) in self.nodes().iter().enumerate() {
            let details = match &node.layer {
                Layer::Ng(layer) => {
                    format!("{}, up to lag {}", counted(layer.lags().len(), "tap"), layer.warmup_length())
                }
                Layer::Echo(layer) => format!(
                    "spectral radius {}, leak rate {}",
                    layer.settings.spectral_radius, layer.settings.leak_rate
                ),
                Layer::Readout(layer) => {
                    let fit = match (&layer.fit, layer.report()) {
                        (_, Some(report)) => {
                            format!("fitted to {} with rmse {:.3e}", counted(report.rows, "row"), report.rmse)
                        }
                        (Some(_), None) => "weights given".into(),
                        (None, None) => "not fitted".into(),
                    };
                    format!("{}, alpha {:e}, {fit}", layer.label(), layer.ridge.alpha)
                }
                Layer::Standardize(layer) if layer.statistics.is_none() => "not fitted".into(),
                Layer::Select(columns) => format!("{columns:?}"),
                Layer::Power(exponent) => exponent.to_string(),
                _ => String::new(),
            };
            let from = node.from.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
            writeln!(
                f,
                "{}",
                format!("{index:>4}  {:<11}  {:>7}  {from:<8}  {details}", node.layer.kind(), node.width).trim_end()
            )?;
        }
        write!(
            f,
            "outputs: {:?}; a forecast needs {} of history",
            self.outputs(),
            counted(self.warmup_length() + 1, "row")
        )
    }
}
