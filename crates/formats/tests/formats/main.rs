//! The parsers, on files that real packages wrote and on files that nothing should write.

mod any_format;
mod dcp;
mod files;
mod folders;
mod gguf;
mod names;
mod numpy;
mod onnx;
mod pickle;
mod safetensors;
mod shard_index;
mod single_file;
mod stored_zip;
mod torch;
mod unaccounted;
mod values;
mod zero;
