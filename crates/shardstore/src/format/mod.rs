//! The bytes of a store, as `docs/format.md` gives them. Nothing here does I/O, and everything
//! that is parsed is untrusted.

pub(crate) mod config;
pub(crate) mod notes;
pub(crate) mod pack;
pub(crate) mod parity;
pub(crate) mod recipe;
pub(crate) mod record;
pub(crate) mod revision;
pub(crate) mod segments;
pub(crate) mod tensor_map;
pub(crate) mod wire;
