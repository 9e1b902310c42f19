//! The parsers, on files that real packages wrote and on files that nothing should write.

mod any_format;
mod files;
mod gguf;
mod pickle;
mod safetensors;
mod shard_index;
mod stored_zip;
mod torch;
mod values;
