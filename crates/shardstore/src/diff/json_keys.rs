//! The keys in which two JSON configs differ.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use shardstore_formats::parse_json;

use super::{Change, KeyChange};

type Object = Map<String, Value>;

/// `None` unless both are JSON objects.
pub(super) fn compare(old: &[u8], new: &[u8]) -> Option<Vec<KeyChange>> {
    let parse = |bytes| parse_json(bytes, |json| serde_json::from_slice::<Object>(json)).ok();
    let mut changes = Vec::new();
    walk("", &parse(old)?, &parse(new)?, &mut changes);
    Some(changes)
}

fn walk(prefix: &str, old: &Object, new: &Object, changes: &mut Vec<KeyChange>) {
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        match (old.get(key), new.get(key)) {
            (old, new) if old == new => {}
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                walk(&format!("{prefix}{key}."), old, new, changes);
            }
            (old, new) => changes.push(KeyChange {
                key: format!("{prefix}{key}"),
                change: Change::by_presence(old, new),
                old: old.cloned().unwrap_or_default(),
                new: new.cloned().unwrap_or_default(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_are_not_finite_are_told_apart() {
        let old = br#"{"a": NaN, "b": Infinity, "c": -Infinity, "d": NaN}"#;
        let new = br#"{"a": Infinity, "b": -Infinity, "c": -Infinity, "d": NaN}"#;
        let keys: Vec<_> = compare(old, new).unwrap().into_iter().map(|it| it.key).collect();
        assert_eq!(keys, ["a", "b"]);
    }
}
