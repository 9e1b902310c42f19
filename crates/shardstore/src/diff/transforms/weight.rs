//! A tensor together with its scales, read as the numbers that it stands for.

use std::ops::Range;

use shardstore_derive::{BlockSize, Span, block_size, dequantise};
use shardstore_formats::read_values;

use super::scales::Scales;
use crate::diff::contents::Contents;
use crate::{Result, Tensor};

/// The elements that are read at a time where only a part of them is kept.
const WINDOW_LEN: u64 = 1 << 20;

/// What rounding to `BF16` before and within a quantiser may add, as a share of a value.
const SHORT_FLOAT_ERROR: f32 = 1.0 / 100.0;

/// A block of values below this may have a scale that `F16` cannot hold.
const UNDERFLOW: f32 = 2e-4;

/// The bytes of each of the numbers that a weight is read as.
pub(in crate::diff) const NUMBER_LEN: u64 = 4;

#[derive(Clone)]
pub(in crate::diff) struct Weight<'a> {
    pub tensor: &'a Tensor,
    pub scales: Option<Scales<'a>>,
    block: BlockSize,
}

/// Some elements of a weight.
#[derive(Default)]
pub(in crate::diff) struct Numbers {
    pub values: Vec<f32>,
    /// How far quantising may have moved each value. Empty if the weight is not quantised.
    pub leeway: Vec<f32>,
}

impl<'a> Weight<'a> {
    /// `None` unless it holds floats, or codes whose values are known. `set` is sorted by name.
    pub fn of(tensor: &'a Tensor, set: &'a [Tensor]) -> Option<Self> {
        let block = match &*tensor.dtype {
            "F8_E4M3FNUZ" | "F8_E5M2FNUZ" => BlockSize { elements: 1, bytes: 1 },
            // The numbers are `f32`, which would hide a change in the last bits.
            "F64" => return None,
            dtype => block_size(dtype)?,
        };
        let weight = Self { tensor, scales: Scales::of(tensor, set), block };
        let count = tensor.shape.iter().try_fold(1u64, |count, &len| count.checked_mul(len));
        let has_values = weight.scales.is_some() || !matches!(&*tensor.dtype, "I8" | "U8");
        (has_values && tensor.bytes > 0 && count == Some(weight.len())).then_some(weight)
    }

    pub fn len(&self) -> u64 {
        self.tensor.bytes / self.block.bytes as u64 * self.block.elements as u64
    }

    pub fn has_blocks(&self) -> bool {
        self.block.elements > 1
    }

    pub fn is_quantised(&self) -> bool {
        self.has_blocks() || self.scales.is_some()
    }

    pub fn scale_tensors(&self) -> impl Iterator<Item = &'a Tensor> {
        self.scales.iter().flat_map(Scales::tensors)
    }

    pub fn read(&self, side: &Contents, elements: Range<u64>) -> Result<Numbers> {
        let (dtype, block_len) = (&*self.tensor.dtype, self.block.elements as u64);
        let blocks = elements.start / block_len..elements.end.div_ceil(block_len);
        let block_bytes = self.block.bytes as u64;
        let bytes =
            side.read_tensor(self.tensor, blocks.start * block_bytes..blocks.end * block_bytes)?;
        let (mut values, mut leeway) = (Vec::new(), Vec::new());
        if !dequantise(dtype, &bytes, &mut values) {
            let mut wide = Vec::new();
            read_values(dtype, &bytes, &mut wide);
            values.extend(wide.into_iter().map(|value| value as f32));
        }
        if let Some(scales) = &self.scales {
            let (share, least) = rounding_of_code(dtype);
            leeway.resize(values.len(), 0.0);
            scales.for_each_run(side, elements, |run, scale, zero_point| {
                for (value, leeway) in values[run.clone()].iter_mut().zip(&mut leeway[run]) {
                    let code = *value - zero_point;
                    *value = code * scale;
                    *leeway = (code.abs() * (share + SHORT_FLOAT_ERROR) + least) * scale.abs();
                }
            })?;
        } else if self.has_blocks() {
            let share = rounding_of_block(dtype);
            for block in values.chunks(self.block.elements) {
                let largest = block.iter().fold(0.0, |largest, value| value.abs().max(largest));
                leeway.resize(leeway.len() + block.len(), largest * share + UNDERFLOW);
            }
            for numbers in [&mut values, &mut leeway] {
                numbers.truncate((elements.end - blocks.start * block_len) as usize);
                numbers.drain(..(elements.start % block_len) as usize);
            }
        }
        Ok(Numbers { values, leeway })
    }

    /// Appends the elements of a span, which counts [`NUMBER_LEN`] bytes for each. Their leeway is
    /// appended even if it is zero.
    pub fn gather(&self, side: &Contents, span: Span, out: &mut Numbers) -> Result<()> {
        let end = span.extent().end / NUMBER_LEN;
        let (mut window, mut numbers) = (0..0, Numbers::default());
        for run in span.runs().map(|run| run.start / NUMBER_LEN..run.end / NUMBER_LEN) {
            if run.end > window.end {
                window = run.start..run.end.max(end.min(run.start + WINDOW_LEN));
                numbers = self.read(side, window.clone())?;
            }
            let within = (run.start - window.start) as usize..(run.end - window.start) as usize;
            out.values.extend(&numbers.values[within.clone()]);
            out.leeway.extend(numbers.leeway.get(within).unwrap_or_default());
            out.leeway.resize(out.values.len(), 0.0);
        }
        Ok(())
    }
}

/// Half the distance between neighbouring codes: as a share of a code, and at the least.
fn rounding_of_code(dtype: &str) -> (f32, f32) {
    match dtype {
        "I8" | "U8" => (0.0, 0.51),
        _ if dtype.starts_with("F8_E4M3") => (1.0 / 16.0, 1.0 / 1000.0),
        _ => (1.0 / 8.0, 1.0 / 100_000.0),
    }
}

/// The error that a block type may have, as a share of the block's largest value.
///
/// Most quantisers search for a scale, and clip a value if that serves the others. So these are not
/// half a step, but have room above what llama.cpp gives with and without an importance matrix.
fn rounding_of_block(dtype: &str) -> f32 {
    match dtype {
        "Q8_0" => 0.01,
        "Q6_K" => 0.1,
        "Q5_0" | "Q5_1" | "Q5_K" => 0.2,
        "Q3_K" => 0.8,
        "Q2_K" => 1.6,
        _ => 0.4,
    }
}
