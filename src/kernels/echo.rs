//! The two loops of an echo-state step: a sparse product and `tanh`.

/// Adds `weights[i] * from[i]` to `sums[i]`, in every lane.
#[inline(always)]
pub(crate) fn add_scaled<const N: usize>(sums: &mut [[f64; N]], weights: &[f64], from: &[[f64; N]]) {
    for ((sum, &weight), from) in sums.iter_mut().zip(weights).zip(from) {
        for lane in 0..N {
            sum[lane] = weight.mul_add(from[lane], sum[lane]);
        }
    }
}

/// `tanh` to a few units in the last place, with no branch or call, so that loops over it vectorise.
///
/// With `e = expm1(2x)` it is `e / (e + 2)`. Writing `2x = n ln 2 + r` gives `e = 2ⁿ expm1(r) + 2ⁿ - 1`.
#[inline(always)]
pub(crate) fn tanh(x: f64) -> f64 {
    const LN_2_LOW: f64 = 2.319_046_813_846_299_6e-17;
    // Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias added.
    const ROUND: f64 = 6_755_399_441_055_744.0 + 1023.0;
    let y = 2.0 * x.clamp(-20.0, 20.0);
    let shifted = y.mul_add(std::f64::consts::LOG2_E, ROUND);
    let n = shifted - ROUND;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-std::f64::consts::LN_2, y));
    let mut factorial = 6_227_020_800.0;
    let mut series: f64 = 1.0 / factorial;
    for k in (2..14).rev() {
        factorial /= f64::from(k);
        series = series.mul_add(r, 1.0 / factorial);
    }
    let power = f64::from_bits(shifted.to_bits() << 52);
    let e = power.mul_add(series * r, power - 1.0);
    e / (e + 2.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn tanh_matches_the_standard_library() {
        for x in (-4000..4000).map(|i| f64::from(i) * 0.00731).chain([1e-300, -1e-9, 1e300, f64::NEG_INFINITY]) {
            assert!((super::tanh(x) - x.tanh()).abs() <= 1e-15 * x.tanh().abs(), "at {x}");
        }
        assert!(super::tanh(f64::NAN).is_nan());
    }
}
