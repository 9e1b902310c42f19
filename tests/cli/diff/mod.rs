//! What changed between two revisions or folders.

mod conversions;
mod pieces;
mod quantisations;
mod tensors;
mod values;
mod verdicts;
mod views;

use serde_json::Value;
use shardstore_fixtures::{Model, Tensor};

use crate::sandbox::Sandbox;

/// Saves the two as `old` and `new`, and commits them as `m@old` and `m@new`.
fn with_both(old: &Model, new: &Model) -> Sandbox {
    let sandbox = Sandbox::new();
    for (model, name) in [(old, "old"), (new, "new")] {
        model.save(&sandbox.path(name), model.tensors.len().min(2));
        sandbox.ok(&format!("commit {name} m --tag {name}"));
    }
    sandbox
}

fn model(tensors: impl IntoIterator<Item = Tensor>) -> Model {
    Model { tensors: tensors.into_iter().collect() }
}

/// `model` with the tensors whose name holds `part` trained a little.
fn tuned(model: &Model, part: &str) -> Model {
    model.map(|it| if it.name.contains(part) { it.stepped(1.0, 7) } else { it.clone() })
}

/// One line per changed tensor, as in "renamed b from a".
fn changes(diff: &Value) -> Vec<String> {
    let line = |tensor: &Value| {
        let from = tensor["from"].as_str().map(|name| format!(" from {name}")).unwrap_or_default();
        format!("{} {}{from}", tensor["change"].as_str().unwrap(), tensor["name"].as_str().unwrap())
    };
    diff["tensors"].as_array().unwrap().iter().map(line).collect()
}
