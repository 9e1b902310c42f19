//! The input is what the Hub client left in a downloaded folder: its file list, then a zero byte
//! and the receipt of one file.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use shardstore_folder::{CheckOptions, check};
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    for records in ["trees", "download"] {
        fs::create_dir_all(folder.path().join(".cache/huggingface").join(records)).unwrap();
    }
    fs::write(folder.path().join("config.json"), "{}").unwrap();
    fs::write(folder.path().join("model.onnx"), "weights").unwrap();
    folder
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let records = FOLDER.path().join(".cache/huggingface");
    let mut parts = input.splitn(2, |&byte| byte == 0);
    for record in ["trees/c.json", "download/config.json.metadata"] {
        // Some file systems flush a file that is truncated and written again.
        let _ = fs::remove_file(records.join(record));
        fs::write(records.join(record), parts.next().unwrap_or_default()).unwrap();
    }

    let mut options = CheckOptions::default();
    options.deep = true;
    let report = check(FOLDER.path(), &options, &|_, _| true).unwrap();
    assert!(report.findings.iter().all(|finding| !finding.message.contains(char::is_control)));
});
