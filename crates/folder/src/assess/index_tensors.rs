//! Compares the tensors that a shard index lists with those in its shards.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::iter;

use shardstore_formats::{Format, STORAGE_SUFFIX, Severity, ShardIndex, TensorSpan, quoted};

use crate::findings::{Finding, Findings};
use crate::inspect::Inspection;

/// `shards` has the file, if it is there, for each of the index's shards.
pub(super) fn check(
    index_path: &str,
    index: &ShardIndex,
    shards: &[Option<&Inspection>],
    findings: &mut Findings,
) {
    let is_parsed = |shard: &&Inspection| shard.layout.format != Format::Opaque;
    let parsed: BTreeMap<&str, &Inspection> = shards
        .iter()
        .flatten()
        .copied()
        .filter(is_parsed)
        .map(|shard| (shard.path.as_str(), shard))
        .collect();
    // Of a name that is listed twice, loaders see the last entry.
    let listed: HashMap<&str, usize> =
        index.weight_map.iter().map(|(name, shard)| (name.as_str(), *shard)).collect();

    // Lookups in so large a map miss the processor's cache, so they are skipped unless a name is
    // repeated.
    let has_repeats = listed.len() < index.weight_map.len();
    let mut expected: HashMap<&str, Vec<&str>> = HashMap::new();
    for (name, position) in &index.weight_map {
        if let Some(shard) =
            shards[*position].filter(|_| !has_repeats || listed[name.as_str()] == *position)
        {
            expected.entry(&shard.path).or_default().push(name);
        }
    }
    for (path, shard) in &parsed {
        let expected = expected.remove(path).unwrap_or_default();
        report_absent(index_path, shard, &expected, findings);
        let expected: HashSet<&str> = expected.into_iter().collect();
        for span in &shard.layout.tensors {
            if !span.name.ends_with(STORAGE_SUFFIX)
                && !all_names(span).any(|name| expected.contains(name) || listed.contains_key(name))
            {
                let message = format!(
                    "tensor {} is not in {}, so some loaders will skip it; add it there if the model needs it",
                    quoted(&span.name),
                    quoted(index_path)
                );
                findings.push(
                    Finding::new(Severity::Warning, "unlisted-tensor", *path, message)
                        .about(&span.name),
                );
            }
        }
    }

    let measurable = |shard: &Option<&Inspection>| {
        shard.filter(is_parsed).is_some_and(|shard| shard.layout.views.is_empty())
    };
    if let Some(claimed) = index.total_size.filter(|_| shards.iter().all(measurable)) {
        let spans = || parsed.values().flat_map(|shard| &shard.layout.tensors);
        let actual: u128 = spans().map(|span| u128::from(span.len)).sum();
        // Some writers count a tied tensor once for each of its names.
        let by_name: u128 =
            spans().map(|span| u128::from(span.len) * all_names(span).count() as u128).sum();
        if ![actual, by_name].contains(&claimed.into()) {
            let message = format!(
                "total_size says {claimed} bytes, but the tensors have {actual}; \
                 loaders ignore it, so correct it once you are sure that these are the right shards"
            );
            findings.warning("total-size", index_path, message);
        }
    }
}

fn report_absent(index_path: &str, shard: &Inspection, expected: &[&str], findings: &mut Findings) {
    let views = shard.layout.views.iter().map(String::as_str);
    let held: HashSet<&str> =
        shard.layout.tensors.iter().flat_map(all_names).chain(views).collect();
    for name in expected.iter().filter(|name| !held.contains(*name)) {
        let message = format!(
            "{} puts tensor {} in this shard, which lacks it; get the index and the shards from the same save",
            quoted(index_path),
            quoted(name)
        );
        findings.push(
            Finding::new(Severity::Error, "missing-tensor", &shard.path, message).about(name),
        );
    }
}

fn all_names(span: &TensorSpan) -> impl Iterator<Item = &str> {
    iter::once(&span.name).chain(&span.aliases).map(String::as_str)
}
