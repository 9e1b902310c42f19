//! Parts of a weight file that were never written.

use std::fs::File;
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{SeekFrom, seek};
use shardstore_formats::{Severity, quoted};

use crate::findings::{Finding, Findings};
use crate::inspect::Inspection;
use crate::names;
use crate::scan::Listing;

pub(crate) fn find_holes(listing: &Listing, inspections: &[&Inspection], findings: &mut Findings) {
    let found: Vec<Finding> = (inspections.par_iter())
        .filter(|file| !file.layout.tensors.is_empty() || names::is_any_weight_file(&file.path))
        .filter_map(|file| {
            let (first, bytes) = measure(&listing.file(&file.path)?.location, file.size)?;
            Some(describe(file, first, bytes))
        })
        .collect();
    found.into_iter().for_each(|finding| findings.push(finding));
}

/// The offset of the first hole and the bytes in all. A file system that cannot tell has none.
fn measure(location: &Path, size: u64) -> Option<(u64, u64)> {
    let file = File::open(location).ok()?;
    let next_hole = |from| seek(&file, SeekFrom::Hole(from)).ok().filter(|&start| start < size);
    let first = next_hole(0)?;
    let (mut hole, mut bytes) = (Some(first), 0);
    while let Some(start) = hole {
        let end = seek(&file, SeekFrom::Data(start)).unwrap_or(size).clamp(start + 1, size);
        bytes += end - start;
        hole = next_hole(end).filter(|&next| next >= end);
    }
    Some((first, bytes))
}

fn describe(file: &Inspection, first: u64, bytes: u64) -> Finding {
    let tensor = file
        .layout
        .tensors
        .iter()
        .find(|span| (span.offset..span.offset + span.len).contains(&first));
    let place = tensor
        .map_or(format!("at byte {first}"), |span| format!("in tensor {}", quoted(&span.name)));
    let message = format!(
        "{bytes} bytes are holes that read as zeros, the first {place}, which happens when a save or download is killed; \
         unless those zeros are intended, download or save the file again"
    );
    let finding = Finding::new(Severity::Warning, "holes", &file.path, message);
    Finding { tensor: tensor.map(|span| span.name.clone()), ..finding }
}
