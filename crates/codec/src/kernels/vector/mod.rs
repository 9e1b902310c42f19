//! The kernels that use vector instructions.
//!
//! The rANS kernels are written once, on a `Vector` of 16-bit lanes that each processor defines.
//! They keep a 32-bit state as two [`Halves`]. That puts twice as many states in a register, and
//! makes a refill a mere move from the low half to the high one.

#[cfg_attr(target_arch = "x86_64", path = "avx2/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "neon/mod.rs")]
mod processor;

mod decode;
mod encode;
mod masks;
mod shuffles;
mod subtract;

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

/// Whether every count of bits is 16 or more, as is usual for `F32` with no base. Each value's low
/// half then passes through its state unchanged, so the kernels can copy it.
#[inline(always)]
fn have_whole_halves<const VECTORS: usize>(bits: [Vector; VECTORS]) -> bool {
    let mut least = bits[0];
    for bits in bits {
        least = least.min(bits);
    }
    least.filled(SIXTEEN).at_most(least).all()
}

/// The items of a round that fall to its vector number `at`.
///
/// A round may be shorter than one vector. The lanes beyond it then get `filler`.
#[inline(always)]
fn part<T: Copy>(round: &[T], at: usize, filler: T) -> [T; LANES] {
    let (mut lanes, len) = ([filler; LANES], LANES.min(round.len()));
    lanes[..len].copy_from_slice(&round[LANES * at..][..len]);
    lanes
}

/// The opposite of [`part`].
#[inline(always)]
fn set_part<T: Copy>(round: &mut [T], at: usize, lanes: [T; LANES]) {
    let len = LANES.min(round.len());
    round[LANES * at..][..len].copy_from_slice(&lanes[..len]);
}

/// Repeats `$body` for each of `$count` vectors. A loop would keep the vectors in memory.
macro_rules! each {
    ($at:ident < $count:ident, $body:block) => {
        each!($at < $count, $body, 0 1 2 3 4 5 6 7)
    };
    (reversed $at:ident < $count:ident, $body:block) => {
        each!($at < $count, $body, 7 6 5 4 3 2 1 0)
    };
    ($at:ident < $count:ident, $body:block, $($number:literal)*) => {$(
        if const { $number < $count } {
            let $at = $number % $count;
            $body
        }
    )*};
}
use each;

/// Calls the version of a kernel for this many states, or gives `None` if there is none.
macro_rules! for_states {
    ($kernel:ident::<$width:ident>($states:ident, $($rest:expr),*)) => {{
        use super::LANES;
        match $states.len() {
            8 => Some($kernel::<$width, 8, 1>($states, $($rest),*)),
            16 => Some($kernel::<$width, 16, { 16 / LANES }>($states, $($rest),*)),
            32 => Some($kernel::<$width, 32, { 32 / LANES }>($states, $($rest),*)),
            64 => Some($kernel::<$width, 64, { 64 / LANES }>($states, $($rest),*)),
            _ => None,
        }
    }};
}
use for_states;
