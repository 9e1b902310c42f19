//! A recipe: makes a chunk from other chunks, by gathering their bytes and running a program.

use shardstore_codec::MAX_CHUNK_LEN;

use super::wire::{Cursor, Put};

/// The most chunks that one recipe may draw on.
pub(crate) const MAX_SOURCES: u32 = 1 << 10;
/// The most bytes that those chunks may have together, and that may be gathered from them.
pub(crate) const MAX_SOURCE_BYTES: u64 = 128 << 20;
const MAX_INPUTS: u32 = 16;
const MAX_LISTING_LEN: usize = 16 << 20;

/// Copies `count` stretches of `len` bytes each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stretches {
    pub from: u32,
    pub to: u32,
    pub len: u32,
    pub count: u32,
    pub from_stride: u32,
    pub to_stride: u32,
}

impl Stretches {
    /// `None` if a stretch lies outside `source` or `out`.
    pub fn copy(&self, source: &[u8], out: &mut [u8]) -> Option<()> {
        // Transposed tensors are copied element by element. A constant length avoids a call to
        // `memcpy` for each.
        match self.len {
            2 => self.copy_each(2, source, out),
            4 => self.copy_each(4, source, out),
            len => self.copy_each(len as usize, source, out),
        }
    }

    #[inline(always)]
    fn copy_each(&self, len: usize, source: &[u8], out: &mut [u8]) -> Option<()> {
        let (mut from, mut to) = (self.from as usize, self.to as usize);
        for _ in 0..self.count {
            out.get_mut(to..to + len)?.copy_from_slice(source.get(from..from + len)?);
            (from, to) = (from + self.from_stride as usize, to + self.to_stride as usize);
        }
        Some(())
    }
}

/// One buffer for the program. Bytes that nothing is copied to are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Input {
    pub len: u32,
    /// Each with the number of the source that it copies from.
    pub copies: Vec<(u32, Stretches)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recipe {
    pub inputs: Vec<Input>,
    /// Without one, the first input is the output.
    pub program: Vec<u8>,
    /// The bytes of the output before and after the chunk, since programs make whole rows or blocks.
    pub margins: [u32; 2],
}

impl Recipe {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut listing = Vec::new();
        listing.put_number(self.inputs.len() as u64);
        for input in &self.inputs {
            listing.put_number(input.len.into());
            listing.put_number(input.copies.len() as u64);
            let mut previous = [0; 7];
            for &(source, it) in &input.copies {
                let fields =
                    [source, it.from, it.to, it.len, it.count, it.from_stride, it.to_stride];
                for (field, previous) in fields.into_iter().zip(&mut previous) {
                    let step = field.wrapping_sub(std::mem::replace(previous, field)) as i32;
                    listing.put_number((((step << 1) ^ (step >> 31)) as u32).into());
                }
            }
        }
        let packed = zstd::bulk::compress(&listing, 3).ok().filter(|it| it.len() < listing.len());
        let mut out = Vec::new();
        self.margins.iter().for_each(|&margin| out.put_number(margin.into()));
        out.put_number(listing.len() as u64);
        let stored = packed.unwrap_or(listing);
        out.put_number(stored.len() as u64);
        [out, stored, self.program.clone()].concat()
    }

    pub fn parse(payload: &[u8]) -> Option<Self> {
        let mut bytes = Cursor(payload);
        let margins = [bytes.small_number()?, bytes.small_number()?];
        let listing_len =
            Some(bytes.small_number()? as usize).filter(|it| *it <= MAX_LISTING_LEN)?;
        let stored_len = bytes.small_number()? as usize;
        let (stored, program) = bytes.0.split_at_checked(stored_len)?;
        let listing = match stored_len == listing_len {
            true => stored.to_vec(),
            false => zstd::bulk::decompress(stored, listing_len).ok()?,
        };
        let inputs = Cursor(&listing).counted(MAX_INPUTS, |bytes| {
            let (len, count, mut fields) =
                (bytes.small_number()?, bytes.small_number()?, [0u32; 7]);
            let copies = (0..count).map(|_| {
                for field in &mut fields {
                    let step = bytes.small_number()?;
                    *field = field.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
                }
                let [source, from, to, len, count, from_stride, to_stride] = fields;
                Some((source, Stretches { from, to, len, count, from_stride, to_stride }))
            });
            Some(Input { len, copies: copies.collect::<Option<_>>()? })
        })?;
        Some(Self { inputs, program: program.to_vec(), margins })
    }

    /// The inputs, from the decoded `sources`. `None` if they do not fit or would be too large.
    pub fn gather(&self, sources: &[Vec<u8>]) -> Option<Vec<Vec<u8>>> {
        let total: u64 = self.inputs.iter().map(|input| u64::from(input.len)).sum();
        let fill = |input: &Input| {
            let (mut out, mut room) = (vec![0; input.len as usize], u64::from(input.len));
            for (source, stretches) in &input.copies {
                room =
                    room.checked_sub(u64::from(stretches.len.max(1)) * u64::from(stretches.count))?;
                stretches.copy(sources.get(*source as usize)?, &mut out)?;
            }
            Some(out)
        };
        (total <= MAX_SOURCE_BYTES).then(|| self.inputs.iter().map(fill).collect())?
    }

    /// The chunk of `len` bytes, from what [`Self::gather`] gave.
    pub fn finish(&self, mut inputs: Vec<Vec<u8>>, len: usize) -> Option<Vec<u8>> {
        let [before, after] = self.margins.map(|margin| margin as usize);
        let output_len = Some(before + len + after).filter(|it| *it <= MAX_CHUNK_LEN)?;
        let mut output = match self.program.is_empty() {
            true => std::mem::take(inputs.first_mut()?),
            false => {
                let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
                shardstore_derive::run(&self.program, &inputs, output_len).ok()?
            }
        };
        (output.len() == output_len).then(|| {
            output.truncate(before + len);
            output.drain(..before);
            output
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns() -> Recipe {
        let column =
            |from, to| Stretches { from, to, len: 1, count: 3, from_stride: 2, to_stride: 1 };
        let input = Input { len: 7, copies: vec![(1, column(1, 0)), (0, column(0, 4))] };
        Recipe { inputs: vec![input], program: Vec::new(), margins: [1, 0] }
    }

    #[test]
    fn the_bytes_of_a_recipe_are_pinned() {
        let bytes = [1, 0, 17, 17, 1, 7, 2, 2, 2, 0, 2, 6, 4, 2, 1, 1, 8, 0, 0, 0, 0];
        assert_eq!(columns().to_bytes(), bytes);
        let recipe = Recipe::parse(&bytes).unwrap();
        let inputs = recipe.gather(&[b"abcdef".into(), b"ABCDEF".into()]).unwrap();
        assert_eq!(recipe.finish(inputs, 6).unwrap(), b"DF\0ace");
    }

    #[test]
    fn no_change_to_a_recipe_panics() {
        let bytes = columns().to_bytes();
        let mut refused = 0;
        for (at, value) in (0..bytes.len()).flat_map(|at| [0, 1, 9, 127, 255].map(|it| (at, it))) {
            let mut bytes = bytes.clone();
            bytes[at] = value;
            let made = Recipe::parse(&bytes)
                .and_then(|it| it.finish(it.gather(&[vec![1; 6], vec![2; 6]])?, 6));
            refused += usize::from(made.is_none());
        }
        assert!(refused > 40, "{refused}");
    }
}
