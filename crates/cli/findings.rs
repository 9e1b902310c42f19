//! Prints what a check found.

use shardstore::{Finding, Severity};

use crate::page::Page;

pub fn list<'a>(page: &mut Page, findings: impl IntoIterator<Item = &'a Finding>) {
    for finding in findings {
        let level = match finding.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        match finding.path.as_str() {
            "." => page.line(format!("{level}: {}", finding.message)),
            path => page.line(format!("{level}: {path}: {}", finding.message)),
        }
    }
}
