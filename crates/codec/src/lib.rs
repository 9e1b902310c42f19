//! Lossless chunk coding for shardstore.
