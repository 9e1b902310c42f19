//! Finds the tensors in checkpoint files: bytes in, tensor spans out.
//!
//! [`read_layout`] reads the header of a safetensors, torch, GGUF, numpy or ONNX file and returns a
//! [`Layout`]: where each tensor lies, and each [`Defect`] that was met. [`checkpoints`] puts
//! together the tensors that are spread over several files. [`ShardIndex`] reads the
//! JSON that ties shards together, and [`read_values`] turns a tensor's bytes into numbers.
//! All input is untrusted: nothing in it is run, and [`limits`] bounds what it can cost.
//!
//! ```
//! use std::io::Cursor;
//!
//! let header = br#"{"bias":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
//! let length = (header.len() as u64).to_le_bytes();
//! let file = [&length[..], header, &1.5f32.to_le_bytes()].concat();
//!
//! let size = file.len() as u64;
//! let layout = shardstore_formats::read_layout("a.safetensors", &mut Cursor::new(&file), size)?;
//! let bias = &layout.tensors[0];
//!
//! let mut values = Vec::new();
//! shardstore_formats::read_values(&bias.dtype, &file[bias.offset as usize..], &mut values);
//! assert_eq!(values, [1.5]);
//! # Ok::<(), std::io::Error>(())
//! ```

pub mod checkpoints;
mod contents;
mod dcp_metadata;
mod defect;
mod dtype;
mod gguf;
mod json;
mod layout;
pub mod limits;
mod names;
mod numpy;
mod onnx;
mod pickle;
mod pieces;
mod rank_layout;
mod recognise;
mod roles;
mod safetensors;
mod shard_index;
mod source;
mod torch;
mod values;
mod zip;

pub use contents::Contents;
pub use defect::{Defect, Severity, quoted};
pub use dtype::dtype_bits;
pub use json::parse_json;
pub use layout::{Format, Layout, STORAGE_SUFFIX, Split, TensorSpan};
pub use pieces::{Axis, Piece, PiecedTensor, Run, element_len};
pub use rank_layout::RankLayout;
pub use recognise::{format_by_name, read_layout};
pub use shard_index::{ShardIndex, ShardIndexError};
pub use values::read_values;
