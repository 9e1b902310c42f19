//! What the terminal, `diff --html` and the server's pages show alike.

#![allow(missing_docs, reason = "it is internal, so only what needs a reason has a comment")]

pub mod diff;
pub mod html;
pub mod text;
pub mod units;
