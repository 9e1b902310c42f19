//! Runs the real binary on real stores, as a user does. One test binary keeps linking short.

mod sandbox;

mod diff;
mod export;
mod hub;
mod reliability;
mod remote;
mod round_trip;
mod training;
