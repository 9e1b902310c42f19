//! Checks that today's code keeps the two promises of `docs/contributing.md`.
//!
//! Each release has a folder here, named by its commit, which `scripts/record-release` wrote from
//! that commit and which is never edited. Its `api.rs` uses every public Rust item, so a removed or
//! changed item stops this test from compiling.

#[allow(dead_code)]
#[path = "../cli/sandbox.rs"]
mod sandbox;

mod facts;
mod release;
mod running;
mod session;
mod side_by_side;
mod store;

#[path = "3394e77/api.rs"]
mod api_3394e77;
