//! Differences and their symbols, in one pass so that the arithmetic hides the waits for memory.

use super::{Halves, LANES, Vector};
use crate::kernels::{Classes, plain};

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
pub(in crate::kernels) fn subtract<const W: usize>(
    words: &[[u8; W]],
    base: &[[u8; W]],
    classes: Classes,
    differences: &mut [[u8; W]],
    symbols: &mut [u16],
) {
    let (zero, quarter_keys) = (Vector::of([0; LANES]), 32 * W as u16);
    let shift = classes.shift - if W == 4 { 16 } else { 0 };
    let inputs = words.as_chunks().0.iter().zip(base.as_chunks().0);
    let outputs = differences.as_chunks_mut().0.iter_mut().zip(symbols.as_chunks_mut().0);
    for ((&words, &base), (differences, symbols)) in inputs.zip(outputs) {
        let (new, old) = (Halves::of(words), Halves::of(base));
        let low = new.low - old.low;
        let high = new.high - old.high - 1 - old.low.at_most(new.low);
        *differences = Halves { low, high }.words();

        let (top, old_top) = if W == 4 { (high, old.high) } else { (low, old.low) };
        let class = ((old_top & 0x7fff) >> shift).saturating_sub(zero.filled(classes.first));
        let quarter = class.min(zero.filled(classes.last)) << 2 | top >> 14;
        let mirror = (top & 0x4000).equals(zero.filled(0x4000));
        let distance = match W {
            4 => Halves { low: low ^ mirror, high: (high ^ mirror) & 0x3fff },
            _ => Halves { low: (low ^ mirror) & 0x3fff, high: zero },
        };
        let step = distance.logarithmic_step::<W>() ^ mirror & (quarter_keys - 1);
        *symbols = (quarter * quarter_keys + step).numbers();
    }
    let done = words.len() / LANES * LANES;
    let (differences, symbols) = (&mut differences[done..], &mut symbols[done..]);
    plain::subtract(&words[done..], &base[done..], classes, differences, symbols);
}
