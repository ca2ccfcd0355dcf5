//! Evaluates a readout of monomials in nested (Horner) form, with no feature vector.
//!
//! Each monomial `m` below the top degree gets the value `t[m] = c[m] + Σ x[v] t[m·v]`, over the
//! variables `v` from its last on, and the answer is `t[1]`. The sum runs from the last variable down,
//! so the newest taps come last and the next forecast step can start early.
//!
//! Within a degree, monomials are stored by their last variable. Neighbours then have neighbouring
//! children, and several are summed side by side. For one series a vector holds four outputs. For many
//! it holds one output of several series. Both do the same operations in the same order, so a series
//! gets the same bits either way.

use super::{Aligned, Isa, Quad, vectorized, zeroed};
use crate::monomials::Monomials;

/// Up to eight adjacent quads whose monomials share a degree and a last variable.
#[derive(Clone, Debug)]
struct Group {
    at: usize,
    quads: usize,
    last: usize,
    /// The group's place within its degree, which is also its children's within their segments.
    offset: usize,
    /// Where the next degree's segments, from `last` on, are listed in `Polynomial::segments`.
    segments: usize,
}

impl Group {
    /// Finds the group's values for one series. At the `TOP`, its children are the next coefficients in `stream`.
    #[inline(always)]
    fn sum<S: Isa, const TOP: bool>(
        &self,
        simd: S,
        of: &Polynomial,
        stream: &mut &[Quad],
        x: &[f64],
        values: &mut [Quad],
    ) {
        match self.quads {
            1 => self.sum_quads::<S, TOP, 1>(simd, of, stream, x, values),
            2 => self.sum_quads::<S, TOP, 2>(simd, of, stream, x, values),
            3 => self.sum_quads::<S, TOP, 3>(simd, of, stream, x, values),
            4 => self.sum_quads::<S, TOP, 4>(simd, of, stream, x, values),
            5 => self.sum_quads::<S, TOP, 5>(simd, of, stream, x, values),
            6 => self.sum_quads::<S, TOP, 6>(simd, of, stream, x, values),
            7 => self.sum_quads::<S, TOP, 7>(simd, of, stream, x, values),
            _ => self.sum_quads::<S, TOP, 8>(simd, of, stream, x, values),
        }
    }

    #[inline(always)]
    fn sum_quads<S: Isa, const TOP: bool, const Q: usize>(
        &self,
        simd: S,
        of: &Polynomial,
        stream: &mut &[Quad],
        x: &[f64],
        values: &mut [Quad],
    ) {
        let (x, mut sums) = (&x[self.last..], [[0.0; 4]; Q]);
        sums.copy_from_slice(&of.coefficients[self.at..][..Q]);
        if TOP {
            let ours;
            (ours, *stream) = stream.split_at(x.len() * Q);
            for (&x, children) in x.iter().rev().zip(ours.as_chunks::<Q>().0) {
                for q in (0..Q / 2 * 2).step_by(2) {
                    [sums[q], sums[q + 1]] =
                        simd.scale_add_pair(x, [children[q], children[q + 1]], [sums[q], sums[q + 1]]);
                }
                if Q % 2 == 1 {
                    sums[Q - 1] = simd.scale_add(x, children[Q - 1], sums[Q - 1]);
                }
            }
        } else {
            // Values were stored a quad at a time, and a wider load of them would stall.
            for (&x, &segment) in x.iter().zip(&of.segments[self.segments..][..x.len()]).rev() {
                let children = &values[self.offset + segment as usize..][..Q];
                for q in 0..Q {
                    sums[q] = simd.scale_add(x, children[q], sums[q]);
                }
            }
        }
        values[self.at..][..Q].copy_from_slice(&sums);
    }
}

/// Finds the values of `Q` variables from `first` on, side by side, and adds their terms to `total`.
#[inline(always)]
fn lowest<S: Isa, const Q: usize>(
    simd: S,
    linear: &[Quad],
    squares: &[u32],
    children: &[Quad],
    x: &[f64],
    first: usize,
    mut total: Quad,
) -> Quad {
    let (x, squares, children) = (&x[first..], &squares[first..], &children[first..]);
    let mut sums = [[0.0; 4]; Q];
    sums.copy_from_slice(&linear[first..][..Q]);
    for (&x, &segment) in x[Q..].iter().zip(&squares[Q..]).rev() {
        let children = &children[segment as usize..segment as usize + Q];
        for q in 0..Q {
            sums[q] = simd.scale_add(x, children[q], sums[q]);
        }
    }
    for v in (0..Q).rev() {
        let children = &children[squares[v] as usize..][..v + 1];
        for q in 0..v + 1 {
            sums[q] = simd.scale_add(x[v], children[q], sums[q]);
        }
        total = simd.scale_add(x[v], sums[v], total);
    }
    total
}

#[derive(Clone, Debug)]
pub(crate) struct Polynomial {
    degree: usize,
    variables: usize,
    outputs: usize,
    coefficients: Aligned<Quad>,
    /// For each degree from 1 and each variable, where the monomials that end in it start.
    segments: Vec<u32>,
    /// From the highest degree down.
    groups: Vec<Group>,
    /// How many of the groups have the coefficients of the top degree as their children.
    top_groups: usize,
    /// Those coefficients again, in the order that they are read.
    stream: Aligned<Quad>,
    /// Quads below the top degree.
    inner: usize,
}

impl Polynomial {
    /// Each term is a monomial's index and its weight in each output. The degree is at least 1.
    pub fn new<W: IntoIterator<Item = f64>>(
        monomials: &Monomials,
        outputs: usize,
        terms: impl Iterator<Item = (usize, W)>,
    ) -> Self {
        let (variables, quads) = (monomials.variables, outputs.div_ceil(4));
        let mut order = Vec::with_capacity(monomials.len());
        order.push(0);
        let (mut segments, mut groups, mut top_groups, mut start) = (Vec::new(), Vec::new(), 0, 0);
        for _ in 0..monomials.degree {
            let (end, lower_groups) = (order.len(), groups.len());
            let mut taken = start;
            for last in 0..variables {
                let from = taken;
                taken += order[from..end].partition_point(|&m| monomials.last(m) == last);
                groups.extend((from * quads..taken * quads).step_by(8).map(|at| Group {
                    at,
                    quads: (taken * quads - at).min(8),
                    last,
                    offset: at - start * quads,
                    segments: segments.len(),
                }));
                segments.push((order.len() * quads) as u32);
                for parent in start..taken {
                    order.push(monomials.child(order[parent], last));
                }
            }
            (start, top_groups) = (end, groups.len() - lower_groups);
        }
        groups.reverse();
        let mut place = vec![0; order.len()];
        order.iter().enumerate().for_each(|(i, &monomial)| place[monomial] = i * quads);
        let mut coefficients = zeroed::<Quad>(order.len() * quads);
        for (monomial, weights) in terms {
            coefficients[place[monomial]..].as_flattened_mut().iter_mut().zip(weights).for_each(|(c, w)| *c += w);
        }
        // Even groups go first, so that each of their pairs lies within a cache line.
        groups[..top_groups].sort_by_key(|group| group.quads % 2);
        let mut stream = Aligned::with_capacity(64, coefficients.len() - start * quads);
        for group in &groups[..top_groups] {
            for &segment in segments[group.segments..][..variables - group.last].iter().rev() {
                stream.extend_from_slice(&coefficients[segment as usize + group.offset..][..group.quads]);
            }
        }
        Self {
            stream,
            degree: monomials.degree,
            variables,
            outputs,
            coefficients,
            segments,
            groups,
            top_groups,
            inner: start * quads,
        }
    }

    /// The multiply-adds in one evaluation.
    pub fn cost(&self) -> usize {
        4 * self.coefficients.len()
    }

    /// The quads of scratch space that an evaluation over `lanes` needs.
    pub fn scratch(&self, lanes: usize) -> usize {
        (self.inner + self.variables.div_ceil(4)) * lanes.min(32)
    }

    /// Evaluates at the variables `x`, for every lane.
    #[inline(always)]
    pub fn evaluate<S: Isa, const N: usize>(
        &self,
        simd: S,
        x: &[[f64; N]],
        out: &mut [[f64; N]],
        scratch: &mut [Quad],
    ) {
        let (x, out) = (x[..self.variables].as_flattened(), out[..self.outputs].as_flattened_mut());
        if N == 1 { self.alone(simd, x, out, scratch) } else { self.together(x, out, N, scratch) }
    }

    #[inline(always)]
    fn alone<S: Isa>(&self, simd: S, x: &[f64], out: &mut [f64], values: &mut [Quad]) {
        // In the smallest polynomials the loops would cost several times the arithmetic.
        let quad = match (self.outputs, self.degree, self.variables) {
            (..=4, 2, 1) => self.unrolled::<S, 2, 1>(simd, x),
            (..=4, 2, 2) => self.unrolled::<S, 2, 2>(simd, x),
            (..=4, 2, 3) => self.unrolled::<S, 2, 3>(simd, x),
            (..=4, 2, 4) => self.unrolled::<S, 2, 4>(simd, x),
            (..=4, 2, 5) => self.unrolled::<S, 2, 5>(simd, x),
            (..=4, 2, 6) => self.unrolled::<S, 2, 6>(simd, x),
            (..=4, 2, 7) => self.unrolled::<S, 2, 7>(simd, x),
            (..=4, 2, 8) => self.unrolled::<S, 2, 8>(simd, x),
            (..=4, 2, 9) => self.unrolled::<S, 2, 9>(simd, x),
            (..=4, 3, 2) => self.unrolled::<S, 3, 2>(simd, x),
            (..=4, 3, 3) => self.unrolled::<S, 3, 3>(simd, x),
            (..=4, 3, 4) => self.unrolled::<S, 3, 4>(simd, x),
            _ => {
                self.by_groups(x, values);
                if out.len() > 4 {
                    return out.copy_from_slice(&values.as_flattened()[..out.len()]);
                }
                values[0]
            }
        };
        // Written so as not to become a call to memcpy, which would cost more than a small polynomial.
        match out {
            [a] => *a = quad[0],
            [a, b] => [*a, *b] = [quad[0], quad[1]],
            [a, b, c] => [*a, *b, *c] = [quad[0], quad[1], quad[2]],
            _ => out[..4].copy_from_slice(&quad),
        }
    }

    /// Degree `P`, which is 2 or 3, in `D` variables.
    #[inline(always)]
    fn unrolled<S: Isa, const P: usize, const D: usize>(&self, simd: S, x: &[f64]) -> Quad {
        let (squares, cubes) = (1 + D, (D + 1) * (D + 2) / 2);
        let (x, c) = (&x[..D], &self.coefficients[..if P == 2 { cubes } else { cubes * (D + 3) / 3 }]);
        let mut total = c[0];
        for i in (0..D).rev() {
            let mut linear = c[1 + i];
            for j in (0..D).rev() {
                if j >= i {
                    let pair = j * (j + 1) / 2 + i;
                    let mut square = c[squares + pair];
                    for k in (0..D).rev() {
                        if P == 3 && k >= j {
                            square = simd.scale_add(x[k], c[cubes + k * (k + 1) * (k + 2) / 6 + pair], square);
                        }
                    }
                    linear = simd.scale_add(x[j], square, linear);
                }
            }
            total = simd.scale_add(x[i], linear, total);
        }
        total
    }

    #[inline(never)]
    fn by_groups(&self, x: &[f64], values: &mut [Quad]) {
        let (coefficients, segments) = (&self.coefficients[..], &self.segments[..]);
        // With one quad of outputs, each group of the two lowest degrees is a single short chain.
        let fused = self.outputs <= 4 && self.degree >= 2;
        let groups = &self.groups[..self.groups.len() - if fused { 1 + self.variables } else { 0 }];
        let ((top, lower), mut stream) = (groups.split_at(self.top_groups.min(groups.len())), &self.stream[..]);
        vectorized!(|simd| {
            for group in top {
                group.sum::<_, true>(simd, self, &mut stream, x, values);
            }
            for group in lower {
                group.sum::<_, false>(simd, self, &mut stream, x, values);
            }
            if fused {
                let (squares, children) =
                    (&segments[x.len()..][..x.len()], if self.degree == 2 { coefficients } else { &*values });
                let (mut total, mut end) = (coefficients[0], x.len());
                while end >= 4 {
                    end -= 4;
                    total = lowest::<_, 4>(simd, &coefficients[1..], squares, children, x, end, total);
                }
                values[0] = match end {
                    3 => lowest::<_, 3>(simd, &coefficients[1..], squares, children, x, 0, total),
                    2 => lowest::<_, 2>(simd, &coefficients[1..], squares, children, x, 0, total),
                    1 => lowest::<_, 1>(simd, &coefficients[1..], squares, children, x, 0, total),
                    _ => total,
                };
            }
        })
    }

    fn together(&self, x: &[f64], out: &mut [f64], lanes: usize, scratch: &mut [Quad]) {
        let scratch = scratch.as_flattened_mut();
        vectorized!(|simd| match self.outputs {
            1 => self.in_stripes::<_, 1>(simd, x, out, lanes, scratch),
            2 => self.in_stripes::<_, 2>(simd, x, out, lanes, scratch),
            3 => self.in_stripes::<_, 3>(simd, x, out, lanes, scratch),
            _ => self.in_stripes::<_, 4>(simd, x, out, lanes, scratch),
        })
    }

    /// Takes as many vectors of lanes at a time as leave the sums of `O` outputs in registers.
    #[inline(always)]
    fn in_stripes<S: Isa, const O: usize>(
        &self,
        simd: S,
        x: &[f64],
        out: &mut [f64],
        lanes: usize,
        scratch: &mut [f64],
    ) {
        let (x, out, scratch) = (S::as_simd_f64s(x).0, S::as_mut_simd_f64s(out).0, S::as_mut_simd_f64s(scratch).0);
        let stride = lanes / S::F64_LANES;
        if stride == 1 {
            self.stripe::<S, O, 1>(simd, x, out, 1, 0, scratch);
        } else if stride.is_multiple_of(4) && (S::REGISTER_COUNT >= 32 || O <= 3) {
            for first in (0..stride).step_by(4) {
                self.stripe::<S, O, 4>(simd, x, out, stride, first, scratch);
            }
        } else {
            for first in (0..stride).step_by(2) {
                self.stripe::<S, O, 2>(simd, x, out, stride, first, scratch);
            }
        }
    }

    #[inline(always)]
    fn stripe<S: Isa, const O: usize, const U: usize>(
        &self,
        simd: S,
        x: &[S::f64s],
        out: &mut [S::f64s],
        stride: usize,
        first: usize,
        scratch: &mut [S::f64s],
    ) {
        // Side by side, the stripe's variables can be walked with no index.
        let (packed, values) = scratch.as_chunks_mut::<U>().0.split_at_mut(self.variables);
        let x = if stride == U {
            x.as_chunks::<U>().0
        } else {
            packed
                .iter_mut()
                .zip(x.chunks_exact(stride))
                .for_each(|(packed, x)| packed.copy_from_slice(&x[first..][..U]));
            packed
        };
        let (values, (top, lower)) = (values.as_chunks_mut::<O>().0, self.groups.split_at(self.top_groups));
        let (coefficients, mut stream) = (&self.coefficients[..], &self.stream[..]);
        for group in top {
            let x = &x[group.last..];
            for (quad, own) in coefficients[group.at..][..group.quads].iter().enumerate() {
                let (mut sums, mut at) = (splat::<S, O, U>(simd, own), quad);
                for x in x.iter().rev() {
                    add_products(simd, &mut sums, x, &splat(simd, &stream[at]));
                    at += group.quads;
                }
                values[group.at + quad] = sums;
            }
            stream = &stream[x.len() * group.quads..];
        }
        for group in lower {
            let x = &x[group.last..];
            for (quad, own) in coefficients[group.at..][..group.quads].iter().enumerate() {
                let mut sums = splat::<S, O, U>(simd, own);
                for (x, &segment) in x.iter().zip(&self.segments[group.segments..][..x.len()]).rev() {
                    add_products(simd, &mut sums, x, &values[segment as usize + group.offset + quad]);
                }
                values[group.at + quad] = sums;
            }
        }
        for (out, value) in out.chunks_exact_mut(stride).zip(values.as_flattened()) {
            out[first..][..U].copy_from_slice(value);
        }
    }
}

/// Each of a quad's first `O` values, in every lane of `U` vectors.
#[inline(always)]
fn splat<S: Isa, const O: usize, const U: usize>(simd: S, quad: &Quad) -> [[S::f64s; U]; O] {
    let mut all = [[simd.splat_f64s(0.0); U]; O];
    for o in 0..O {
        all[o] = [simd.splat_f64s(quad[o]); U];
    }
    all
}

#[inline(always)]
fn add_products<S: Isa, const O: usize, const U: usize>(
    simd: S,
    sums: &mut [[S::f64s; U]; O],
    x: &[S::f64s; U],
    children: &[[S::f64s; U]; O],
) {
    for u in 0..U {
        for o in 0..O {
            sums[o][u] = simd.mul_add_f64s(x[u], children[o][u], sums[o][u]);
        }
    }
}
