//! The vector loops, each written once over [`Isa`] and chosen at run time.
//!
//! Data is held *feature-major*: a row is one feature, and its lanes are samples or series.
//! Everything under [`vectorized!`] must be inlined into it, or it is compiled for the baseline CPU.

pub(crate) mod echo;
pub(crate) mod householder;
mod isa;
pub(crate) mod moments;
pub(crate) mod polynomial;
pub(crate) mod rows;

pub use isa::instruction_set;
#[cfg(target_arch = "x86_64")]
pub(crate) use isa::once;
pub(crate) use isa::{Isa, Level, Quad, level, vectorized};

/// Samples in a block. Longer rows spread the cost of summing a tile's lanes, shorter ones stay in
/// cache. It is a multiple of the widest lane group, and not a power of two, which would alias.
pub(crate) const BLOCK: usize = 224;

/// One feature over a block of samples.
pub(crate) type Row = [f64; BLOCK];

/// Storage that starts on a cache line, so that no vector straddles two.
pub(crate) type Aligned<T> = aligned_vec::AVec<T, aligned_vec::ConstAlign<64>>;

pub(crate) fn zeroed<T: bytemuck::Zeroable + Clone>(len: usize) -> Aligned<T> {
    let mut storage = Aligned::with_capacity(64, len);
    storage.resize(len, T::zeroed());
    storage
}
