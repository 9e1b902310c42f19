//! Push, pull, lock objects and stores in a bucket. `scripts/test-bucket` runs the ignored tests.

mod bucket;
mod faults;
mod folders;
mod keys;
mod locks;
mod machine;
mod mock;
mod mount;
mod proxy;
mod servers;
mod tags;
mod traffic;
