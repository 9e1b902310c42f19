//! What a tensor's name says, and the ways in which it differs between saves of a model.

use std::borrow::Cow;

/// What training wrappers put before a name, or inside it.
const WRAPPERS: [&str; 4] =
    ["module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"];

/// `name` without wrappers, and with `weight` and `bias` for the older `gamma` and `beta`.
pub(crate) fn canonical(name: &str) -> Cow<'_, str> {
    let is_plain = |part: &str| !WRAPPERS.contains(&part) && !matches!(part, "gamma" | "beta");
    if name.split('.').all(is_plain) {
        return name.into();
    }
    let mut parts: Vec<&str> = name.split('.').filter(|part| !WRAPPERS.contains(part)).collect();
    match parts.last_mut() {
        Some(last @ &mut "gamma") => *last = "weight",
        Some(last @ &mut "beta") => *last = "bias",
        _ => {}
    }
    parts.join(".").into()
}

/// `name` as a bare model would have it, where a model with a head puts `bert.` or the like first.
pub(crate) fn without_first_part(name: &str) -> Option<&str> {
    name.split_once('.').map(|(_, rest)| rest).filter(|rest| rest.contains('.'))
}

/// Whether the tensor is an optimiser's, in a file that also has the model.
pub(crate) fn is_of_optimizer(name: &str) -> bool {
    let keys =
        ["optimizer", "optimizers", "optimizer_state", "optimizer_states", "optimizer_state_dict"];
    name.split('.').next().is_some_and(|top| keys.contains(&top))
}

/// Whether a part of a name counts layers or experts.
pub(crate) fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the tensor is a table that is looked up by token or position.
pub(crate) fn is_embedding(name: &str) -> bool {
    name.split('.').any(|part| part.contains("emb") || matches!(part, "wte" | "wpe" | "shared"))
}

/// Whether the tensor is the output layer, which has a row per token.
pub(crate) fn is_output_head(name: &str) -> bool {
    name == "output.weight" || name.split('.').any(|part| matches!(part, "lm_head" | "embed_out"))
}

/// A key that sorts names as people count: `layers.9` before `layers.10`.
pub fn natural_key(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len() + 8);
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([1, u8::try_from(digits.len()).unwrap_or(u8::MAX)]);
            key.extend(digits);
        } else {
            key.extend(run);
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_value() {
        let mut names = ["h.10.a", "norm", "h.9.b.10", "h.9.b.2", "h.007.a", "h.0.a"];
        names.sort_by_key(|name| natural_key(name));
        assert_eq!(names, ["h.0.a", "h.007.a", "h.9.b.2", "h.9.b.10", "h.10.a", "norm"]);
    }

    #[test]
    fn wrappers_and_old_suffixes_fall_away() {
        assert_eq!(canonical("module._orig_mod.bert.norm.gamma"), "bert.norm.weight");
        assert_eq!(
            canonical("layers.0._checkpoint_wrapped_module.norm.beta"),
            "layers.0.norm.bias"
        );
        assert_eq!(canonical("beta.modules.weight"), "beta.modules.weight");
        assert_eq!(without_first_part("bert.pooler.weight"), Some("pooler.weight"));
        assert_eq!(without_first_part("pooler.weight"), None);
    }
}
