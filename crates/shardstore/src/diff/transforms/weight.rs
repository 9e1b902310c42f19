//! A tensor together with its scales, read as the numbers that it stands for.

use std::ops::Range;

use shardstore_derive::{BlockSize, Span, block_size, dequantise};
use shardstore_formats::read_values;

use super::rounding::{self, Numbers};
use super::scales::Scales;
use crate::diff::contents::Contents;
use crate::{Result, Tensor};

/// The elements that are read at a time where only a part of them is kept.
const WINDOW_LEN: u64 = 1 << 20;

/// The bytes of each of the numbers that a weight is read as.
pub(in crate::diff) const NUMBER_LEN: u64 = 4;

#[derive(Clone)]
pub(in crate::diff) struct Weight<'a> {
    pub tensor: &'a Tensor,
    pub scales: Option<Scales<'a>>,
    block: BlockSize,
}

impl<'a> Weight<'a> {
    /// `None` unless it holds floats, or codes whose values are known. `set` is sorted by name.
    pub fn of(tensor: &'a Tensor, set: &'a [Tensor]) -> Option<Self> {
        let block = match &*tensor.dtype {
            "F8_E4M3FNUZ" | "F8_E5M2FNUZ" => BlockSize { elements: 1, bytes: 1 },
            // Weights are read as `f32`, which would hide a change in the last bits of an `F64`.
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
        let (mut values, mut bounds) = (Vec::new(), None);
        if !dequantise(dtype, &bytes, &mut values) {
            let mut wide = Vec::new();
            read_values(dtype, &bytes, &mut wide);
            values.extend(wide.into_iter().map(|value| value as f32));
        }
        if let Some(scales) = &self.scales {
            let (mut leeways, leeway_of) = (vec![0.0; values.len()], rounding::of_code(dtype));
            scales.for_each_run(side, elements, |run, scale, zero_point| {
                for (value, leeway) in values[run.clone()].iter_mut().zip(&mut leeways[run]) {
                    let code = *value - zero_point;
                    (*value, *leeway) = (code * scale, leeway_of(code) * scale.abs());
                }
            })?;
            let bound =
                |sign: f32| values.iter().zip(&leeways).map(|(it, by)| it + sign * by).collect();
            bounds = Some([bound(-1.0), bound(1.0)]);
        } else if self.has_blocks() {
            let [lows, highs] =
                bounds.insert(rounding::of_blocks(dtype, self.block.elements, &values));
            for numbers in [&mut values, lows, highs] {
                numbers.truncate((elements.end - blocks.start * block_len) as usize);
                numbers.drain(..(elements.start % block_len) as usize);
            }
        }
        Ok(Numbers { values, bounds })
    }

    /// Appends the elements of a span, which counts [`NUMBER_LEN`] bytes for each.
    pub fn gather(&self, side: &Contents, span: Span, out: &mut Numbers) -> Result<()> {
        let end = span.extent().end / NUMBER_LEN;
        let (mut window, mut numbers) = (0..0, Numbers::default());
        for run in span.runs().map(|run| run.start / NUMBER_LEN..run.end / NUMBER_LEN) {
            if run.end > window.end {
                window = run.start..run.end.max(end.min(run.start + WINDOW_LEN));
                numbers = self.read(side, window.clone())?;
            }
            let within = (run.start - window.start) as usize..(run.end - window.start) as usize;
            out.append(&numbers, within);
        }
        Ok(())
    }
}
