//! The parts of a diff that `diff --html` and the server's comparison share.

use maud::{Markup, html};
use shardstore::diff::{Diff, TensorChange};

use super::grid::{self, Cell, Grid};
use super::name;
use crate::diff::heat::HeatMap;
use crate::diff::summary::{self, first_few};
use crate::text::escape;
use crate::units::{count, grouped};

const MOST_COLUMNS: u64 = 128;
const MOST_SOURCES: usize = 4;
const MOST_ROW_RUNS: usize = 20;
const WIDEST_VALUE: usize = 200;

/// The verdict, and the sentences that follow it.
pub fn sentences(sentences: &[String]) -> Markup {
    html! {
        div.verdict {
            @for sentence in sentences {
                @let is_warning = sentence.starts_with("WARNING") || sentence.starts_with("FAILED");
                p.warning[is_warning] { (escape(sentence)) }
            }
        }
    }
}

/// At most `most` files, and as many keys of each.
pub fn files(diff: &Diff, most: usize) -> Markup {
    let rest = |len: usize| {
        html! {
            @if len > most { li.quiet { "and " (grouped((len - most) as u64)) " more" } }
        }
    };
    html! {
        @if !diff.files.is_empty() {
            details.files open[diff.tensors.is_empty()] {
                summary { (count(diff.files.len(), "file")) " changed" }
                ul {
                    @for file in diff.files.iter().take(most) {
                        li {
                            (escape(&summary::file(file)))
                            @if let Some(keys) = &file.keys {
                                ul {
                                    @for key in keys.iter().take(most) {
                                        li { code { (escape(&summary::key(key, WIDEST_VALUE))) } }
                                    }
                                    (rest(keys.len()))
                                }
                            }
                        }
                    }
                    (rest(diff.files.len()))
                }
            }
        }
    }
}

/// `link` gives the address of the tensors that match a pattern, if there is one.
pub fn heat_map(
    tensors: &[TensorChange],
    most_modules: usize,
    link: impl Fn(&str) -> Option<String>,
) -> Markup {
    let Some(mut map) = HeatMap::of(tensors, MOST_COLUMNS) else { return html! {} };
    let dropped = map.keep_hottest(most_modules);
    let rows = map.rows.iter().map(|row| {
        let cells = row.cells.iter().zip(&map.columns).map(|(&totals, layers)| {
            let layer = (layers.start() == layers.end()).then(|| layers.start().to_string());
            let pattern = row.pattern.replacen('*', layer.as_deref().unwrap_or("*"), 1);
            Cell { totals, link: totals.and_then(|_| link(&pattern)) }
        });
        let label = match link(&row.pattern) {
            Some(link) => html! { a href=(link) { (name(&row.module)) } },
            None => name(&row.module),
        };
        grid::Row { label, cells: cells.collect() }
    });
    let columns =
        map.columns.iter().map(|it| summary::span(*it.start(), *it.end()).replace('-', "–"));
    let grid = Grid {
        corner: "layer",
        columns: columns.collect(),
        rows: rows.collect(),
        scale: map.scale,
    };
    html! {
        h2 { "Relative L2 by layer and module" }
        (grid.render())
        @if dropped > 0 { p.quiet { "Not shown: " (count(dropped, "quieter module")) "." } }
    }
}

/// What there is to say of a tensor beside its figures.
pub fn notes(tensor: &TensorChange) -> String {
    let from = match &tensor.sources[..] {
        [] => tensor.from.as_ref().map(|name| format!("from {name}")),
        sources => Some(format!("from {}", first_few(sources.iter(), MOST_SOURCES))),
    };
    let scales = (!tensor.scales.is_empty())
        .then(|| format!("with {}", first_few(tensor.scales.iter(), MOST_SOURCES)));
    let form = Some(summary::form(tensor)).filter(|form| !form.is_empty());
    let notes = [from, form, scales, summary::rows(tensor, MOST_ROW_RUNS)];
    Vec::from_iter(notes.into_iter().flatten()).join("; ")
}
