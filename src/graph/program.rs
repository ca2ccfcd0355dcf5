//! A compiled graph, and the machine that steps it over `N` lanes.

use std::sync::Arc;

use ndarray::ArrayView1;

use super::EchoReservoir;
use super::readout::Weights;
use crate::error::Result;
use crate::kernels::polynomial::Polynomial;
use crate::kernels::rows::expand;
use crate::kernels::{Aligned, Isa, Quad, zeroed};
use crate::memory;
use crate::monomials::Monomials;

/// Rows that the caller fills from one of the inputs, `lag` steps back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub input: usize,
    pub lag: usize,
    pub to: usize,
}

/// A ring of the latest `rows × width` values. Its length is a power of two, so a mask wraps it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub start: usize,
    pub mask: usize,
    pub rows: usize,
    pub width: usize,
}

impl Ring {
    /// The cell that is `back` values before the row that step `clock` writes.
    #[inline(always)]
    fn cell(&self, clock: usize, back: usize) -> usize {
        self.start + (clock.wrapping_mul(self.width).wrapping_sub(back) & self.mask)
    }

    /// The cells that are remembered before step `clock`, oldest first.
    pub fn cells(&self, clock: usize) -> impl Iterator<Item = usize> {
        (1..=self.rows * self.width).rev().map(move |back| self.cell(clock, back))
    }
}

/// The part of a readout that is one polynomial.
#[derive(Debug)]
pub(crate) struct Terms {
    pub monomials: Arc<Monomials>,
    pub weights: Weights,
    /// Each monomial, with its column of the weights.
    pub columns: Vec<(usize, usize)>,
    pub with_bias: bool,
}

impl Terms {
    pub fn outputs(&self) -> usize {
        self.weights.bias.len()
    }

    /// Each monomial, with its weight in each output. One may come several times.
    pub fn iter(&self) -> impl Iterator<Item = (usize, ArrayView1<'_, f64>)> {
        let columns = self.columns.iter().map(|&(monomial, column)| (monomial, self.weights.weight.column(column)));
        columns.chain(self.with_bias.then(|| (0, self.weights.bias.view())))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Function {
    Copy,
    /// `(x - shift) * scale`.
    Affine {
        shift: f64,
        scale: f64,
    },
    Clamp {
        low: f64,
        high: f64,
    },
    Power(f64),
    Sin,
    Cos,
}

/// Reads earlier rows, and writes the rows from its own start on.
#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Op {
    /// Gives the values that are each of `back` behind, and then records the rows `from`.
    Delay {
        ring: Ring,
        from: Vec<usize>,
        back: Vec<usize>,
    },
    Polynomial {
        polynomial: Polynomial,
        /// What `polynomial` was made from, for the GPU to arrange in its own way.
        #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
        terms: Box<Terms>,
        from: usize,
    },
    Add(Vec<[usize; 2]>),
    Map(Vec<(usize, Function)>),
    Expand {
        monomials: Arc<Monomials>,
        variables: Vec<usize>,
    },
    /// Its rows are the reservoir's state, and then as many of scratch space.
    Echo {
        reservoir: Box<EchoReservoir>,
        from: usize,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub loads: Vec<Load>,
    /// Each with the first row that it writes.
    pub ops: Vec<(usize, Op)>,
    pub rows: usize,
    pub ring_cells: usize,
    /// The rows of every output, one after another.
    pub outputs: Vec<usize>,
}

impl Program {
    /// About the multiply-adds that a step of one lane takes, with moves counted as several.
    pub fn cost(&self) -> usize {
        let of = |(_, op): &(usize, Op)| match op {
            Op::Polynomial { polynomial, .. } => polynomial.cost(),
            Op::Echo { reservoir, .. } => 3 * reservoir.cost(),
            _ => 0,
        };
        8 * (self.rows + self.outputs.len()) + self.ops.iter().map(of).sum::<usize>()
    }

    fn scratch(&self, lanes: usize) -> usize {
        self.ops
            .iter()
            .map(|(_, op)| if let Op::Polynomial { polynomial, .. } = op { polynomial.scratch(lanes) } else { 0 })
            .max()
            .unwrap_or(0)
    }

    /// The values that a machine of so many lanes holds.
    pub fn footprint(&self, lanes: usize) -> f64 {
        (self.rows + self.ring_cells) as f64 * lanes as f64 + 4.0 * self.scratch(lanes) as f64
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Machine<const N: usize> {
    pub rows: Aligned<[f64; N]>,
    rings: Aligned<[f64; N]>,
    scratch: Aligned<Quad>,
    clock: usize,
}

impl<const N: usize> Machine<N> {
    pub fn new(program: &Program) -> Result<Self> {
        memory::afford(program.footprint(N), || {
            format!("running {} columns with {} delayed values", program.rows, program.ring_cells)
        })?;
        Ok(Self {
            rows: zeroed(program.rows),
            rings: zeroed(program.ring_cells),
            scratch: zeroed(program.scratch(N)),
            clock: 0,
        })
    }

    /// Visits what the machine remembers, layer by layer and oldest first, with each value's position.
    pub fn visit_state(&mut self, program: &Program, mut visit: impl FnMut(usize, &mut [f64; N])) {
        let mut position = 0..;
        for (to, op) in &program.ops {
            match op {
                Op::Delay { ring, .. } => {
                    ring.cells(self.clock).zip(&mut position).for_each(|(cell, at)| visit(at, &mut self.rings[cell]));
                }
                Op::Echo { reservoir, .. } => {
                    self.rows[*to..][..reservoir.units()]
                        .iter_mut()
                        .zip(&mut position)
                        .for_each(|(row, at)| visit(at, row));
                }
                _ => {}
            }
        }
    }

    /// Runs every operation once, on inputs that are already loaded.
    #[inline(always)]
    pub fn step<S: Isa>(&mut self, simd: S, program: &Program) {
        self.running().step(simd, &program.ops);
    }

    #[inline(always)]
    pub fn running(&mut self) -> Running<'_, N> {
        Running { rows: &mut self.rows, rings: &mut self.rings, scratch: &mut self.scratch, clock: &mut self.clock }
    }
}

/// A machine's parts as plain slices, which stay in registers over a loop of steps.
pub(crate) struct Running<'a, const N: usize> {
    pub rows: &'a mut [[f64; N]],
    rings: &'a mut [[f64; N]],
    scratch: &'a mut [Quad],
    clock: &'a mut usize,
}

impl<const N: usize> Running<'_, N> {
    #[inline(always)]
    pub fn step<S: Isa>(&mut self, simd: S, ops: &[(usize, Op)]) {
        let clock = *self.clock;
        for (to, op) in ops {
            let (rows, out) = self.rows.split_at_mut(*to);
            match op {
                &Op::Delay { ring, ref from, ref back } => {
                    for (out, &back) in out.iter_mut().zip(back) {
                        *out = self.rings[ring.cell(clock, back)];
                    }
                    for (channel, &row) in from.iter().enumerate() {
                        self.rings[ring.cell(clock, channel.wrapping_neg())] = rows[row];
                    }
                }
                Op::Polynomial { polynomial, from, .. } => polynomial.evaluate(simd, &rows[*from..], out, self.scratch),
                Op::Add(pairs) => {
                    for (out, &[a, b]) in out.iter_mut().zip(pairs) {
                        for lane in 0..N {
                            out[lane] = rows[a][lane] + rows[b][lane];
                        }
                    }
                }
                Op::Map(functions) => {
                    for (out, &(row, function)) in out.iter_mut().zip(functions) {
                        match function {
                            Function::Copy => *out = rows[row],
                            Function::Affine { shift, scale } => {
                                for lane in 0..N {
                                    out[lane] = (rows[row][lane] - shift) * scale;
                                }
                            }
                            Function::Clamp { low, high } => {
                                for lane in 0..N {
                                    let value = if rows[row][lane] < low { low } else { rows[row][lane] };
                                    out[lane] = if value > high { high } else { value };
                                }
                            }
                            _ => apply(function, &rows[row], out),
                        }
                    }
                }
                Op::Expand { monomials, variables } => {
                    out[0] = [1.0; N];
                    expand(simd, monomials, rows, variables, out, N);
                }
                Op::Echo { reservoir, from } => {
                    let (state, sums) = out[..2 * reservoir.units()].split_at_mut(reservoir.units());
                    reservoir.step(&rows[*from..], state, sums);
                }
            }
        }
        *self.clock = clock.wrapping_add(1);
    }
}

/// The functions that call the maths library, kept out of the stepping loop.
#[inline(never)]
fn apply(function: Function, values: &[f64], out: &mut [f64]) {
    let pairs = out.iter_mut().zip(values);
    match function {
        Function::Power(2.0) => pairs.for_each(|(out, x)| *out = x * x),
        Function::Power(3.0) => pairs.for_each(|(out, x)| *out = x * x * x),
        Function::Power(exponent) => pairs.for_each(|(out, x)| *out = x.powf(exponent)),
        Function::Sin => pairs.for_each(|(out, x)| *out = x.sin()),
        Function::Cos => pairs.for_each(|(out, x)| *out = x.cos()),
        Function::Copy | Function::Affine { .. } | Function::Clamp { .. } => {
            unreachable!("these are inlined in the step")
        }
    }
}
