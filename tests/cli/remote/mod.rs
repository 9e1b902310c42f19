//! `push`, `pull` and stores in a bucket.
