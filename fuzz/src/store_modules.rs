// The library's private parsers, for a target to `include!` at its root. This keeps them out of
// the public API, and RocksDB out of the target.

#[path = "../../crates/shardstore/src/error.rs"]
mod error;
#[path = "../../crates/shardstore/src/format/mod.rs"]
mod format;
#[path = "../../crates/shardstore/src/id.rs"]
mod id;
#[path = "../../crates/shardstore/src/names.rs"]
mod names;

use error::{Error, Result};
use id::Id;
