//! `import` against a mock Hub, and `serve` against plain sockets. All of it stays on loopback.

mod bad_hub;
mod from_cache;
mod import;
pub mod mock;
mod pages;
mod serve;
mod serve_under_load;
pub mod served;
mod tokens;
mod uploads;
mod upstream;
mod watching;
mod whole_cache;
