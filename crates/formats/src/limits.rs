//! What the parsers accept at most. Each limit lies well above what real models need.

/// Bytes in a safetensors header, as the format's own readers have it.
pub const SAFETENSORS_HEADER_BYTES: u64 = 100_000_000;
/// Bytes in a shard index.
pub const SHARD_INDEX_BYTES: u64 = 256 << 20;
/// Entries in a shard index.
pub const SHARD_INDEX_ENTRIES: usize = 4_000_000;
/// Tensors in one file, and entries in one zip.
pub const TENSORS: usize = 1_000_000;
/// Dimensions of one tensor.
pub const RANK: usize = 64;
/// Bytes in a GGUF key or tensor name, or in the path that names a tensor in a pickle.
pub const NAME_BYTES: usize = 4096;
/// Bytes in a GGUF header, in a zip's directory, and in the names and shapes of one pickle.
pub const TABLE_BYTES: u64 = 128 << 20;
/// Bytes in the pickle of a `torch.save` file.
pub const PICKLE_BYTES: u64 = 64 << 20;
/// Opcodes in a pickle. A tensor takes about 30.
pub const PICKLE_OPCODES: usize = 8_000_000;
/// Bytes in the `.metadata` of a distributed save, and in what is kept of it. A piece takes about 150.
pub const DCP_METADATA_BYTES: u64 = 512 << 20;
/// Opcodes in that `.metadata`. A piece takes about 70.
pub const DCP_METADATA_OPCODES: usize = 200_000_000;
/// Objects in any pickle. A piece of a distributed save takes about 15.
pub const PICKLE_OBJECTS: usize = 48_000_000;
/// Keys of a pickled object or dictionary that are searched for one that a format defines.
pub const FIELDS: usize = 256;
/// How many times its own size the strided views of a file may stand for.
pub const VIEW_GROWTH: u64 = 64;
/// Containers within containers in a pickle, and arrays within arrays in GGUF.
pub const NESTING: usize = 100;
