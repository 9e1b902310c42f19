//! Rules for the names of tensors, which several formats share.

use std::collections::HashMap;

/// The name of a tensor that was saved on its own.
pub(crate) const LONE_TENSOR: &str = "tensor";
/// Modules whose weights are tied to others. transformers drops these names when it saves.
const TIED_HEADS: &[&str] = &["lm_head", "embed_out", "proj_out", "output_projection"];

/// The sort key for the names of a tied tensor. The first in this order becomes its own name, so a
/// head's name is only an alias.
pub(crate) fn tied_rank(name: &str) -> bool {
    name.split('.').any(|part| TIED_HEADS.contains(&part))
}

/// Counts how often each name has been asked for.
#[derive(Default)]
pub(crate) struct UniqueNames(HashMap<String, u32>);

impl UniqueNames {
    /// The paths `a.b` and `a`, `b` are spelled alike, so the second becomes `a.b#2`.
    pub fn claim(&mut self, name: &str, suffix: &str) -> String {
        let plain = [name, suffix].concat();
        let mut candidate = plain.clone();
        while self.0.contains_key(&candidate) {
            let copy = self.0.entry(plain.clone()).or_default();
            *copy += 1;
            candidate = format!("{name}#{copy}{suffix}");
        }
        self.0.insert(candidate.clone(), 1);
        candidate
    }
}
