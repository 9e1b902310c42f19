//! Borrows Python's buffers as slices, so that tensors are encoded and decoded in place.

#![allow(unsafe_code, reason = "pyo3 lends a buffer only cell by cell, and only under the GIL")]

use std::collections::BTreeMap;
use std::slice;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

/// Contiguous bytes that their owner can neither free nor move while this lives.
pub struct Buffer(PyBuffer<u8>);

impl FromPyObject<'_, '_> for Buffer {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let buffer = PyBuffer::get(&object)?;
        match buffer.is_c_contiguous() {
            true => Ok(Self(buffer)),
            false => Err(PyBufferError::new_err("the buffer is not contiguous")),
        }
    }
}

impl Buffer {
    pub fn bytes(&self) -> &[u8] {
        match self.0.len_bytes() {
            0 => &[],
            // SAFETY: The export keeps these bytes in place. As with any call that releases the GIL,
            // the caller must not write to them meanwhile, which the manual says.
            len => unsafe { slice::from_raw_parts(self.0.buf_ptr().cast(), len) },
        }
    }
}

/// Lends `buffers` to `fill` in order, each with its position, and as many at a time as do not
/// overlap. Tied weights do overlap.
pub fn fill_in_turns(
    buffers: &mut [Buffer],
    mut fill: impl FnMut(Vec<(usize, &mut [u8])>) -> PyResult<()>,
) -> PyResult<()> {
    let (mut turn, mut lent) = (Vec::new(), BTreeMap::new());
    for (position, Buffer(buffer)) in buffers.iter().enumerate() {
        let (start, len) = (buffer.buf_ptr().addr(), buffer.len_bytes());
        if len == 0 {
            continue;
        }
        if buffer.readonly() {
            return Err(PyBufferError::new_err("the buffer is read-only"));
        }
        if lent.range(..start + len).next_back().is_some_and(|(_, &end)| end > start) {
            fill(std::mem::take(&mut turn))?;
            lent.clear();
        }
        lent.insert(start, start + len);
        // SAFETY: As in `Buffer::bytes`. These are writable, no other slice of this turn overlaps
        // them, and `fill` cannot keep the slices of earlier turns.
        turn.push((position, unsafe { slice::from_raw_parts_mut(buffer.buf_ptr().cast(), len) }));
    }
    fill(turn)
}

/// Lends all of `buffers` to `work` at once. Fails if two of them overlap.
pub fn lend_together<R>(
    buffers: &mut [Buffer],
    work: impl FnOnce(Vec<&mut [u8]>) -> PyResult<R>,
) -> PyResult<R> {
    let (count, mut work, mut outcome) = (buffers.len(), Some(work), None);
    let filled = buffers.iter().filter(|buffer| !buffer.bytes().is_empty()).count();
    fill_in_turns(buffers, |turn| {
        if turn.len() < filled {
            return Err(PyBufferError::new_err("the buffers overlap"));
        }
        let mut all: Vec<&mut [u8]> =
            std::iter::repeat_with(Default::default).take(count).collect();
        turn.into_iter().for_each(|(position, bytes)| all[position] = bytes);
        outcome = work.take().map(|work| work(all)).transpose()?;
        Ok(())
    })?;
    Ok(outcome.expect("there is always a last turn"))
}
