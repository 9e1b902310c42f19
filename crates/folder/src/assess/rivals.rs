//! Files that a loader would pick over the ones meant, or would not find under their names.

use std::collections::HashMap;

use shardstore_formats::{Severity, quoted};

use super::{Placed, SameBytes, Tree};
use crate::findings::{Finding, Findings};
use crate::inspect::Content;
use crate::names::{self, WeightName};
use crate::report::WeightSet;

/// How much of two formats of one model is compared. The smallest tensors are taken first.
const SAMPLE_BYTES: u64 = 4 << 20;
const SAMPLE_TENSORS: usize = 256;

pub(super) fn check_renamed(tree: &Tree, findings: &mut Findings) {
    for file in tree.files().filter(|file| !matches!(file.content, Content::BytePart { .. })) {
        let Some(original) = names::original_path(&file.path) else {
            continue;
        };
        let name =
            WeightName::of_index(&original).unwrap_or_else(|| WeightName::of_file(&original));
        let wanted = quoted(names::split(&original).1);
        let message = if tree.get(&original).is_some() {
            format!(
                "this looks like a second copy of {wanted}, and loaders take either the original or both; \
                 keep the one that you mean, under that name"
            )
        } else if name.is_standard() || name.number.is_some() {
            format!("loaders look for {wanted}, and will not find it under this name; rename it")
        } else {
            continue;
        };
        findings.warning("renamed-file", &file.path, message);
    }
}

/// `models` are the sets of weights that are whole.
pub(super) fn check_preferred(
    tree: &Tree,
    models: &[&WeightSet],
    same_bytes: &mut SameBytes,
    findings: &mut Findings,
) {
    let name_of = |set: &WeightSet| match &set.shard_index {
        Some(index) => WeightName::of_index(index).map(|name| name.unsharded()),
        None => Some(WeightName::of_file(&set.files[0]).unsharded()),
    };
    let by_name: HashMap<String, &WeightSet> =
        models.iter().filter_map(|&set| Some((name_of(set)?, set))).collect();
    for (path, &set) in models.iter().filter_map(|set| Some((name_of(set)?, set))) {
        let name = WeightName::of_file(&path);
        let base = name.base.strip_prefix("pytorch_").unwrap_or(&name.base);
        let preferred = by_name.get(&names::join(name.folder, &format!("{base}.safetensors")));
        if name.extension == "bin"
            && name.is_standard()
            && let Some(preferred) = preferred
            && let Some(tensor) = differing_tensor(tree, set, preferred, same_bytes)
        {
            let message = format!(
                "tensor {} differs from that in {}, which loaders take instead of this file; \
                 keep only the weights that you mean",
                quoted(tensor),
                quoted(&preferred.files[0])
            );
            let finding =
                Finding::new(Severity::Warning, "shadowed-weights", &set.files[0], message);
            findings.push(finding.about(tensor));
        }
        if matches!(&*name.base, "model" | "pytorch_model")
            && let Some(adapter) = tree.named(name.folder, "adapter_config.json")
        {
            let message = format!(
                "transformers takes this folder for an adapter, and will not load {} as it is; \
                 keep the adapter and the full model in separate folders",
                quoted(&set.files[0])
            );
            findings.warning("shadowed-weights", &adapter.path, message);
        }
    }
}

/// Looks at all shapes, but only at a sample of the bytes, since a check reads little but headers.
fn differing_tensor<'a>(
    tree: &Tree<'a>,
    one: &WeightSet,
    other: &WeightSet,
    same_bytes: &mut SameBytes,
) -> Option<&'a str> {
    let spans = |set: &WeightSet| -> Vec<Placed<'a>> {
        let files = set.files.iter().filter_map(|path| tree.get(path));
        files.flat_map(|file| file.layout.tensors.iter().map(move |span| (file, span))).collect()
    };
    let others: HashMap<&str, Placed> =
        spans(other).into_iter().map(|placed| (&*placed.1.name, placed)).collect();
    let mut pairs: Vec<(Placed, Placed)> = (spans(one).into_iter())
        .filter_map(|placed| Some((placed, *others.get(&*placed.1.name)?)))
        .collect();
    if let Some(((_, span), _)) = pairs.iter().find(|(a, b)| a.1.shape != b.1.shape) {
        return Some(&span.name);
    }
    pairs.retain(|(a, b)| (&a.1.dtype, a.1.len) == (&b.1.dtype, b.1.len));
    pairs.sort_by_key(|(a, _)| a.1.len);
    let mut bytes = 0u64;
    let mut sample = pairs.into_iter().take(SAMPLE_TENSORS).take_while(|(a, _)| {
        bytes = bytes.saturating_add(a.1.len);
        bytes <= SAMPLE_BYTES
    });
    sample.find(|&(a, b)| !same_bytes(a, b)).map(|((_, span), _)| &*span.name)
}
