//! Fixed-point logarithms, so that the encoder makes the same choices on every CPU.

/// One bit, in the units of [`log2`] and of every cost.
pub(crate) const BIT: u64 = 1 << 16;

/// The logarithms of 1 to 2 in steps of 1/256, each found bit by bit through squaring.
static STEPS: [u32; 257] = {
    let mut steps = [BIT as u32; 257];
    let mut step = 0;
    while step < 256 {
        let mut x = (256 + step as u64) << 22;
        let (mut log, mut round) = (0, 0);
        while round < 16 {
            x = (x * x) >> 30;
            let carry = x >> 31;
            log = log << 1 | carry as u32;
            x >>= carry;
            round += 1;
        }
        steps[step] = log;
        step += 1;
    }
    steps
};

/// The base-2 logarithm, taking that of 0 as 0.
#[inline]
pub(crate) fn log2(x: u32) -> u64 {
    let whole = (x | 1).ilog2();
    let fraction = x << (31 - whole);
    let step = (fraction >> 23 & 0xff) as usize;
    let between = ((STEPS[step + 1] - STEPS[step]) * (fraction >> 7 & 0xffff)) >> 16;
    u64::from((whole << 16) + STEPS[step] + between)
}

#[test]
fn is_close_to_the_real_logarithm() {
    for x in (1..5000).chain((5000..u32::MAX).step_by(999_983)) {
        assert!((log2(x) as f64 / BIT as f64 - f64::from(x).log2()).abs() < 1e-4, "{x}");
    }
}
