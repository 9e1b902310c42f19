//! A content-addressed, deduplicating store for model checkpoints.
