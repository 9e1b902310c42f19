//! Checks that `docs/check.md` agrees with the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use shardstore_folder::scan;
use shardstore_formats::limits;

/// After each of these, the next string in the source is the code of a finding.
const MAKERS: [&str; 10] = [
    "::bad_save(",
    "missing_file(",
    "findings.error(",
    "findings.warning(",
    "findings.note(",
    "Finding::new(",
    "Defect::new(",
    "::damage(",
    "::unclaimed(",
    "Severity::",
];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The cells of each table row under a heading, without the table's own head.
fn table(heading: &str) -> Vec<Vec<String>> {
    let manual = fs::read_to_string(in_repository("docs/check.md")).unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix('|')).skip(2);
    rows.map(|row| row.split('|').map(|cell| cell.trim().to_owned()).collect()).collect()
}

fn codes_in(source: &str) -> Vec<&str> {
    let is_code = |text: &&str| {
        !text.is_empty() && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let read_errors = source.split("fn code(").nth(1).and_then(|rest| rest.split('}').next());
    (MAKERS.iter().flat_map(|maker| source.split(maker).skip(1)))
        .filter_map(|after| after.split([';', '{']).next()?.split('"').nth(1))
        .chain(read_errors.into_iter().flat_map(|arms| arms.split('"').skip(1).step_by(2)))
        .filter(is_code)
        .collect()
}

#[test]
fn the_table_of_findings_has_exactly_the_codes_in_the_source() {
    let mut codes = BTreeSet::new();
    for folder in ["crates/folder/src", "crates/formats/src"] {
        for file in scan(&in_repository(folder), &|_| false).unwrap().files {
            let source = fs::read_to_string(file.location).unwrap();
            codes.extend(codes_in(&source).into_iter().map(|code| format!("`{code}`")));
        }
    }
    // Cancelling ends the check, and is no finding.
    codes.remove("`cancelled`");
    let documented: BTreeSet<_> = table("Findings").into_iter().map(|row| row[0].clone()).collect();
    assert_eq!(documented, codes);
}

#[test]
fn the_table_of_limits_has_the_limits() {
    let number = |cell: &str| match cell.strip_suffix(" MiB") {
        Some(mebibytes) => mebibytes.parse::<u64>().unwrap() << 20,
        None => cell.replace(',', "").parse().unwrap(),
    };
    let documented: Vec<u64> = table("Limits").iter().map(|row| number(&row[1])).collect();
    let limits = [
        limits::SAFETENSORS_HEADER_BYTES,
        limits::SHARD_INDEX_BYTES,
        limits::SHARD_INDEX_ENTRIES as u64,
        limits::TENSORS as u64,
        limits::RANK as u64,
        limits::TABLE_BYTES,
        limits::NAME_BYTES as u64,
        limits::PICKLE_BYTES,
        limits::PICKLE_OPCODES as u64,
        limits::NESTING as u64,
    ];
    assert_eq!(documented, limits);
}
