//! A diff as one page that needs nothing else.
//!
//! The table's rows travel as data, and the page's script draws a few hundred at a time, so a
//! model of very many tensors still opens. Names enter the page only as text.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::json;
use shardstore::diff::{Diff, DiffOptions, TensorChange};

use super::heat::{Heat, HeatMap};
use super::summary::{self, span};
use crate::page::escape;
use crate::units::{count, figure};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
const MOST_COLUMNS: u64 = 128;
const MOST_MODULES: usize = 300;
const MOST_SOURCES: usize = 4;
const MOST_ROW_RUNS: usize = 20;

pub fn write(path: &Path, diff: &Diff, options: &DiffOptions) -> io::Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    let title = inert(&format!("{} → {}", diff.old.name, diff.new.name));
    writeln!(out, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
    writeln!(out, r#"<meta http-equiv="Content-Security-Policy" content="{POLICY}">"#)?;
    writeln!(out, r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#)?;
    writeln!(out, "<title>{title}</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>")?;
    let expectation = summary::expectation(diff, options, 10);
    for sentence in summary::sentences(diff, options).into_iter().chain(expectation) {
        writeln!(out, "<p>{}</p>", inert(&sentence))?;
    }
    files(&mut out, diff)?;
    if let Some(map) = HeatMap::of(&diff.tensors, MOST_COLUMNS) {
        heat_map(&mut out, map)?;
    }
    if !diff.tensors.is_empty() {
        table(&mut out, &diff.tensors)?;
    }
    writeln!(out, "</html>")?;
    out.flush()
}

fn files(out: &mut impl Write, diff: &Diff) -> io::Result<()> {
    let changed = count(diff.files.len(), "file");
    let open = if diff.tensors.is_empty() { " open" } else { "" };
    writeln!(out, "<details{open}><summary>{changed} changed</summary><ul>")?;
    for file in &diff.files {
        write!(out, "<li>{}<ul>", inert(&summary::file(file)))?;
        for key in file.keys.iter().flatten() {
            write!(out, "<li>{}</li>", inert(&summary::key(key, 200)))?;
        }
        writeln!(out, "</ul></li>")?;
    }
    writeln!(out, "</ul></details>")
}

fn heat_map(out: &mut impl Write, mut map: HeatMap) -> io::Result<()> {
    let dropped = map.keep_hottest(MOST_MODULES);
    writeln!(out, "<h2>Relative L2 by layer and module</h2>")?;
    write!(out, r#"<div class="wide"><table id="heat"><tr><th>layer</th>"#)?;
    let per_tick = if map.columns.len() > 32 { 5 } else { 1 };
    for columns in map.columns.chunks(per_tick) {
        write!(out, r#"<th colspan="{}">{}</th>"#, columns.len(), columns[0].start())?;
    }
    for row in &map.rows {
        write!(out, "</tr>\n<tr><th>{}</th>", inert(&row.module))?;
        for (&cell, layers) in row.cells.iter().zip(&map.columns) {
            let (look, meaning) = match map.heat(cell) {
                Heat::Unchanged => (String::new(), "unchanged".into()),
                Heat::Level(level) => (
                    format!(r#" class="level" style="--level:{level:.2}""#),
                    figure(cell.and_then(|cell| cell.relative_l2())),
                ),
                Heat::Unmeasured => (r#" class="unmeasured""#.into(), "no figure".into()),
                Heat::Spoilt => (r#" class="spoilt""#.into(), "new NaN or Inf".into()),
            };
            let layers = span(*layers.start(), *layers.end());
            write!(out, r#"<td{look} title="layer {layers}: {meaning}"></td>"#)?;
        }
    }
    write!(out, "</tr></table></div>\n<p class=\"legend\">")?;
    if let Some([low, high]) = map.scale.map(|ends| ends.map(|end| figure(Some(end)))) {
        write!(out, r#"{low} <i class="scale"></i> {high} (log scale) "#)?;
    }
    write!(out, r#"<i></i> unchanged <i class="unmeasured"></i> no figure "#)?;
    writeln!(out, r#"<i class="spoilt"></i> new NaN or Inf</p>"#)?;
    if dropped > 0 {
        writeln!(out, "<p>Not shown: {}.</p>", count(dropped, "quieter module"))?;
    }
    Ok(())
}

fn table(out: &mut impl Write, tensors: &[TensorChange]) -> io::Result<()> {
    writeln!(out, "<h2>Changed tensors</h2>\n<noscript>The table needs JavaScript.</noscript>")?;
    writeln!(out, r#"<input id="filter" type="search" placeholder="Filter" aria-label="Filter">"#)?;
    writeln!(out, r#"<table id="tensors"><thead><tr></tr></thead><tbody></tbody></table>"#)?;
    write!(
        out,
        "<button id=\"more\" hidden></button>\n<script id=\"rows\" type=\"application/json\">["
    )?;
    for (at, tensor) in tensors.iter().enumerate() {
        let from = match &tensor.sources[..] {
            [] => tensor.from.as_ref().map(|name| format!("from {name}")),
            sources => Some(format!("from {}", summary::first_few(sources.iter(), MOST_SOURCES))),
        };
        let scales = (!tensor.scales.is_empty())
            .then(|| format!("with {}", summary::first_few(tensor.scales.iter(), MOST_SOURCES)));
        let form = Some(summary::form(tensor)).filter(|form| !form.is_empty());
        let notes: Vec<_> = [from, form, scales, summary::rows(tensor, MOST_ROW_RUNS)]
            .into_iter()
            .flatten()
            .collect();
        let values = tensor.values.as_deref().cloned().unwrap_or_default();
        // In the order of the script's columns.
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
            escape(&notes.join("; ")),
        ]);
        // With no `<` in it, the data cannot end its element.
        let row = row.to_string().replace('<', "\\u003c");
        writeln!(out, "{}{row}", if at == 0 { "" } else { "," })?;
    }
    writeln!(out, "]</script>\n<script>\n{SCRIPT}</script>")
}

/// For the text of an element.
fn inert(text: &str) -> String {
    escape(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
