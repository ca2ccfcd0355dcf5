//! Products, dot products and transposes of feature-major rows.

use super::{Isa, Quad, vectorized};
use crate::monomials::Monomials;

/// The first `lanes` of a row as vectors. `lanes` is a multiple of 8.
#[inline(always)]
pub(crate) fn vectors<S: Isa>(row: &[f64], lanes: usize) -> &[S::f64s] {
    S::as_simd_f64s(&row[..lanes]).0
}

#[inline(always)]
pub(crate) fn vectors_mut<S: Isa>(row: &mut [f64], lanes: usize) -> &mut [S::f64s] {
    S::as_mut_simd_f64s(&mut row[..lanes]).0
}

/// `product = a * b`, over the first `lanes`.
#[inline(always)]
pub(crate) fn multiply<S: Isa, const N: usize>(
    simd: S,
    a: &[f64; N],
    b: &[f64; N],
    product: &mut [f64; N],
    lanes: usize,
) {
    if N == 1 {
        product[0] = a[0] * b[0];
        return;
    }
    let factors = vectors::<S>(a, lanes).iter().zip(vectors::<S>(b, lanes));
    for (product, (&a, &b)) in vectors_mut::<S>(product, lanes).iter_mut().zip(factors) {
        *product = simd.mul_f64s(a, b);
    }
}

/// Fills `features[1..]` with `features[0]` times each monomial of `rows[variables[..]]`.
#[inline(always)]
pub(crate) fn expand<S: Isa, const N: usize>(
    simd: S,
    monomials: &Monomials,
    rows: &[[f64; N]],
    variables: &[usize],
    features: &mut [[f64; N]],
    lanes: usize,
) {
    for (feature, term) in monomials.terms.iter().enumerate().skip(1) {
        let (earlier, rest) = features.split_at_mut(feature);
        multiply(simd, &earlier[term.parent as usize], &rows[variables[term.last as usize]], &mut rest[0], lanes);
    }
}

/// The dot product of each of `a` with each of four rows `b`, with every sum held in a register.
#[inline(always)]
pub(crate) fn dots<S: Isa, const A: usize>(simd: S, a: [&[f64]; A], b: [&[f64]; 4], lanes: usize) -> [Quad; A] {
    let (a, b, len) = (all_vectors::<S, A>(a, lanes), all_vectors::<S, 4>(b, lanes), lanes / S::F64_LANES);
    let mut sums = [[simd.splat_f64s(0.0); 4]; A];
    for t in 0..len {
        // The inner loop's rows stay in registers. With sixteen of those, there is room for only three.
        if S::REGISTER_COUNT >= 32 {
            for i in 0..A {
                for j in 0..4 {
                    sums[i][j] = simd.mul_add_e_f64s(a[i][t], b[j][t], sums[i][j]);
                }
            }
        } else {
            for j in 0..4 {
                for i in 0..A {
                    sums[i][j] = simd.mul_add_e_f64s(a[i][t], b[j][t], sums[i][j]);
                }
            }
        }
    }
    let mut totals = [[0.0; 4]; A];
    for i in 0..A {
        totals[i] = simd.sums(sums[i]);
    }
    totals
}

/// The squared norm of each of four rows.
#[inline(always)]
pub(crate) fn squares<S: Isa>(simd: S, rows: [&[f64]; 4], lanes: usize) -> Quad {
    let (rows, mut sums) = (all_vectors::<S, 4>(rows, lanes), [simd.splat_f64s(0.0); 4]);
    for t in 0..lanes / S::F64_LANES {
        for j in 0..4 {
            sums[j] = simd.mul_add_e_f64s(rows[j][t], rows[j][t], sums[j]);
        }
    }
    simd.sums(sums)
}

/// Takes from each of `targets` its own combination of the four rows `b`.
#[inline(always)]
pub(crate) fn subtract<S: Isa, const A: usize>(
    simd: S,
    targets: [&mut [f64]; A],
    weights: &[Quad; A],
    b: [&[f64]; 4],
    lanes: usize,
) {
    let (b, len) = (all_vectors::<S, 4>(b, lanes), lanes / S::F64_LANES);
    let mut negated = [[simd.splat_f64s(0.0); 4]; A];
    let mut rows: [&mut [S::f64s]; A] = std::array::from_fn(|_| Default::default());
    for (i, target) in targets.into_iter().enumerate() {
        rows[i] = &mut vectors_mut::<S>(target, lanes)[..len];
        for j in 0..4 {
            negated[i][j] = simd.splat_f64s(-weights[i][j]);
        }
    }
    for t in 0..len {
        let b = [b[0][t], b[1][t], b[2][t], b[3][t]];
        for i in 0..A {
            let mut value = rows[i][t];
            for j in 0..4 {
                value = simd.mul_add_e_f64s(negated[i][j], b[j], value);
            }
            rows[i][t] = value;
        }
    }
}

#[inline(always)]
fn all_vectors<S: Isa, const A: usize>(rows: [&[f64]; A], lanes: usize) -> [&[S::f64s]; A] {
    let mut all: [&[S::f64s]; A] = [&[]; A];
    for i in 0..A {
        all[i] = &vectors::<S>(rows[i], lanes)[..lanes / S::F64_LANES];
    }
    all
}

/// Writes lane `l` of `rows[picked[i]]` to `out[l][i]`, for as many lanes as `out` yields.
pub(crate) fn transpose<'a, const N: usize>(
    rows: &[[f64; N]],
    picked: &[usize],
    mut out: impl Iterator<Item = &'a mut [f64]>,
) {
    vectorized!(|simd| {
        let (fours, rest) = picked.as_chunks::<4>();
        for lane in (0..N).step_by(4) {
            match [out.next(), out.next(), out.next(), out.next()] {
                [Some(a), Some(b), Some(c), Some(d)] if N >= 4 => {
                    let lines = [
                        &mut a[..picked.len()],
                        &mut b[..picked.len()],
                        &mut c[..picked.len()],
                        &mut d[..picked.len()],
                    ];
                    for (i, four) in fours.iter().enumerate() {
                        let mut quads = [[0.0; 4]; 4];
                        for j in 0..4 {
                            quads[j] = rows[four[j]].as_chunks::<4>().0[lane / 4];
                        }
                        let quads = simd.transposed(quads);
                        for j in 0..4 {
                            lines[j].as_chunks_mut::<4>().0[i] = quads[j];
                        }
                    }
                    for (i, &row) in rest.iter().enumerate() {
                        for j in 0..4 {
                            lines[j][4 * fours.len() + i] = rows[row][lane + j];
                        }
                    }
                }
                lines => {
                    for (j, line) in lines.into_iter().flatten().enumerate() {
                        line.iter_mut().zip(picked).for_each(|(value, &row)| *value = rows[row][lane + j]);
                    }
                    break;
                }
            }
        }
    })
}
