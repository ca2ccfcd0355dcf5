//! Turns nodes into a program.
//!
//! A node's value is a list of columns. A monomial stays a reference to its basis until something
//! needs it in a row, so a readout fuses with an NG layer through any selecting and concatenating.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::layer::{Layer, Node};
use super::program::{Function, Load, Op, Program, Ring, Terms};
use super::readout::Weights;
use crate::error::{Result, require};
use crate::features::NgReservoir;
use crate::kernels::polynomial::Polynomial;
use crate::memory;
use crate::monomials::Monomials;
use crate::ridge::EvenTaps;

/// What a program's lanes are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lanes {
    /// Series, stepped through time. Delays are rings, and the inputs fill the first rows.
    Series,
    /// Times. A delay is its input computed again from earlier rows, so there is no state.
    Times,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Column {
    Row(usize),
    Monomial { basis: usize, index: usize },
}

pub(crate) struct Basis {
    pub monomials: Arc<Monomials>,
    pub variables: Vec<usize>,
    pub taps: Option<EvenTaps>,
    /// Where the monomials stand, once they have rows.
    expanded: Option<usize>,
}

pub(crate) struct Compiler<'a> {
    nodes: &'a [Node],
    lanes: Lanes,
    program: Program,
    values: BTreeMap<(usize, usize), Rc<[Column]>>,
    pub bases: Vec<Basis>,
}

impl<'a> Compiler<'a> {
    pub fn new(nodes: &'a [Node], lanes: Lanes) -> Result<Self> {
        let columns: f64 = nodes.iter().map(|node| node.width as f64).sum();
        memory::afford(8.0 * columns, || format!("a graph of {columns} features"))?;
        let mut compiler =
            Self { nodes, lanes, program: Program::default(), values: BTreeMap::new(), bases: Vec::new() };
        if lanes == Lanes::Series {
            // The inputs come first, and the layers with state keep the nodes' order.
            let inputs = (0..nodes.len()).filter(|&node| matches!(nodes[node].layer, Layer::Input(_)));
            inputs.chain(0..nodes.len()).try_for_each(|node| compiler.value(node, 0).map(drop))?;
        }
        Ok(compiler)
    }

    pub fn finish(self, outputs: Vec<usize>) -> Program {
        Program { outputs, ..self.program }
    }

    /// Appends an operation, and returns the rows that it writes.
    fn emit(&mut self, op: Op, rows: usize) -> Vec<usize> {
        self.program.ops.push((self.program.rows, op));
        self.reserve(rows)
    }

    fn reserve(&mut self, rows: usize) -> Vec<usize> {
        self.program.rows += rows;
        (self.program.rows - rows..self.program.rows).collect()
    }

    pub fn row(&mut self, column: Column) -> usize {
        match column {
            Column::Row(row) => row,
            Column::Monomial { basis, index } => {
                let Basis { monomials, variables, expanded, .. } = &self.bases[basis];
                let first = match *expanded {
                    Some(first) => first,
                    None => self.emit(
                        Op::Expand { monomials: monomials.clone(), variables: variables.clone() },
                        monomials.len(),
                    )[0],
                };
                *self.bases[basis].expanded.insert(first) + index
            }
        }
    }

    /// The rows that hold a node's value `lag` steps back.
    pub fn rows_of(&mut self, node: usize, lag: usize) -> Result<Vec<usize>> {
        Ok(self.value(node, lag)?.iter().map(|&column| self.row(column)).collect())
    }

    /// The first of adjacent rows that hold these rows' values.
    fn adjacent(&mut self, rows: &[usize]) -> usize {
        if rows.windows(2).all(|pair| pair[0] + 1 == pair[1]) { rows[0] } else { self.map(rows, |_| Function::Copy)[0] }
    }

    fn map(&mut self, rows: &[usize], function: impl Fn(usize) -> Function) -> Vec<usize> {
        self.emit(Op::Map(rows.iter().enumerate().map(|(i, &row)| (row, function(i))).collect()), rows.len())
    }

    fn sum(&mut self, parts: Vec<Vec<usize>>) -> Vec<usize> {
        let add =
            |a: Vec<usize>, b: Vec<usize>| self.emit(Op::Add(a.iter().zip(b).map(|(&a, b)| [a, b]).collect()), a.len());
        parts.into_iter().reduce(add).unwrap_or_default()
    }

    pub fn value(&mut self, node: usize, lag: usize) -> Result<Rc<[Column]>> {
        if let Some(known) = self.values.get(&(node, lag)) {
            return Ok(known.clone());
        }
        let Node { layer, from, .. } = &self.nodes[node];
        let columns: Rc<[Column]> = match layer {
            Layer::Ng(layer) => self.features(layer, from[0], lag)?,
            Layer::Concatenate => {
                from.iter().map(|&from| self.value(from, lag)).collect::<Result<Vec<_>>>()?.concat().into()
            }
            Layer::Select(picked) => {
                self.value(from[0], lag).map(|columns| picked.iter().map(|&column| columns[column]).collect())?
            }
            Layer::Readout(readout) => {
                let columns = self.value(from[0], lag)?;
                self.readout(&columns, readout.weights()?)?.into_iter().map(Column::Row).collect()
            }
            _ => self.plain(node, lag)?.into_iter().map(Column::Row).collect(),
        };
        self.values.insert((node, lag), columns.clone());
        Ok(columns)
    }

    /// The layers that take rows and give rows.
    fn plain(&mut self, node: usize, lag: usize) -> Result<Vec<usize>> {
        let Node { layer, from, width, .. } = &self.nodes[node];
        let inputs = from.iter().map(|&from| self.rows_of(from, lag)).collect::<Result<Vec<_>>>()?;
        Ok(match layer {
            Layer::Input(_) => {
                let input = self.nodes[..node].iter().filter(|node| matches!(node.layer, Layer::Input(_))).count();
                self.program.loads.push(Load { input, lag, to: self.program.rows });
                self.reserve(*width)
            }
            Layer::Echo(reservoir) => {
                let from = self.adjacent(&inputs.concat());
                self.emit(Op::Echo { reservoir: Box::new(reservoir.clone()), from }, 2 * width)[..*width].to_vec()
            }
            Layer::Standardize(layer) => {
                let known = layer.known()?;
                self.map(&inputs[0], |i| Function::Affine { shift: known.mean[i], scale: 1.0 / known.std[i] })
            }
            Layer::Clamp(bounds) => self.map(&inputs[0], |i| Function::Clamp { low: bounds[i][0], high: bounds[i][1] }),
            Layer::Add => self.sum(inputs),
            Layer::Subtract => {
                let negated = self.map(&inputs[1], |_| Function::Affine { shift: 0.0, scale: -1.0 });
                self.sum(vec![inputs[0].clone(), negated])
            }
            Layer::Power(exponent) => self.map(&inputs[0], |_| Function::Power(*exponent)),
            Layer::Sin => self.map(&inputs[0], |_| Function::Sin),
            Layer::Cos => self.map(&inputs[0], |_| Function::Cos),
            Layer::Ng(_) | Layer::Concatenate | Layer::Select(_) | Layer::Readout(_) => {
                unreachable!("these take columns")
            }
        })
    }

    fn features(&mut self, layer: &NgReservoir, from: usize, lag: usize) -> Result<Rc<[Column]>> {
        let (lags, channels) = (layer.lags(), layer.input_dim());
        let variables = match self.lanes {
            Lanes::Times => lags.iter().map(|tap| self.rows_of(from, lag + tap)).collect::<Result<Vec<_>>>()?.concat(),
            Lanes::Series => self.delay(layer, from)?,
        };
        let spacing = lags.get(1).and_then(|second| second.checked_sub(lags[0]));
        let taps = spacing
            .filter(|spacing| lags.windows(2).all(|pair| pair[0] + spacing == pair[1]))
            .map(|spacing| EvenTaps { channels, spacing });
        self.bases.push(Basis { monomials: layer.monomials()?.clone(), variables, taps, expanded: None });
        Ok(layer.columns().map(|index| Column::Monomial { basis: self.bases.len() - 1, index }).collect())
    }

    /// The rows of each tap. That of lag 0 is the input itself, which saves a copy on the critical path.
    fn delay(&mut self, layer: &NgReservoir, from: usize) -> Result<Vec<usize>> {
        let (from, rows, width) = (self.rows_of(from, 0)?, layer.warmup_length(), layer.input_dim());
        if rows == 0 {
            return Ok(from);
        }
        let cells = (rows * width).next_power_of_two();
        let ring = Ring { start: self.program.ring_cells, mask: cells - 1, rows, width };
        self.program.ring_cells += cells;
        let back: Vec<usize> = layer
            .lags()
            .iter()
            .filter(|&&lag| lag > 0)
            .flat_map(|lag| (0..width).map(move |c| lag * width - c))
            .collect();
        let count = back.len();
        let mut variables = self.emit(Op::Delay { ring, from: from.clone(), back }, count);
        if let Some(tap) = layer.lags().iter().position(|&lag| lag == 0) {
            variables.splice(tap * width..tap * width, from);
        }
        Ok(variables)
    }

    /// A polynomial for each basis among the columns, and a linear one for the rest, added up.
    fn readout(&mut self, columns: &[Column], weights @ Weights { bias, .. }: &Weights) -> Result<Vec<usize>> {
        let (mut terms, mut plain) = (BTreeMap::<Option<usize>, Vec<(usize, usize)>>::new(), Vec::new());
        for (position, column) in columns.iter().enumerate() {
            let (basis, index) = match *column {
                Column::Monomial { basis, index } => (Some(basis), index),
                Column::Row(row) => {
                    plain.push(row);
                    (None, plain.len())
                }
            };
            terms.entry(basis).or_default().push((index, position));
        }
        let mut parts = Vec::new();
        for (basis, terms) in terms {
            let (monomials, variables) = match basis.map(|basis| &self.bases[basis]) {
                Some(basis) => (basis.monomials.clone(), basis.variables.clone()),
                None => (Arc::new(Monomials::new(plain.len(), 1)), plain.clone()),
            };
            memory::afford(monomials.len() as f64 * (2.0 * bias.len() as f64 + 12.0), || {
                format!("a readout of {} features", monomials.len())
            })?;
            require!(
                monomials.len() * bias.len().div_ceil(4) <= u32::MAX as usize,
                "a readout may have at most 16 billion weights"
            );
            let terms = Terms { monomials, weights: weights.clone(), columns: terms, with_bias: parts.is_empty() };
            let each = terms.iter().map(|(index, weights)| (index, weights.into_iter().copied()));
            let (polynomial, from) =
                (Polynomial::new(&terms.monomials, terms.outputs(), each), self.adjacent(&variables));
            parts.push(self.emit(Op::Polynomial { polynomial, terms: Box::new(terms), from }, bias.len()));
        }
        Ok(self.sum(parts))
    }
}
