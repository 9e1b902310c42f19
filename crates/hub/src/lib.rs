//! Hugging Face Hub import and a Hub-compatible server for shardstore.
