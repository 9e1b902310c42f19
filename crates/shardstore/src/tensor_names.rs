//! The ways in which one tensor's name differs between saves of a model.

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

#[cfg(test)]
mod tests {
    use super::*;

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
