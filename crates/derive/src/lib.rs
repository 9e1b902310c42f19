//! Predicts a tensor from the tensors that it was made from.
//!
//! A [`Finder`] looks among candidate tensors for a target's source, and gives a [`Derivation`].
//! For a range of the target, that names the bytes to gather and writes a program. [`run`] turns
//! the program and those bytes into a prediction, which is the same on every processor. It is only
//! a prediction: compare it with the target, and code what differs.
//!
//! ```
//! use shardstore_derive::{cast_program, run};
//!
//! let program = cast_program("F32", "BF16").unwrap();
//! assert_eq!(run(&program, &[&1.5f32.to_le_bytes()], 2)?, [0xc0, 0x3f]);
//! # Ok::<(), shardstore_derive::Error>(())
//! ```

pub mod adam;
mod blocks;
mod derivation;
mod dtype;
mod find;
mod program;
mod scaling;
mod tensors;
mod view;

pub use derivation::{Derivation, Kind, Values};
pub use dtype::{BlockSize, block_size, dequantise};
pub use find::{Finder, Purpose};
pub use program::{Error, MAX_ELEMENTS, MAX_INPUTS, cast_program, run};
pub use tensors::{Span, Tensor, Tensors};
