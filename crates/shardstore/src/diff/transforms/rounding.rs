//! How far quantising may move a value, so that its error can be told from a real change.

use std::ops::Range;

/// In every block type, this many neighbours share their scale.
pub(in crate::diff) const GROUP_LEN: usize = 16;

/// What rounding to `BF16` before and within a quantiser may add, as a share of a value.
const SHORT_FLOAT_ERROR: f32 = 0.01;

/// A block of values below this may have a scale that `F16` cannot hold.
const UNDERFLOW: f32 = 2e-4;

/// Some elements of a weight.
#[derive(Default)]
pub(in crate::diff) struct Numbers {
    pub values: Vec<f32>,
    /// If they are quantised: the least and the most that each may have been before.
    pub bounds: Option<[Vec<f32>; 2]>,
}

impl Numbers {
    fn bounds(&self) -> [&[f32]; 2] {
        self.bounds
            .as_ref()
            .map_or([&self.values; 2], |[lows, highs]| [lows, highs])
            .map(|it| &it[..])
    }

    pub fn append(&mut self, other: &Self, within: Range<usize>) {
        if self.bounds.is_none() && other.bounds.is_some() {
            self.bounds = Some([self.values.clone(), self.values.clone()]);
        }
        for (bound, more) in self.bounds.iter_mut().flatten().zip(other.bounds()) {
            bound.extend(&more[within.clone()]);
        }
        self.values.extend(&other.values[within]);
    }
}

/// Gives how far a value may lie from its 8-bit code: half the way to the next one.
pub(super) fn of_code(dtype: &str) -> impl Fn(f32) -> f32 + use<> {
    let (share, least) = match dtype {
        "I8" | "U8" => (0.0, 0.51),
        _ if dtype.starts_with("F8_E4M3") => (1.0 / 16.0, 1e-3),
        _ => (1.0 / 8.0, 1e-5),
    };
    move |code: f32| code.abs() * (share + SHORT_FLOAT_ERROR) + least
}

/// The bounds of the values of whole blocks.
///
/// Quantisers search for the scale that serves a group best. With an importance matrix they clip an
/// unimportant outlier by any amount, and in the legacy types they fit the scale after the codes,
/// which may halve it. So the shares are not half a step, but about twice the most that llama.cpp
/// was seen to give.
pub(super) fn of_blocks(dtype: &str, block_len: usize, values: &[f32]) -> [Vec<f32>; 2] {
    let share = match dtype {
        "Q8_0" => 0.01,
        "Q6_K" => 0.04,
        "Q5_K" => 0.1,
        "Q4_K" => 0.15,
        "IQ4_NL" | "IQ4_XS" => 0.25,
        "Q2_K" => 0.9,
        _ => 0.4,
    };
    let shrinkage = if matches!(dtype, "Q4_0" | "Q5_0") { 1.0 } else { 0.0 };
    let clips = dtype != "Q8_0";
    let [mut lows, mut highs] = [(); 2].map(|()| Vec::with_capacity(values.len()));
    for block in values.chunks(block_len) {
        let leeway = share * block.iter().fold(0.0, |most, it| it.abs().max(most)) + UNDERFLOW;
        for group in block.as_chunks::<GROUP_LEN>().0 {
            let least = group.iter().copied().fold(f32::INFINITY, f32::min);
            let most = group.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let reach =
                |is_end| if is_end && clips && least < most { f32::INFINITY } else { leeway };
            lows.extend(group.map(|it| it + shrinkage * it.min(0.0) - reach(it == least)));
            highs.extend(group.map(|it| it + shrinkage * it.max(0.0) + reach(it == most)));
        }
    }
    [lows, highs]
}

/// Whether both sides could be roundings of the same numbers. Each comes with a flag that says
/// whether its values are in groups that share a scale.
///
/// The bounds alone would accept a lot in a coarse type, so the order of values is checked too.
/// Whatever scale a quantiser chooses for a group, it never gives the smaller of two values the
/// larger code. Training the source does reorder values, and so do most edits of the codes.
pub(in crate::diff) fn explains(
    [(old, has_old_groups), (new, has_new_groups)]: [(&Numbers, bool); 2],
) -> bool {
    let ([old_lows, old_highs], [new_lows, new_highs]) = (old.bounds(), new.bounds());
    let is_near = |at: usize| {
        let (a, b) = (old.values[at], new.values[at]);
        let overlap = old_lows[at] <= new_highs[at] && new_lows[at] <= old_highs[at];
        overlap && (a - b).is_finite() || a == b || a.is_nan() && b.is_nan()
    };
    (0..new.values.len()).all(is_near)
        && match (has_old_groups, has_new_groups) {
            (true, true) => keeps_order(&new.values, [&old.values; 2]),
            (true, false) => keeps_order(&old.values, new.bounds()),
            (false, true) => keeps_order(&new.values, old.bounds()),
            (false, false) => true,
        }
}

/// Whether no two values of a group are in the opposite order to the one that their `bounds` prove.
fn keeps_order(grouped: &[f32], bounds: [&[f32]; 2]) -> bool {
    let [groups, lows, highs] =
        [grouped, bounds[0], bounds[1]].map(|it| it.as_chunks::<GROUP_LEN>().0);
    groups.iter().zip(lows).zip(highs).all(|((group, lows), highs)| {
        // With no early exit this is vectorised.
        let mut swaps = [0u32; GROUP_LEN];
        for one in 0..GROUP_LEN {
            for at in 0..GROUP_LEN {
                swaps[at] |= u32::from((group[one] < group[at]) & (lows[one] > highs[at]));
            }
        }
        swaps == [0; GROUP_LEN]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_may_be_clipped_but_no_other_value_may_move_far() {
        let values = Vec::from_iter((0..256).map(|at| (at % 16) as f32));
        let new = Numbers { bounds: Some(of_blocks("Q4_K", 256, &values)), values };
        let passes = |edit: fn(&mut [f32])| {
            let mut old = Numbers { values: new.values.clone(), bounds: None };
            edit(&mut old.values);
            explains([(&old, false), (&new, true)])
        };
        assert!(passes(|source| source[15] = 70.0));
        assert!(passes(|source| source[7] = 7.9));
        assert!(!passes(|source| source[7] = 8.1));
        assert!(!passes(|source| source[..16].iter_mut().for_each(|it| *it *= 1.5)));
        assert!(!passes(|source| source[15] = f32::INFINITY));
    }
}
