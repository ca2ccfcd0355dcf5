//! A graph and its training data as a row source, so that any node can be regressed on any other.

use faer::MatRef;
use ndarray::{Array3, Axis, s};

use crate::device::Device;
use crate::error::Result;
use crate::gpu;
use crate::graph::{Column, Compiler, Graph, Lanes, Layer, Model, Program, Sampler, Spread, Track, Weights};
use crate::monomials::{self, Monomials};
use crate::ridge::{Blocks, Design, Factor, Gradient, Layout, Merge, Moments, Rows, Samples, Solution};
use crate::series::{Batch, Run, Runs, Series};
use crate::work;

/// Values of echo-state output held at a time. More gives the threads more to share between refills.
const ECHO_BUFFER: usize = 1 << 21;

/// Every input's series, and the rows of them to learn from.
#[derive(Clone, Copy)]
pub(crate) struct Corpus<'a> {
    pub tracks: &'a [Vec<Track<'a>>],
    pub runs: &'a Runs,
}

/// The echo-state reservoirs that some nodes depend on. They must be stepped in order, so their outputs
/// are made a chunk at a time, and the rest of the graph takes those as further inputs.
struct Echoes {
    model: Model,
    /// Each one's place among the inputs of the graph that is left.
    places: Vec<usize>,
    memory: usize,
}

/// Replaces the reservoirs that `wanted` depend on by inputs.
fn cut_echoes(graph: &Graph, wanted: &[usize]) -> Result<(Graph, Option<Echoes>)> {
    let (mut rest, needed) = (graph.clone(), graph.needed_by(wanted));
    let (mut outputs, mut places, mut inputs) = (Vec::new(), Vec::new(), 0);
    for (index, node) in rest.nodes.iter_mut().enumerate() {
        if needed[index] && matches!(node.layer, Layer::Echo(_)) {
            (node.layer, node.from) = (Layer::Input(node.width), Vec::new());
            outputs.push(index);
            places.push(inputs);
        }
        inputs += usize::from(matches!(node.layer, Layer::Input(_)));
    }
    let Some(&last) = outputs.last() else { return Ok((rest, None)) };
    let mut front = graph.clone();
    front.nodes.truncate(last + 1);
    let memory = wanted.iter().map(|&node| graph.nodes[node].memory).max().unwrap_or(0);
    Ok((rest, Some(Echoes { model: front.finish(outputs)?, places, memory })))
}

/// Runs `pass` over the whole corpus.
fn fold<T: Merge>(
    program: &Program,
    echoes: &Option<Echoes>,
    corpus: Corpus,
    pass: impl Fn(&Sampler, &Runs) -> Result<T> + Sync,
) -> Result<T> {
    let Some(echoes) = echoes else { return pass(&Sampler { program, tracks: corpus.tracks }, corpus.runs) };
    let (runs, stage) =
        (corpus.runs.iter().as_slice(), work::Stage::begin("running the reservoir", corpus.runs.rows()));
    let job = |which: std::ops::Range<usize>| {
        echoes.along(corpus.tracks, &runs[which.start], |tracks, runs| {
            stage.advance(runs.rows())?;
            pass(&Sampler { program, tracks }, runs)
        })
    };
    work::in_pool(|| work::reduce(0..runs.len(), 1, &job, &T::merge))
}

impl Echoes {
    /// Runs `pass` on each chunk of one whole series, whose lead is its warm-up.
    fn along<T: Merge>(
        &self,
        tracks: &[Vec<Track>],
        run: &Run,
        pass: impl Fn(&[Vec<Track>], &Runs) -> Result<T> + Sync,
    ) -> Result<T> {
        let (model, ours): (_, Vec<Track>) = (&self.model, tracks.iter().map(|input| input[run.series]).collect());
        let mut state = model.state(1)?;
        let mut advance = |cut: &dyn for<'t> Fn(&Track<'t>) -> Series<'t>| {
            model.run(
                &ours[..model.input_widths().len()].iter().map(|track| Batch(vec![cut(track)])).collect::<Vec<_>>(),
                &mut state,
            )
        };
        let chunk = (ECHO_BUFFER / model.output_widths().iter().sum::<usize>()).max(2048).max(self.memory);
        let warmup = ours[0].lead.rows() - self.memory;
        for start in (0..warmup).step_by(chunk) {
            advance(&|track| track.lead.slice(start..warmup.min(start + chunk)))?;
        }
        let mut leads = advance(&|track| track.lead.tail(self.memory))?;
        let rows_from = |start: usize| start.min(run.rows.end)..run.rows.end.min(start + chunk);
        let mut bodies = advance(&|track| track.body.slice(rows_from(0)))?;
        let mut total: Option<T> = None;
        for start in run.rows.clone().step_by(chunk) {
            let mut tracks: Vec<Vec<Track>> = ours.iter().map(|track| vec![*track]).collect();
            for ((&place, lead), body) in self.places.iter().zip(&leads).zip(&bodies) {
                let [lead, body] = [lead, body].map(|array| Series::F64(array.index_axis(Axis(0), 0)));
                tracks.insert(place, vec![Track { lead, body, origin: start }]);
            }
            let runs = [Run { series: 0, rows: rows_from(start) }].into_iter().collect();
            // The reservoir can only use one thread, so it steps ahead while the others sum.
            let (next, part) =
                work::join(|| advance(&|track| track.body.slice(rows_from(start + chunk))), || pass(&tracks, &runs))?;
            total = Some(if let Some(total) = total { total.merge(part)? } else { part });
            let last_rows =
                |body: &Array3<f64>| body.slice(s![.., body.dim().1.saturating_sub(self.memory).., ..]).to_owned();
            (leads, bodies) = (bodies.iter().map(last_rows).collect(), next);
        }
        total.ok_or(crate::Error::Invalid("a series has no rows to train on".into()))
    }
}

/// The mean and deviation of a node's columns.
pub(crate) fn spread(graph: &Graph, corpus: Corpus, node: usize) -> Result<Spread> {
    let (rest, echoes) = cut_echoes(graph, &[node])?;
    let mut compiler = Compiler::new(&rest.nodes, Lanes::Times)?;
    let rows = compiler.rows_of(node, 0)?;
    let program = compiler.finish(rows);
    fold(&program, &echoes, corpus, |sampler, runs| {
        Blocks::share(runs.rows(), program.cost(), 1024, |stretch| {
            let mut total = Spread { count: 0.0, columns: Vec::new() };
            sampler.scan(runs, stretch, &mut |rows, count| {
                total = Spread::of(count, program.outputs.iter().map(|&row| &rows[row][..])).merge(total.clone())?;
                work::check()
            })?;
            Ok(total)
        })
    })
}

pub(crate) struct Regression<'a> {
    design: Design,
    layout: Layout,
    program: Program,
    echoes: Option<Echoes>,
    corpus: Corpus<'a>,
    /// Each feature's place among the design's columns. A constant has none beside a bias.
    places: Vec<Option<usize>>,
    device: Device,
}

impl<'a> Regression<'a> {
    /// Regresses the node `target` on the node `features`, with the node `weight` weighting the rows.
    pub fn new(
        graph: &Graph,
        corpus: Corpus<'a>,
        features: usize,
        target: usize,
        weight: Option<usize>,
        bias: bool,
    ) -> Result<Self> {
        let (rest, echoes) = cut_echoes(graph, &[features, target])?;
        let mut compiler = Compiler::new(&rest.nodes, Lanes::Times)?;
        let features = compiler.value(features, 0)?;

        // The basis with the most features is summed by moments, unless so little of it is used that plain products are fewer.
        let used = |wanted| {
            features
                .iter()
                .filter(|column| matches!(column, Column::Monomial { basis, .. } if *basis == wanted))
                .count()
        };
        let pays = |&basis: &usize| {
            let monomials = &compiler.bases[basis].monomials;
            monomials::count_up_to(monomials.variables, 2 * monomials.degree) <= (used(basis) as f64 + 8.0).powi(2)
        };
        let main = (0..compiler.bases.len()).filter(pays).max_by_key(|&basis| used(basis));
        let (monomials, variables, taps) = match main.map(|basis| &compiler.bases[basis]) {
            Some(basis) => (basis.monomials.clone(), basis.variables.clone(), basis.taps),
            None => (Monomials::new(0, 0).into(), Vec::new(), None),
        };
        let is_extra = |column: &Column| !matches!(*column, Column::Monomial { basis, index } if Some(basis) == main || index == 0);
        let mut dense: Vec<usize> =
            features.iter().filter(|column| is_extra(column)).map(|&column| compiler.row(column)).collect();
        let extras = dense.len();
        dense.extend(compiler.rows_of(target, 0)?);
        let (mut columns, mut next_extra) = (Vec::from_iter(bias.then_some(dense.len())), 0..);
        let mut place = |column: &Column| {
            columns.push(match *column {
                Column::Monomial { index: 0, .. } if bias => return None,
                Column::Monomial { index, .. } if !is_extra(column) => dense.len() + index,
                _ => next_extra.next()?,
            });
            Some(columns.len() - 1)
        };
        let places = features.iter().map(&mut place).collect();
        let weight = weight.map(|node| compiler.rows_of(node, 0)).transpose()?.map(|rows| rows[0]);
        let design = Design { monomials, extras, outputs: dense.len() - extras, columns, bias, taps };
        Ok(Self {
            design,
            layout: Layout { variables, dense, weight },
            program: compiler.finish(Vec::new()),
            echoes,
            corpus,
            places,
            device: Device::Cpu,
        })
    }

    /// Sums the moments on `device`, if that has double precision. The other passes stay on the CPU.
    pub fn on(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// A solution as a readout holds it.
    pub fn weights(&self, Solution { weights, report, .. }: &Solution) -> Weights {
        let outputs = self.design.outputs;
        let weight =
            |(output, feature): (usize, usize)| self.places[feature].map_or(0.0, |column| weights[(column, output)]);
        let bias = (0..outputs).map(|output| if self.design.bias { weights[(0, output)] } else { 0.0 }).collect();
        Weights {
            weight: ndarray::ArcArray2::from_shape_fn((outputs, self.places.len()), weight),
            bias,
            report: Some(*report),
        }
    }

    fn pass<T: Merge>(&self, pass: impl Fn(&Blocks) -> Result<T> + Sync) -> Result<T> {
        fold(&self.program, &self.echoes, self.corpus, |samples, runs| {
            pass(&Blocks { design: &self.design, layout: &self.layout, samples, runs })
        })
    }
}

impl Rows for Regression<'_> {
    fn design(&self) -> &Design {
        &self.design
    }

    fn count(&self) -> usize {
        self.corpus.runs.rows()
    }

    fn moments(&self) -> Result<Moments> {
        if self.device != Device::Gpu {
            return self.pass(Moments::of);
        }
        self.device.admit(self.echoes.iter().flat_map(|echoes| echoes.model.layers()))?;
        let sampler = Sampler { program: &self.program, tracks: self.corpus.tracks };
        let blocks = Blocks { design: &self.design, layout: &self.layout, samples: &sampler, runs: self.corpus.runs };
        Moments::by(&blocks, &|runs, heads, stage| gpu::sum_moments(&sampler, &blocks, runs, heads, stage))
    }

    fn gradient(&self, weights: MatRef<f64>) -> Result<Gradient> {
        self.pass(|blocks| Gradient::of(blocks, weights))
    }

    fn factor(&self) -> Result<Factor> {
        self.pass(Factor::of)
    }
}
