//! The monomials of some variables up to a degree: their count, order and index tables.
//!
//! The order is graded: the constant, then each degree in the lexicographic order of its sorted
//! variable tuples. Every monomial is therefore an earlier one, its *parent*, times its last variable,
//! and a parent's children are adjacent.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

/// `n` choose `k`, as a float so that absurd counts compare instead of overflowing.
fn binomial(n: usize, k: usize) -> f64 {
    if k > n {
        return 0.0;
    }
    (0..k.min(n - k)).fold(1.0, |count, i| (count * (n - i) as f64 / (i + 1) as f64).round())
}

/// How many monomials of `variables` have at most `degree`, the constant included.
pub(crate) fn count_up_to(variables: usize, degree: usize) -> f64 {
    binomial(variables + degree, degree)
}

/// Where the monomials of exactly `degree` stand in the graded order.
pub(crate) fn positions(variables: usize, degree: usize) -> Range<usize> {
    let before = degree.checked_sub(1).map_or(0.0, |lower| count_up_to(variables, lower));
    before as usize..count_up_to(variables, degree) as usize
}

/// A monomial, as its parent times one variable. The constant has zeros for both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Term {
    pub parent: u32,
    pub last: u32,
}

#[derive(Debug)]
pub(crate) struct Monomials {
    pub variables: usize,
    pub degree: usize,
    pub terms: Vec<Term>,
    /// The first child of each monomial below the top degree.
    children: Vec<u32>,
}

impl Monomials {
    /// The caller has checked that the count fits in memory and in a `u32`.
    pub fn new(variables: usize, degree: usize) -> Self {
        let mut terms = Vec::with_capacity(count_up_to(variables, degree) as usize);
        terms.push(Term { parent: 0, last: 0 });
        let children = (0..positions(variables, degree).start)
            .map(|parent| {
                let first = terms.len() as u32;
                terms.extend((terms[parent].last..variables as u32).map(|last| Term { parent: parent as u32, last }));
                first
            })
            .collect();
        Self { variables, degree, terms, children }
    }

    pub fn len(&self) -> usize {
        self.terms.len()
    }

    /// How many monomials lie below the top degree.
    pub fn parents(&self) -> usize {
        self.children.len()
    }

    pub fn last(&self, monomial: usize) -> usize {
        self.terms[monomial].last as usize
    }

    /// `monomial` times a variable that is not before its last.
    pub fn child(&self, monomial: usize, variable: usize) -> usize {
        self.children[monomial] as usize + variable - self.last(monomial)
    }

    /// A monomial's variables, last first.
    pub fn factors(&self, monomial: usize) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(monomial), |&m| Some(self.terms[m].parent as usize))
            .take_while(|&m| m > 0)
            .map(|m| self.last(m))
    }

    /// Such as `x^2*y`, from the variables' names.
    pub fn name(&self, monomial: usize, variables: &[String]) -> String {
        let factors: Vec<usize> = self.factors(monomial).collect();
        let powers = factors.chunk_by(|a, b| a == b).rev().map(|run| match run.len() {
            1 => variables[run[0]].clone(),
            power => format!("{}^{power}", variables[run[0]]),
        });
        if monomial == 0 { "1".into() } else { powers.collect::<Vec<_>>().join("*") }
    }
}

/// Finds the product of two monomials in the graded order up to twice the degree.
///
/// Let `s[u]` count a monomial's factors whose index is at least `u`. With `D` variables its position
/// is the sum over `u` of `C(s[u] + D - 1 - u, D - u)`, and the counts of a product simply add.
pub(crate) struct Products<'a> {
    monomials: &'a Monomials,
    /// That binomial, for each `u` and each count.
    steps: Vec<usize>,
    /// The counts of each parent.
    counts: Vec<u8>,
    /// For a small basis, every product outright, in place of those two.
    table: Option<Arc<[usize]>>,
}

/// Up to this size, finding the products is much of a short fit, so each thread keeps its last table.
const TABULATED: usize = 64;

thread_local! {
    static TABLE: RefCell<([usize; 2], Arc<[usize]>)> = RefCell::default();
}

impl<'a> Products<'a> {
    pub fn new(monomials: &'a Monomials) -> Self {
        let (key, len) = ([monomials.variables, monomials.degree], monomials.len());
        if len > TABULATED || monomials.variables == 0 {
            return Self::counted(monomials);
        }
        let table = TABLE.with_borrow_mut(|(known, table)| {
            if *known != key {
                let (products, mut counts, mut all) =
                    (Self::counted(monomials), vec![0; monomials.variables], vec![0; len * len]);
                all.chunks_mut(len)
                    .enumerate()
                    .for_each(|(monomial, row)| products.times_all(monomial, &mut counts, row));
                (*known, *table) = (key, all.into());
            }
            table.clone()
        });
        Self { monomials, steps: Vec::new(), counts: Vec::new(), table: Some(table) }
    }

    fn counted(monomials: &'a Monomials) -> Self {
        let (variables, stride) = (monomials.variables, 2 * monomials.degree + 2);
        let mut steps = vec![0; variables * stride];
        for u in (0..variables).rev() {
            for s in 1..stride {
                let inner = if u + 1 == variables { 1 } else { steps[(u + 1) * stride + s] };
                steps[u * stride + s] = steps[u * stride + s - 1] + inner;
            }
        }
        let mut counts = vec![0; monomials.parents() * variables];
        for (parent, counts) in counts.chunks_mut(variables.max(1)).enumerate() {
            add_counts(monomials, parent, counts);
        }
        Self { monomials, steps, counts, table: None }
    }

    fn steps(&self) -> std::slice::ChunksExact<'_, usize> {
        self.steps.chunks_exact(2 * self.monomials.degree + 2)
    }

    /// The position of `monomial` times `variable` to the top degree. `counts` is scratch space.
    pub fn times_power(&self, monomial: usize, variable: usize, counts: &mut [u8]) -> usize {
        if let Some(table) = &self.table {
            let power = (0..self.monomials.degree).fold(0, |power, _| self.monomials.child(power, variable));
            return table[monomial * self.monomials.len() + power];
        }
        counts.fill(0);
        counts[..=variable].fill(self.monomials.degree as u8);
        add_counts(self.monomials, monomial, counts);
        self.steps().zip(counts).map(|(steps, &mut count)| steps[count as usize]).sum()
    }

    /// Writes the position of `monomial` times each monomial. `counts` is scratch space.
    pub fn times_all(&self, monomial: usize, counts: &mut [u8], positions: &mut [usize]) {
        if let Some(table) = &self.table {
            return positions.copy_from_slice(&table[monomial * positions.len()..][..positions.len()]);
        }
        counts.fill(0);
        add_counts(self.monomials, monomial, counts);
        positions[0] = monomial;
        for (parent, theirs) in self.counts.chunks(counts.len().max(1)).enumerate() {
            let last = self.monomials.last(parent);
            // The product with the parent is known. A last factor `v` raises the counts up to `v` by one.
            let (mut position, first) = (positions[parent], self.monomials.child(parent, last));
            for (v, (steps, (&ours, &theirs))) in self.steps().zip(counts.iter().zip(theirs)).enumerate() {
                let count = (ours + theirs) as usize;
                position += steps[count + 1] - steps[count];
                if v >= last {
                    positions[first + v - last] = position;
                }
            }
        }
    }
}

fn add_counts(monomials: &Monomials, monomial: usize, counts: &mut [u8]) {
    for variable in monomials.factors(monomial) {
        counts[..=variable].iter_mut().for_each(|count| *count += 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_agree_with_merging_the_factors() {
        for (variables, degree) in [(1, 4), (2, 1), (3, 3), (5, 2), (4, 4)] {
            let (basis, doubled) = (Monomials::new(variables, degree), Monomials::new(variables, 2 * degree));
            let products = Products::new(&basis);
            let (mut counts, mut found) = (vec![0; variables], vec![0; basis.len()]);
            for a in 0..basis.len() {
                products.times_all(a, &mut counts, &mut found);
                for b in 0..basis.len() {
                    let mut merged: Vec<usize> = basis.factors(a).chain(basis.factors(b)).collect();
                    merged.sort_by(|x, y| y.cmp(x));
                    assert_eq!(doubled.factors(found[b]).collect::<Vec<_>>(), merged);
                }
            }
        }
    }
}
