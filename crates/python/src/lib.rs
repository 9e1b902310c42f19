//! `shardstore._native`: the library, as the Python package in `python/` calls it.
//!
//! Reports cross over as the JSON that the command prints. Defaults, documentation and types are on
//! the Python side.

mod buffers;
mod call;
mod draft;
mod fork;
mod live;
mod options;
mod snapshot;
mod store;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::draft::{Draft, DraftPart};
    #[pymodule_export]
    use crate::fork::{after_fork_in_child, before_fork};
    #[pymodule_export]
    use crate::live::{Follower, Publisher};
    #[pymodule_export]
    use crate::options::{parse_duration, parse_size};
    #[pymodule_export]
    use crate::snapshot::{Snapshot, Tensor};
    #[pymodule_export]
    use crate::store::{Store, check};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
