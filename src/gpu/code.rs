//! Lowers a program to scalar instructions, which do what the CPU does in the same order.

use std::collections::HashMap;

use super::queue::Queue;
use crate::device::Device;
use crate::error::Result;
use crate::graph::{Function, Layer, Load, Op, Program, Ring, Terms};
use crate::memory;
use crate::monomials::Monomials;

/// An operand from this on is a constant. One below it is a row.
pub(super) const CONSTANT: usize = 1 << 31;

/// Lags of one input that lie this close share an upload, at the price of as many more rows for each run.
const MAX_REACH: usize = 256;

/// What an instruction does is written in [`shader`](super::shader).
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Copy,
    Add,
    Multiply,
    MultiplyAdd,
    Affine,
    Clamp,
    Load,
    Feed,
    Recall,
    Record,
    Emit,
}

/// The rows of an input from `lag + reach` steps back to `lag` steps back.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub input: usize,
    pub lag: usize,
    pub reach: usize,
    pub width: usize,
    /// The widths of the windows before it.
    pub before: usize,
}

#[derive(Default)]
pub(super) struct Code {
    pub instructions: Vec<(Kind, [u32; 5])>,
    pub constants: Vec<f64>,
    pub windows: Vec<Window>,
    /// The program's rows, and then scratch rows.
    pub rows: usize,
    /// The program's ring cells, and then one for each value that is fed back.
    pub cells: usize,
    pub columns: usize,
    /// The columns that each row goes to.
    wanted: HashMap<usize, Vec<usize>>,
    scratch: usize,
    largest: f64,
}

impl Code {
    /// The code gives the rows `outputs`, and can feed the first `fed` of them back to the first input.
    pub fn new(
        queue: &Queue,
        program: &Program,
        input_widths: &[usize],
        outputs: &[usize],
        fed: usize,
    ) -> Result<Self> {
        memory::afford(8.0 * program.cost() as f64, || format!("a shader for {} columns", program.rows))?;
        let mut code = Self {
            rows: program.rows + 1,
            cells: program.ring_cells + fed,
            columns: outputs.len(),
            scratch: program.rows,
            largest: queue.largest(),
            ..Self::default()
        };
        outputs.iter().enumerate().for_each(|(column, &row)| code.wanted.entry(row).or_default().push(column));
        let mut loads = program.loads.clone();
        loads.sort_by_key(|load| (load.input, load.lag));
        for load in loads {
            code.load(load, input_widths[load.input], (load.input == 0 && fed > 0).then_some(program.ring_cells));
        }
        program.ops.iter().try_for_each(|(to, op)| code.lower(*to, op))?;
        for (cell, &row) in (program.ring_cells..).zip(&outputs[..fed]) {
            code.push(Kind::Record, &[row, cell]);
        }
        Ok(code)
    }

    /// The values in a row of all the windows.
    pub fn given(&self) -> usize {
        self.windows.last().map_or(0, |window| window.before + window.width)
    }

    /// A word that does not fit belongs to a buffer that will be refused.
    fn push(&mut self, kind: Kind, words: &[usize]) {
        self.instructions.push((kind, std::array::from_fn(|i| words.get(i).map_or(0, |&word| word as u32))));
    }

    /// Sets the row `words[0]`. If it is wanted it is stored at once, which frees its register.
    fn set(&mut self, kind: Kind, words: &[usize]) {
        self.push(kind, words);
        for column in self.wanted.remove(&words[0]).unwrap_or_default() {
            self.push(Kind::Emit, &[words[0], column]);
        }
    }

    fn constant(&mut self, value: f64) -> usize {
        self.constants.push(value);
        CONSTANT + self.constants.len() - 1
    }

    fn load(&mut self, Load { input, lag, to }: Load, width: usize, fed_from: Option<usize>) {
        let near = self.windows.pop_if(|window| window.input == input && lag - window.lag <= MAX_REACH);
        let window = near.unwrap_or(Window { input, lag, reach: 0, width, before: self.given() });
        let reach = lag - window.lag;
        self.windows.push(Window { reach, ..window });
        for channel in 0..width {
            let row = if fed_from.is_some() { self.scratch } else { to + channel };
            self.set(Kind::Load, &[row, window.before, reach, width, channel]);
            if let Some(cell) = fed_from {
                self.set(Kind::Feed, &[to + channel, row, cell + channel]);
            }
        }
    }

    fn lower(&mut self, to: usize, op: &Op) -> Result<()> {
        match op {
            Op::Delay { ring: Ring { start, mask, width, .. }, from, back } => {
                for (to, &back) in (to..).zip(back) {
                    self.set(Kind::Recall, &[to, *start, *mask, *width, back]);
                }
                for (channel, &row) in from.iter().enumerate() {
                    self.push(Kind::Record, &[row, *start, *mask, *width, channel.wrapping_neg()]);
                }
            }
            Op::Polynomial { terms, from, .. } => self.polynomial(to, terms, *from),
            Op::Add(pairs) => (to..).zip(pairs).for_each(|(to, &[a, b])| self.set(Kind::Add, &[to, a, b])),
            Op::Map(functions) => {
                (to..).zip(functions).try_for_each(|(to, &(row, function))| self.map(to, row, function))?
            }
            Op::Expand { monomials, variables } => {
                let one = self.constant(1.0);
                self.set(Kind::Copy, &[to, one]);
                for (row, term) in (to..).zip(&monomials.terms).skip(1) {
                    self.set(Kind::Multiply, &[row, to + term.parent as usize, variables[term.last as usize]]);
                }
            }
            Op::Echo { reservoir, .. } => return Err(Device::refusal(Layer::Echo(*reservoir.clone()).kind())),
        }
        Ok(())
    }

    fn map(&mut self, to: usize, row: usize, function: Function) -> Result<()> {
        // A bound that stands for none at all must not trouble single precision.
        let bound = |bound: f64| bound.clamp(-self.largest, self.largest);
        let (kind, constants) = match function {
            Function::Copy => (Kind::Copy, vec![]),
            Function::Affine { shift, scale } => (Kind::Affine, vec![shift, scale]),
            Function::Clamp { low, high } => (Kind::Clamp, vec![bound(low), bound(high)]),
            Function::Power(exponent) => return Err(Device::refusal(Layer::Power(exponent).kind())),
            Function::Sin => return Err(Device::refusal(Layer::Sin.kind())),
            Function::Cos => return Err(Device::refusal(Layer::Cos.kind())),
        };
        let words: Vec<usize> = [to, row].into_iter().chain(constants.iter().map(|&c| self.constant(c))).collect();
        self.set(kind, &words);
        Ok(())
    }

    fn polynomial(&mut self, to: usize, terms: &Terms, from: usize) {
        self.rows = self.rows.max(self.scratch + terms.monomials.degree);
        for output in 0..terms.outputs() {
            let mut coefficients = vec![0.0; terms.monomials.len()];
            terms.iter().for_each(|(monomial, weights)| coefficients[monomial] += weights[output]);
            let value = self.nested(&terms.monomials, &coefficients, from, 0, self.scratch);
            self.set(Kind::Copy, &[to + output, value]);
        }
    }

    /// The Horner sum under `monomial`, as an operand. Going depth first needs only a row for each degree.
    fn nested(&mut self, monomials: &Monomials, coefficients: &[f64], x: usize, monomial: usize, row: usize) -> usize {
        let mut sum = self.constant(coefficients[monomial]);
        if monomial < monomials.parents() {
            for variable in (monomials.last(monomial)..monomials.variables).rev() {
                let child = self.nested(monomials, coefficients, x, monomials.child(monomial, variable), row + 1);
                self.push(Kind::MultiplyAdd, &[row, x + variable, child, sum]);
                sum = row;
            }
        }
        sum
    }
}
