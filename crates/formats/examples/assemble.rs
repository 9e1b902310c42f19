//! Reads the files that it is given, and prints the checkpoints that they make up.

use std::fs::File;
use std::time::Instant;
use std::{env, io};

use shardstore_formats::checkpoints::{FileView, assemble};
use shardstore_formats::read_layout;

fn main() -> io::Result<()> {
    let start = Instant::now();
    let mut layouts = Vec::new();
    for path in env::args().skip(1) {
        let mut file = File::open(&path)?;
        let size = file.metadata()?.len();
        let layout = read_layout(&path, &mut file, size)?;
        if let Some(defect) = layout.unaccounted() {
            println!("{path}: {}", defect.message);
        }
        layouts.push((path, size, layout));
    }
    let spans: usize = layouts.iter().map(|(.., layout)| layout.tensors.len()).sum();
    println!("{spans} spans in {} files, read after {:.2?}", layouts.len(), start.elapsed());

    let files = layouts.iter().map(|(path, size, layout)| FileView { path, size: *size, layout });
    for checkpoint in assemble(&files.collect::<Vec<_>>()) {
        let tensors = &checkpoint.tensors;
        println!(
            "{:?}: {}, {} tensors ({} of training state) in {} pieces, assembled after {:.2?}",
            checkpoint.name,
            if checkpoint.is_whole { "whole" } else { "not whole" },
            tensors.len(),
            tensors.iter().filter(|tensor| tensor.training_state).count(),
            tensors.iter().map(|tensor| tensor.pieces.len()).sum::<usize>(),
            start.elapsed()
        );
        for (path, defect) in &checkpoint.defects {
            println!("  {path}: {}", defect.message);
        }
    }
    Ok(())
}
