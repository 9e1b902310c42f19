//! The kernels that use vector instructions.
//!
//! The rANS kernels are written once, on a `Vector` of 16-bit lanes that each processor defines.
//! They keep a 32-bit state as two [`Halves`]. That puts twice as many states in a register, and
//! makes a refill a mere move from the low half to the high one.

#[cfg_attr(target_arch = "x86_64", path = "avx2/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "neon/mod.rs")]
mod processor;

mod casts;
mod decode;
mod encode;
mod masks;
mod shuffles;
mod subtract;

pub(super) use casts::{cast_from_f16, cast_to_f16};
pub(super) use decode::decode;
pub(super) use encode::encode;
pub(super) use masks::{mark_below, mark_changes, select};
pub(super) use processor::is_supported;
pub(super) use subtract::subtract;

use self::processor::{LANES, Vector};
use super::entry::{BOTH_BYTES, SLOT_BITS};

/// The number 16 as a count of bits, which vectors hold in both bytes of a lane.
const SIXTEEN: u16 = 16 * BOTH_BYTES;

/// A 32-bit number in each lane.
#[derive(Clone, Copy)]
struct Halves {
    low: Vector,
    high: Vector,
}

/// What [`Share::pack`](super::Share) puts in the first two fields of each lane's entry.
#[derive(Clone, Copy)]
struct Shares {
    first_slot: Vector,
    /// The part of the table that the other buckets take, in 65,536ths.
    others: Vector,
    bits: Vector,
}

impl Shares {
    #[inline(always)]
    fn unpack([first, second, ..]: [Vector; 4]) -> Self {
        Self {
            first_slot: first & ((1 << SLOT_BITS) - 1),
            others: second & !15,
            bits: (first >> SLOT_BITS << 4 | second & 15) * BOTH_BYTES,
        }
    }
}

/// Whether every value of a round has 16 plain bits or more, as is usual for `F32` with no base.
/// Each value's low half then passes through its state unchanged, so the kernels can copy it.
#[inline(always)]
fn have_whole_halves(fewest_bits: Vector) -> bool {
    fewest_bits.filled(SIXTEEN).at_most(fewest_bits).all()
}

/// Gives a vector's first lanes the `items`, and any others the `filler`.
#[inline(always)]
fn pad<T: Copy, const FILLED: usize>(items: [T; FILLED], filler: T) -> [T; LANES] {
    let mut lanes = [filler; LANES];
    lanes[..FILLED].copy_from_slice(&items);
    lanes
}

/// The opposite of [`pad`].
#[inline(always)]
fn unpad<T: Copy, const FILLED: usize>(lanes: [T; LANES]) -> [T; FILLED] {
    *lanes.first_chunk().expect("a vector has that many lanes")
}

/// Calls the version of a kernel for this many states, or gives `None` if there is none.
///
/// The kernel is told how many lanes of a vector the states fill, and how many vectors.
macro_rules! for_states {
    ($kernel:ident::<$width:ident>($states:ident, $($rest:expr),*)) => {
        match $states.len() {
            8 => Some($kernel::<$width, 8, 1>($states, $($rest),*)),
            16 => Some($kernel::<$width, LANES, { 16 / LANES }>($states, $($rest),*)),
            32 => Some($kernel::<$width, LANES, { 32 / LANES }>($states, $($rest),*)),
            64 => Some($kernel::<$width, LANES, { 64 / LANES }>($states, $($rest),*)),
            _ => None,
        }
    };
}
use for_states;
