//! A diff as one file that needs nothing else.
//!
//! The table's rows are embedded as data, and the page's script draws a few hundred at a time, so
//! that a model with very many tensors still opens. Names are inserted only as text.

use std::io;
use std::path::Path;

use maud::{PreEscaped, html};
use serde_json::json;
use shardstore::diff::{Diff, DiffOptions, TensorChange};

use super::{Assets, changes};
use crate::diff::summary;
use crate::text::escape;

const MOST_MODULES: usize = 300;
const MOST_UNEXPECTED: usize = 10;

pub fn write(path: &Path, diff: &Diff, options: &DiffOptions) -> io::Result<()> {
    let assets = Assets::new("", include_str!("report.js"));
    let title = format!("{} → {}", diff.old.name, diff.new.name);
    let mut sentences = summary::sentences(diff, options);
    sentences.extend(summary::expectation(diff, options, MOST_UNEXPECTED));
    let head = html! { meta http-equiv="Content-Security-Policy" content=(assets.policy); };
    let body = html! {
        main {
            h1 { (escape(&title)) }
            (changes::sentences(&sentences))
            (changes::files(diff, usize::MAX))
            (changes::heat_map(&diff.tensors, MOST_MODULES, |_| None))
            section hidden[diff.tensors.is_empty()] {
                h2 { "Changed tensors" }
                noscript { "The table needs JavaScript." }
                div.controls {
                    input #filter type="search" placeholder="Filter" aria-label="Filter";
                }
                table #tensors .list.sorted { thead { tr {} } tbody {} }
                button #more hidden {}
            }
        }
        script #rows type="application/json" {
            "["
            @for (at, tensor) in diff.tensors.iter().enumerate() {
                @if at > 0 { ",\n" }
                (row(tensor))
            }
            "]"
        }
    };
    std::fs::write(path, assets.document(&title, head, body).into_string())
}

/// In the order that the script expects.
fn row(tensor: &TensorChange) -> PreEscaped<String> {
    let values = tensor.values.as_deref().cloned().unwrap_or_default();
    let row = json!([
        escape(&tensor.name),
        escape(&tensor.set),
        tensor.change,
        values.changed_elements,
        values.changed_elements.map(|it| it as f64 / values.compared_elements as f64),
        values.relative_l2,
        values.max_abs,
        values.cosine,
        values.new_nan,
        values.new_inf,
        escape(&changes::notes(tensor)),
    ]);
    // With no `<` in it, the data cannot end its element.
    PreEscaped(row.to_string().replace('<', "\\u003c"))
}
