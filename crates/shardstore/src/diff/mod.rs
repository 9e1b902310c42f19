//! What changed between two revisions or folders.
