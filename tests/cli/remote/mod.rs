//! Push, pull, lock objects and stores in a bucket. `scripts/test-bucket` runs the ignored tests.

mod bucket;
mod faults;
mod folders;
mod locks;
mod machine;
mod mount;
mod proxy;
mod tags;
mod traffic;
