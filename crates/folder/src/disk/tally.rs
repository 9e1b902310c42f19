//! Counts what should not be in a tensor, in pieces that can be joined.

use shardstore_formats::read_values;

/// Few enough elements to stay in the cache as `f64`, and whole ones of every dtype.
const VALUE_BATCH_BYTES: usize = 24 * 256;
/// Runs of zeros are measured exactly once they are longer than this.
const GRANULE_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub nans: u64,
    pub infinities: u64,
    /// In bytes.
    pub longest_zeros: u64,
    bytes: u64,
    leading_zeros: u64,
    trailing_zeros: u64,
}

impl Tally {
    /// Takes in the next whole elements of the tensor.
    pub fn scan(&mut self, dtype: &str, bytes: &[u8], scratch: &mut Vec<f64>) {
        bytes.chunks(GRANULE_BYTES).for_each(|granule| self.append(Self::of_zeros(granule)));
        let is_float = dtype.starts_with('F') || dtype == "BF16";
        for batch in bytes.chunks(VALUE_BATCH_BYTES).filter(|_| is_float) {
            scratch.clear();
            read_values(dtype, batch, scratch);
            if scratch.iter().fold(false, |found, value| found | !value.is_finite()) {
                self.nans += scratch.iter().filter(|value| value.is_nan()).count() as u64;
                self.infinities +=
                    scratch.iter().filter(|value| value.is_infinite()).count() as u64;
            }
        }
    }

    /// Joins the tally of the bytes that come next.
    pub fn append(&mut self, next: Self) {
        let joined = self.trailing_zeros + next.leading_zeros;
        if self.leading_zeros == self.bytes {
            self.leading_zeros = joined;
        }
        self.trailing_zeros =
            if next.trailing_zeros == next.bytes { joined } else { next.trailing_zeros };
        self.longest_zeros = self.longest_zeros.max(next.longest_zeros).max(joined);
        self.bytes += next.bytes;
        self.nans += next.nans;
        self.infinities += next.infinities;
    }

    fn of_zeros(granule: &[u8]) -> Self {
        let is_zero = |byte: &&u8| **byte == 0;
        Self {
            bytes: granule.len() as u64,
            leading_zeros: granule.iter().take_while(is_zero).count() as u64,
            trailing_zeros: granule.iter().rev().take_while(is_zero).count() as u64,
            ..Self::default()
        }
    }
}
