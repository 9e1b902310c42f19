//! Checks of real folders on disk.

mod deep;
mod hub;
mod manual;
mod model;
mod scan;
mod sets;
mod shadow;
mod shards;
mod training;
