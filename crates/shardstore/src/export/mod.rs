//! Writes the tensors of a revision in a new shard layout.
