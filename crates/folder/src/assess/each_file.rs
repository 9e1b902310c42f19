//! What is wrong with one file, whatever lies beside it.

use shardstore_formats::Severity;

use crate::findings::{Finding, Findings};
use crate::inspect::{Content, Inspection};
use crate::names::{self, CHECKOUT_MARKER};

/// What download tools append to a file that is not whole yet.
const DOWNLOAD_SUFFIXES: &[&str] = &[".incomplete", ".part", ".partial", ".crdownload", ".aria2"];

pub(super) fn check(file: &Inspection, findings: &mut Findings) {
    let path = &file.path;
    for defect in &file.layout.defects {
        // A picture in the model card that was never pulled does not stop the model from loading.
        let harmless = defect.code == "lfs-pointer" && !is_loaded(path);
        let severity = if harmless { Severity::Warning } else { defect.severity };
        let finding = Finding::new(severity, defect.code, path, &defect.message);
        findings.push(Finding { tensor: defect.tensor.clone(), ..finding });
    }

    if !file.is_damaged() {
        check_json(file, findings);
    }

    let name = names::split(path).1;
    if name == CHECKOUT_MARKER {
        let message = "a checkout into this folder did not finish; run the checkout again";
        findings.error("unfinished-checkout", path, message);
    } else if name == "checkpoint-is-incomplete.txt" {
        let message =
            "the Trainer marked this checkpoint as unfinished; wait for it, or use an earlier one";
        findings.error("unfinished-checkpoint", path, message);
    } else if DOWNLOAD_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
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
    names::is_any_weight_file(path) || names::is_tokenizer(path) || path.ends_with(".json")
}
