//! The one sentence that says what became of the weights.

use shardstore::diff::{Change, Diff, DiffOptions, Form, TensorChange};

use super::patterns::number;
use crate::units::count;

pub fn verdict(diff: &Diff, options: &DiffOptions) -> String {
    let weights = Vec::from_iter(diff.tensors.iter().filter(|tensor| !tensor.training_state));
    let is_whole_story = options.tensors.is_empty() && diff.unread_weights.is_empty();
    // A tensor that one side lacks may lie in what could not be read.
    let may_be_unread = !diff.unread_weights.is_empty()
        && weights.iter().all(|tensor| tensor.old.is_none() || tensor.new.is_none());
    let sentence = if diff.identical && !diff.unread_weights.is_empty() {
        "The files are the same, but parts are missing, so it cannot be told whether the weights are."
    } else if diff.identical {
        "Identical: every file is the same."
    } else if diff.same_weights && diff.tensors.is_empty() {
        "Same weights: only the sharding, the format, metadata or other files differ."
    } else if diff.same_weights {
        "Same weights: the training state differs, but not the model."
    } else if may_be_unread || weights.is_empty() && options.tensors.is_empty() {
        "The files differ, and it cannot be told whether the weights are the same."
    } else if !is_whole_story {
        "The weights differ."
    } else if weights.iter().all(|tensor| tensor.change == Change::Renamed) {
        "Only the names differ: every tensor has the same values."
    } else if weights.iter().all(|it| it.change == Change::Cast && is_exact_cast(it)) {
        "An exact cast: the new weights are the old ones in another dtype."
    } else {
        return of_conversion(&weights, options.values).unwrap_or("The weights differ.".into());
    };
    sentence.into()
}

/// `None` unless the tensors that are on both sides look like one model in two forms.
fn of_conversion(weights: &[&TensorChange], is_measured: bool) -> Option<String> {
    let (paired, alone): (Vec<&TensorChange>, Vec<_>) =
        weights.iter().partition(|it| it.old.is_some() && it.new.is_some());
    let has = |change| paired.iter().any(|it| it.change == change);
    let is_converted =
        paired.iter().any(|it| is_conversion(it)) || is_measured && has(Change::Cast);
    let kind = match (has(Change::Quantised), has(Change::Dequantised)) {
        _ if !is_converted => return None,
        (true, _) => "quantisation",
        (false, true) => "dequantisation",
        (false, false) => "conversion",
    };
    let (claim, reason) = if paired.iter().any(|it| has_other_layer(it)) {
        return None;
    } else if !is_measured && !has(Change::Modified) && !has(Change::Reshaped) {
        (format!("looks like a {kind}"), "the tensors pair up, but their values were not compared")
    } else if paired.iter().all(|it| is_lossless(it)) {
        (format!("is a lossless {kind}"), "every value is the same, in another dtype or place")
    } else if paired.iter().all(|it| is_lossless(it) || is_rounded(it)) {
        (format!("is a {kind}"), "the values differ by no more than rounding explains")
    } else {
        return None;
    };
    Some(match count(alone.len(), "tensor") {
        _ if alone.is_empty() => format!("It {claim}: {reason}."),
        alone => format!("The weights differ by {alone} on one side only. The rest {claim}."),
    })
}

pub fn is_conversion(tensor: &TensorChange) -> bool {
    matches!(tensor.change, Change::Rearranged | Change::Quantised | Change::Dequantised)
}

fn is_exact_cast(tensor: &TensorChange) -> bool {
    tensor.values.as_ref().is_some_and(|values| values.exact_cast == Some(true))
}

/// Whether no element of either side was left out. What a split leaves over is listed as removed.
fn is_compared_whole(tensor: &TensorChange) -> bool {
    let compared = tensor.values.as_ref().map(|values| values.compared_elements);
    let len = |form: &Option<Form>| {
        form.as_ref()?.shape.iter().try_fold(1u64, |len, &extent| len.checked_mul(extent))
    };
    compared == len(&tensor.new) && (tensor.layout.is_some() || compared == len(&tensor.old))
}

fn is_lossless(tensor: &TensorChange) -> bool {
    let is_equal = tensor.values.as_ref().is_some_and(|it| it.changed_elements == Some(0));
    tensor.change == Change::Renamed || is_equal && is_compared_whole(tensor)
}

fn is_rounded(tensor: &TensorChange) -> bool {
    tensor.values.as_ref().is_some_and(|it| it.within_rounding == Some(true))
        && is_compared_whole(tensor)
}

/// Whether values were seen to change in a way that no change of dtype explains.
pub fn is_beyond_rounding(tensor: &TensorChange) -> bool {
    tensor.values.as_ref().is_some_and(|values| {
        values.changed_elements > Some(0) && values.within_rounding != Some(true)
    })
}

/// Whether a tensor was paired with one from another layer. Pairs are found by content, so swapped
/// layers would otherwise go unnoticed.
pub fn has_other_layer(tensor: &TensorChange) -> bool {
    let layer = |name: &str| name.split('.').find_map(number);
    let layers = tensor.from.as_deref().and_then(layer).zip(layer(&tensor.name));
    layers.is_some_and(|(old, new)| old != new)
}
