//! zstd, for bytes that are not an array of numbers. Each thread keeps its contexts.

use std::cell::RefCell;

use zstd::zstd_safe::{CCtx, DCtx, compress_bound};

use crate::DecodeError;
use crate::scratch::Scratch;

/// One frame.
pub(crate) fn compress(data: &[u8], level: i32) -> Option<Scratch<u8>> {
    thread_local!(static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create()));
    let mut frame = Scratch::new(compress_bound(data.len()));
    let len = CONTEXT.with_borrow_mut(|zstd| zstd.compress(&mut frame[..], data, level)).ok()?;
    frame.truncate(len);
    Some(frame)
}

/// Fills `chunk`, which is all the memory that a frame gets whatever it claims.
pub(crate) fn decompress(frame: &[u8], chunk: &mut [u8]) -> Result<(), DecodeError> {
    thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
    match CONTEXT.with_borrow_mut(|zstd| zstd.decompress(chunk, frame)) {
        Ok(len) if len == chunk.len() => Ok(()),
        Ok(_) => Err(DecodeError("the zstd frame is too short")),
        Err(_) => Err(DecodeError("the zstd frame is not valid")),
    }
}
