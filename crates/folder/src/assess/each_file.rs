//! What is wrong with each file in itself.

use std::collections::HashSet;

use shardstore_formats::Severity;

use super::Tree;
use crate::findings::{Finding, Findings};
use crate::inspect::{Content, Inspection};
use crate::names::{self, CHECKOUT_MARKER};
use crate::report::WeightSet;

/// `models` are the sets of weights that are whole.
pub(super) fn check(tree: &Tree, models: &[&WeightSet], findings: &mut Findings) {
    let is_preferred = |set: &&&WeightSet| names::is_preferred(&set.files[0]);
    let served: HashSet<&str> =
        models.iter().filter(is_preferred).map(|set| names::split(&set.name).0).collect();
    for file in tree.files() {
        let is_passed_over = names::is_passed_over(&file.path, |folder| served.contains(folder));
        check_file(file, is_loaded(&file.path) && !is_passed_over, findings);
    }
}

fn check_file(file: &Inspection, is_loaded: bool, findings: &mut Findings) {
    let path = &file.path;
    for defect in &file.layout.defects {
        // An LFS pointer in place of a picture or a second format does not stop the model from
        // loading.
        let harmless = defect.code == "lfs-pointer" && !is_loaded;
        let severity = if harmless { Severity::Warning } else { defect.severity };
        let finding = Finding::new(severity, defect.code, path, &defect.message);
        findings.push(Finding { tensor: defect.tensor.clone(), ..finding });
    }

    if !file.is_damaged() {
        check_json(file, findings);
    }

    if matches!(file.content, Content::Joined) {
        let message = "another weight file follows the last tensor, as if shards were joined with `cat`, \
                       and no loader reads it; download the shards again and keep them apart";
        findings.error("joined-files", path, message);
    }

    let name = names::split(path).1;
    if name == CHECKOUT_MARKER {
        let message = "a checkout into this folder did not finish; run the checkout again";
        findings.error("unfinished-checkout", path, message);
    } else if name == "checkpoint-is-incomplete.txt" {
        let message =
            "the Trainer marked this checkpoint as unfinished; wait for it, or use an earlier one";
        findings.error("unfinished-checkpoint", path, message);
    } else if names::download_target(path).is_some() {
        let message =
            "a download did not finish; run it again, or delete this file if it is a leftover";
        findings.error("unfinished-download", path, message);
    }
}

fn check_json(file: &Inspection, findings: &mut Findings) {
    let path = &file.path;
    let again = "download or save the file again";
    match &file.content {
        Content::ShardIndex(Err(error)) => {
            findings.error("bad-index", path, format!("{error}; {again}"));
        }
        Content::CutOffJson if file.size == 0 => {
            findings.warning("empty-file", path, format!("the file is empty; {again}"));
        }
        Content::CutOffJson => {
            findings.error("truncated", path, format!("the JSON is cut off; {again}"));
        }
        // Only a warning, since other programs have files of these names and allow more.
        Content::InvalidJson(cause) => {
            let message = format!("this is not valid JSON: {cause}; correct it, or {again}");
            findings.warning("bad-json", path, message);
        }
        Content::WebPage => {
            let message = "this is a web page, not JSON; \
                           check the address and your access, and download the file again";
            findings.error("error-page", path, message);
        }
        _ => {}
    }
}

fn is_loaded(path: &str) -> bool {
    names::is_any_weight_file(path)
        || names::BytePart::of(path).is_some()
        || names::is_tokenizer(path)
        || path.ends_with(".json")
}
