//! The weights of a set in one form, and whether they are really there.

use shardstore_formats::{Format, Severity, quoted};

use super::{Tree, config};
use crate::findings::{Finding, Findings, counted};
use crate::names::{self, WeightName};
use crate::report::WeightSet;

/// A tensor of the model, whether it is one span or many pieces.
pub(super) struct Weight<'a> {
    pub name: &'a str,
    pub aliases: &'a [String],
    pub dtype: &'a str,
    pub shape: &'a [u64],
    /// The file that holds it, or its first piece.
    pub path: &'a str,
}

impl Weight<'_> {
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }

    pub fn finding(&self, severity: Severity, code: &str, message: String) -> Finding {
        Finding::new(severity, code, self.path, message).about(self.name)
    }
}

pub(super) fn of_set<'a>(tree: &Tree<'a>, set: &'a WeightSet) -> Vec<Weight<'a>> {
    if let Some(tensors) = &set.pieced {
        let weights = tensors.iter().filter(|tensor| !tensor.training_state).map(|it| {
            let path = &set.files[it.pieces.first().map_or(0, |piece| piece.file as usize)];
            Weight {
                name: &it.name,
                aliases: &it.aliases,
                dtype: &it.dtype,
                shape: &it.shape,
                path,
            }
        });
        return weights.collect();
    }
    let files = set.files.iter().filter_map(|path| tree.get(path));
    let spans = files.flat_map(|file| file.layout.tensors.iter().map(move |it| (&*file.path, it)));
    let weights = spans.map(|(path, it)| Weight {
        name: &it.name,
        aliases: &it.aliases,
        dtype: &it.dtype,
        shape: &it.shape,
        path,
    });
    weights.collect()
}

/// Reports the empty or flat placeholders that ZeRO-3 and FSDP leave when one rank saves without
/// gathering from the others.
pub(super) fn check_gathered(tree: &Tree, set: &WeightSet, findings: &mut Findings) {
    // An ONNX graph has empty constants for the inputs that it leaves out.
    if tree.get(&set.files[0]).is_some_and(|file| file.layout.format == Format::Onnx) {
        return;
    }
    let weights = of_set(tree, set);
    let is_mostly_empty = weights.iter().all(|it| it.shape.len() < 2)
        && 2 * weights.iter().filter(|it| it.shape == [0]).count() > weights.len();
    let is_stand_in = |weight: &&Weight| match weight.shape {
        [0] => is_mostly_empty || weight.name.ends_with(".weight"),
        [_] => weight.name.ends_with("flat_param") || config::is_embedding(weight.name),
        _ => false,
    };
    let stand_ins: Vec<&Weight> = weights.iter().filter(is_stand_in).collect();
    if let Some(first) = stand_ins.first() {
        let message = format!(
            "the weights were saved without being gathered from the ranks, leaving {} empty or flat, \
             such as {} of shape {:?}; save the full state dict, or use the ranks' own checkpoint",
            counted(stand_ins.len() as u64, "tensor"),
            quoted(first.name),
            first.shape
        );
        findings.push(first.finding(Severity::Error, "empty-weights", message));
        findings.extend_error("empty-weights", stand_ins.iter().map(|it| it.path.to_owned()));
    }
}

/// Reports the files that a loader takes for the whole model, and that hold no data.
pub(super) fn check_empty_files(tree: &Tree, findings: &mut Findings) {
    for file in tree.files().filter(|file| names::is_weight_file(&file.path)) {
        let (name, layout) = (WeightName::of_file(&file.path), &file.layout);
        if name.is_standard()
            && name.number.is_none()
            && matches!(layout.format, Format::Safetensors | Format::Torch)
            && layout.unaccounted().is_none()
            && layout.tensors.iter().all(|span| span.len == 0)
            && !findings.has(Severity::Error, "empty-weights", &file.path)
        {
            let message = "the file holds no weights, as when they are filtered out or not gathered \
                           before a save; save the model again";
            findings.error("empty-weights", &file.path, message);
        }
    }
}
