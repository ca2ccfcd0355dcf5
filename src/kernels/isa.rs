//! The instruction sets, and the few operations that pulp's portable vectors lack.

use std::sync::OnceLock;

/// Four values that move together, whatever the vector width.
pub(crate) type Quad = [f64; 4];

pub(crate) trait Isa: pulp::Simd {
    /// The sum of each vector's lanes.
    #[inline(always)]
    fn sums(self, v: [Self::f64s; 4]) -> Quad {
        [self.reduce_sum_f64s(v[0]), self.reduce_sum_f64s(v[1]), self.reduce_sum_f64s(v[2]), self.reduce_sum_f64s(v[3])]
    }

    #[inline(always)]
    fn transposed(self, q: [Quad; 4]) -> [Quad; 4] {
        std::array::from_fn(|i| [q[0][i], q[1][i], q[2][i], q[3][i]])
    }

    /// Starts to bring a value into the L2 cache. Any address will do.
    #[inline(always)]
    fn prefetch(self, _at: *const f64) {}

    /// `x * a + b`, rounded once.
    #[inline(always)]
    fn scale_add(self, x: f64, a: Quad, b: Quad) -> Quad {
        std::array::from_fn(|i| x.mul_add(a[i], b[i]))
    }

    #[inline(always)]
    fn scale_add_pair(self, x: f64, a: [Quad; 2], b: [Quad; 2]) -> [Quad; 2] {
        [self.scale_add(x, a[0], b[0]), self.scale_add(x, a[1], b[1])]
    }
}

impl Isa for pulp::Scalar {}

#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256d, __m512d, _MM_HINT_T1};

    use bytemuck::cast;
    use pulp::Simd;
    use pulp::x86::{V3, V4};

    use super::{Isa, Quad};

    impl Isa for V3 {
        #[inline(always)]
        fn sums(self, v: [Self::f64s; 4]) -> Quad {
            let (avx, [a, b, c, d]): (_, [__m256d; 4]) = (self.avx, cast(v));
            let ab = avx._mm256_add_pd(avx._mm256_unpacklo_pd(a, b), avx._mm256_unpackhi_pd(a, b));
            let cd = avx._mm256_add_pd(avx._mm256_unpacklo_pd(c, d), avx._mm256_unpackhi_pd(c, d));
            cast(avx._mm256_add_pd(avx._mm256_blend_pd::<0b1100>(ab, cd), avx._mm256_permute2f128_pd::<0x21>(ab, cd)))
        }

        #[inline(always)]
        fn transposed(self, q: [Quad; 4]) -> [Quad; 4] {
            let (avx, [a, b, c, d]): (_, [__m256d; 4]) = (self.avx, cast(q));
            let even = [avx._mm256_unpacklo_pd(a, b), avx._mm256_unpacklo_pd(c, d)];
            let odd = [avx._mm256_unpackhi_pd(a, b), avx._mm256_unpackhi_pd(c, d)];
            cast([
                avx._mm256_permute2f128_pd::<0x20>(even[0], even[1]),
                avx._mm256_permute2f128_pd::<0x20>(odd[0], odd[1]),
                avx._mm256_permute2f128_pd::<0x31>(even[0], even[1]),
                avx._mm256_permute2f128_pd::<0x31>(odd[0], odd[1]),
            ])
        }

        #[inline(always)]
        fn prefetch(self, at: *const f64) {
            self.sse._mm_prefetch::<_MM_HINT_T1>(at.cast());
        }

        #[inline(always)]
        fn scale_add(self, x: f64, a: Quad, b: Quad) -> Quad {
            cast(self.mul_add_f64s(self.splat_f64s(x), cast(a), cast(b)))
        }
    }

    impl Isa for V4 {
        #[inline(always)]
        fn sums(self, v: [Self::f64s; 4]) -> Quad {
            let (avx, [a, b, c, d]): (_, [__m512d; 4]) = (self.avx512f, cast(v));
            let ab = avx._mm512_add_pd(avx._mm512_unpacklo_pd(a, b), avx._mm512_unpackhi_pd(a, b));
            let cd = avx._mm512_add_pd(avx._mm512_unpacklo_pd(c, d), avx._mm512_unpackhi_pd(c, d));
            let halves =
                avx._mm512_add_pd(avx._mm512_shuffle_f64x2::<0x44>(ab, cd), avx._mm512_shuffle_f64x2::<0xee>(ab, cd));
            let [low, high] = cast(avx._mm512_shuffle_f64x2::<0xd8>(halves, halves));
            cast((*self).add_f64s(low, high))
        }

        #[inline(always)]
        fn transposed(self, q: [Quad; 4]) -> [Quad; 4] {
            (*self).transposed(q)
        }

        #[inline(always)]
        fn prefetch(self, at: *const f64) {
            (*self).prefetch(at);
        }

        #[inline(always)]
        fn scale_add(self, x: f64, a: Quad, b: Quad) -> Quad {
            (*self).scale_add(x, a, b)
        }

        #[inline(always)]
        fn scale_add_pair(self, x: f64, a: [Quad; 2], b: [Quad; 2]) -> [Quad; 2] {
            cast(self.mul_add_f64s(self.splat_f64s(x), cast(a), cast(b)))
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Scalar(pulp::Scalar),
}

#[inline]
fn chosen() -> &'static (&'static str, Level) {
    static CHOSEN: OnceLock<(&str, Level)> = OnceLock::new();
    CHOSEN.get_or_init(|| {
        let scalar = Level::Scalar(pulp::Scalar);
        let best_first = [
            #[cfg(target_arch = "x86_64")]
            ("avx512", pulp::x86::V4::try_new().map(Level::Avx512)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", pulp::x86::V3::try_new().map(Level::Avx2)),
            #[cfg(target_arch = "aarch64")]
            ("neon", pulp::aarch64::Neon::try_new().map(Level::Neon)),
            ("scalar", Some(scalar)),
        ];
        let cap = std::env::var("NGRC_SIMD").unwrap_or_default();
        let first = best_first.iter().position(|(name, _)| *name == cap).unwrap_or(0);
        best_first[first..].iter().find_map(|&(name, level)| Some((name, level?))).unwrap_or(("scalar", scalar))
    })
}

#[inline]
pub(crate) fn level() -> Level {
    chosen().1
}

/// The instruction set that the kernels use: the CPU's best, or at most that named by `NGRC_SIMD`.
///
/// ```
/// assert!(["avx512", "avx2", "neon", "scalar"].contains(&ngrc::instruction_set()));
/// ```
pub fn instruction_set() -> &'static str {
    chosen().0
}

/// Makes a closure `FnOnce` alone. Any other is called through a shim, which may not be inlined.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn once<T, F: FnOnce() -> T>(closure: F) -> F {
    closure
}

/// Compiles the body for each instruction set, and runs the chosen one.
macro_rules! vectorized {
    (|$simd:ident| $body:expr) => {
        match $crate::kernels::level() {
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::Level::Avx512($simd) => $simd.vectorize($crate::kernels::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::Level::Avx2($simd) => $simd.vectorize($crate::kernels::once(
                #[inline(always)]
                || $body,
            )),
            #[cfg(target_arch = "aarch64")]
            $crate::kernels::Level::Neon($simd) => $body,
            $crate::kernels::Level::Scalar($simd) => $body,
        }
    };
}
pub(crate) use vectorized;
