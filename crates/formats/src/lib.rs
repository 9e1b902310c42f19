//! Finds the tensors in checkpoint files, for shardstore.
