//! A diff in words and figures, whatever shows them.

pub mod heat;
pub mod patterns;
pub mod summary;
pub mod verdict;
