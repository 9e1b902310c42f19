//! torch and GGUF files, `commit --each` and `forget --files`.
