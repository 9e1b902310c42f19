//! Checks of real folders on disk.

mod assembled;
mod config;
mod deep;
mod hub;
mod manual;
mod model;
mod parts;
mod rivals;
mod scan;
mod sets;
mod shadow;
mod shards;
mod training;
mod unread;
