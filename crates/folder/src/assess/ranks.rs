//! Series with a file for each rank. Each file is a weight set, and the model needs them all.

use std::collections::{BTreeMap, HashSet};

use super::{Tree, config};
use crate::findings::{Findings, first_few};
use crate::inspect::Inspection;
use crate::names::{self, RankName};

type Series<'a> = Vec<(RankName<'a>, &'a Inspection)>;

/// `claimed` are the files that a shard index or a checkpoint's own metadata already covers.
pub(super) fn check(tree: &Tree, claimed: &HashSet<&str>, findings: &mut Findings) {
    let mut all: BTreeMap<Vec<&str>, Series> = BTreeMap::new();
    for file in tree.files().filter(|file| !claimed.contains(&*file.path)) {
        if names::is_any_weight_file(&file.path)
            && !names::is_training_state(&file.path)
            && let Some(name) = RankName::of(&file.path)
        {
            all.entry(name.pattern.clone()).or_default().push((name, file));
        }
    }
    for series in all.values().filter(|series| is_of_ranks(series)) {
        check_series(tree, series, findings);
    }
}

fn is_of_ranks(series: &Series) -> bool {
    series.iter().any(|(name, file)| {
        let is_adapter = || file.layout.tensors.iter().any(|span| span.name.contains("lora"));
        let follows_the_first = name.ranks == [1] && name.is_in_file_name() && !is_adapter();
        name.is_certain
            || name.ranks.iter().all(|&rank| rank == 0)
            || (follows_the_first && name.pattern[0].contains("rank"))
    })
}

fn check_series(tree: &Tree, series: &Series, findings: &mut Findings) {
    let (name, first) = &series[0];
    let highest = |axis: usize| series.iter().map(|(name, _)| name.ranks[axis]).max().unwrap_or(0);
    let mut extents: Vec<u64> =
        (0..name.ranks.len()).map(|axis| highest(axis).saturating_add(1)).collect();
    if let [extent] = &mut extents[..] {
        *extent = name.count.or_else(|| implied_count(tree, first)).unwrap_or(0).max(*extent);
    }
    let count = extents.iter().fold(1u64, |count, &extent| count.saturating_mul(extent));
    let present: HashSet<&[u64]> = series.iter().map(|(name, _)| &name.ranks[..]).collect();
    let missing = count.saturating_sub(present.len() as u64);
    if missing == 0 {
        return note_parts(first, count, findings);
    }
    let ranks_at = |mut number: u64| -> Vec<u64> {
        let digit = |extent: &u64| (number % extent, number /= extent).0;
        extents.iter().map(digit).collect()
    };
    let absent = (0..count).map(ranks_at).filter(|ranks| !present.contains(&ranks[..]));
    let absent = absent.map(|ranks| name.sibling(&ranks));
    let message = format!(
        "the model was saved by at least {count} ranks, and the files of {missing} cannot be found: {}; \
         copy them from the machines that saved them",
        first_few(absent.clone(), missing)
    );
    findings.error("missing-rank", &absent.clone().next().unwrap_or_default(), message);
    findings.extend_error("missing-rank", absent);
}

pub(super) fn note_parts(first: &Inspection, count: u64, findings: &mut Findings) {
    if count > 1 {
        let message = format!(
            "this is one of {count} files that each hold one rank's part of the model; \
             they are compared and exported rank by rank, and not joined"
        );
        findings.note("rank-files", &first.path, message);
    }
}

/// How many ranks there must be, by the config or by the share of a tensor that this one has.
fn implied_count(tree: &Tree, file: &Inspection) -> Option<u64> {
    let matrix = |is_wanted: &dyn Fn(&str) -> bool| {
        let span = file.layout.tensors.iter().find(|span| is_wanted(&span.name))?;
        <[u64; 2]>::try_from(&span.shape[..]).ok()
    };
    let (folder, name) = names::split(&file.path);
    if name.starts_with("consolidated.") {
        // In Meta's models this matrix is square, and its rows are divided among the ranks.
        let [rows, columns] = matrix(&|name| name.ends_with("attention.wq.weight"))?;
        return columns.checked_div(rows).filter(|_| columns.is_multiple_of(rows));
    }
    let config = tree.config(folder)?;
    config.world_size.or_else(|| {
        let [rows, _] = matrix(&config::is_embedding)?;
        // Rounded to the nearest, since the rows may be padded.
        config.vocab_size?.saturating_add(rows / 2).checked_div(rows)
    })
}
