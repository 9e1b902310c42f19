//! Lists and checks model folders, for shardstore.
