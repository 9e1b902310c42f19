//! Checks the folder that is named, with no store: `cargo run --release --example check DIR`.

use std::path::PathBuf;

use shardstore_folder::{CheckOptions, check};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("name the folder to check")?);
    let report = check(&folder, &CheckOptions::default(), &|_, _| true)?;
    for set in &report.weight_sets {
        println!("{}: {} files, {} tensors", set.name, set.files.len(), set.tensors);
    }
    println!("{} findings, {} places not read", report.findings.len(), report.unread.len());
    Ok(())
}
