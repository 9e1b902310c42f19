//! Files that are parts of one: a split GGUF model, or a file that was cut into bytes.

use std::collections::{BTreeMap, BTreeSet};

use shardstore_formats::{Format, format_by_name, quoted};

use super::Tree;
use crate::findings::{Findings, counted};
use crate::inspect::{Content, Inspection};
use crate::names::{self, BytePart, WeightName};

/// Compares the split keys in each GGUF file with its name, which llama.cpp uses to find the other
/// parts.
pub(super) fn check_split_names(tree: &Tree, findings: &mut Findings) {
    for file in tree.files() {
        let Some(split) = file.layout.split.filter(|split| split.count > 1) else {
            continue;
        };
        let (position, count) = (split.number + 1, split.count);
        let number = WeightName::of_file(&file.path).number;
        if number.is_none_or(|number| (number.position, number.count) != (Some(position), count)) {
            let message = format!(
                "this is file {position} of a model that was split into {count}, which its name does not say; \
                 put all of them here, and make this one's name end in -{position:05}-of-{count:05}.gguf"
            );
            findings.error("split-name", &file.path, message);
        }
    }
}

/// `files` are all that the names of a series promise.
pub(super) fn check_split_tensors(files: &[&Inspection], findings: &mut Findings) {
    let held: u64 = files.iter().map(|file| file.layout.tensors.len() as u64).sum();
    let mut promised = files.iter().filter_map(|file| Some((file, file.layout.split?.tensors?)));
    if !files.iter().any(|file| file.is_damaged())
        && let Some((file, tensors)) = promised.find(|&(_, tensors)| tensors != held)
    {
        let message = format!(
            "this file says that the model has {}, but its files have {held}; get them all from the same split",
            counted(tensors, "tensor")
        );
        findings.error("split-mismatch", &file.path, message);
    }
}

pub(super) fn check_byte_parts(tree: &Tree, findings: &mut Findings) {
    let mut wholes: BTreeMap<&str, Vec<(BytePart, &Inspection)>> = BTreeMap::new();
    for file in tree.files().filter(|file| matches!(file.content, Content::BytePart { .. })) {
        if let Some(part) = BytePart::of(&file.path) {
            wholes.entry(part.whole).or_default().push((part, file));
        }
    }
    for (whole, parts) in wholes {
        let name = quoted(names::split(whole).1);
        match shortfall(&parts) {
            Some(cause) if tree.get(whole).is_none() => {
                let message =
                    format!("this file was cut into parts, and {cause}; download them again");
                findings.error("missing-part", whole, message);
            }
            _ => {
                let message = format!(
                    "this is a part of {name}, which was cut into plain bytes; \
                     loaders need the parts joined in order, with `cat`"
                );
                findings.warning("byte-parts", &parts[0].1.path, message);
            }
        }
    }
}

fn shortfall(parts: &[(BytePart, &Inspection)]) -> Option<String> {
    let present: BTreeSet<u64> = parts.iter().map(|(part, _)| part.position).collect();
    let first = u64::from(!present.contains(&0));
    let promised = parts.iter().filter_map(|(part, _)| part.count).max().unwrap_or(0);
    let last = (*present.last()?).max(promised.saturating_sub(1 - first));
    if let Some(position) = (first..=last).find(|position| !present.contains(position)) {
        return Some(format!("part {position} is missing"));
    }
    if let Some((part, _)) = parts.iter().find(|(_, file)| file.size == 0) {
        return Some(format!("part {} is empty", part.position));
    }
    let size = parts.iter().fold(0, |size, (_, file)| file.size.saturating_add(size));
    let (part, opening) = parts.iter().find(|(part, _)| part.position == first)?;
    let has_header = matches!(format_by_name(part.whole), Format::Safetensors | Format::Gguf);
    match opening.content {
        Content::BytePart { whole_size: Some(needed) } if size < needed => {
            Some(format!("they have only {size} of its {needed} bytes"))
        }
        Content::BytePart { whole_size: None } if has_header => {
            Some("the first is missing or damaged".to_owned())
        }
        _ => None,
    }
}
