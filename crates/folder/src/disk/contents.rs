//! The deep check: reads the data once, to compare the Hub's hashes and to look for NaN, Inf and
//! long runs of zeros.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use shardstore_formats::{Severity, quoted};

use super::HubDownload;
use super::digest::HubHasher;
use super::regions::{Region, Regions};
use super::tally::Tally;
use crate::error::FolderError;
use crate::findings::{Finding, Findings, counted};
use crate::inspect::{Content, Inspection};
use crate::report::WeightSet;
use crate::scan::{Listing, SourceFile};

/// Multiples of 24 bytes hold whole elements of every dtype.
const BLOCK_BYTES: u64 = 24 << 14;
/// What one thread takes of a tensor at a time.
const PIECE_BYTES: u64 = BLOCK_BYTES * 32;
const LONG_ZEROS_BYTES: u64 = 64 << 10;

/// Returns `None` if `progress` cancelled.
pub(crate) fn read_contents(
    listing: &Listing,
    inspections: &[Inspection],
    sets: &[WeightSet],
    hub: &HubDownload,
    progress: &(dyn Fn(u64, u64) -> bool + Sync),
    findings: &mut Findings,
) -> Option<()> {
    let files: Vec<(&SourceFile, &Inspection)> = (inspections.iter())
        .filter(|file| !matches!(file.content, Content::Unreadable))
        .filter_map(|file| Some((listing.file(&file.path)?, file)))
        .collect();
    let total = files.iter().fold(0, |total, (source, _)| source.size.saturating_add(total));
    let meter =
        Meter { progress, total, done: AtomicU64::new(0), cancelled: AtomicBool::new(false) };

    let regions = Regions::new(sets);
    let results: Vec<_> = (files.par_iter())
        .with_max_len(1)
        .map(|(source, file)| read_file(source, &regions.of_file(file), hub.etag(source), &meter))
        .collect();
    if meter.cancelled.load(Relaxed) {
        return None;
    }
    for ((source, file), result) in files.into_iter().zip(results) {
        match result {
            Ok(Reading { troubles, digest }) => {
                report_digest(source, digest, hub, findings);
                for (tensor, tally) in troubles {
                    report_values(&file.path, tensor, tally, findings);
                }
            }
            Err(error) => {
                let problem = FolderError::from_io(&source.location, error);
                findings.error(problem.kind.code(), &file.path, problem.explanation());
            }
        }
    }
    Some(())
}

struct Meter<'a> {
    progress: &'a (dyn Fn(u64, u64) -> bool + Sync),
    total: u64,
    done: AtomicU64,
    cancelled: AtomicBool,
}

impl Meter<'_> {
    fn advance(&self, bytes: u64) -> io::Result<()> {
        let done = self.done.fetch_add(bytes, Relaxed) + bytes;
        if self.cancelled.load(Relaxed) || !(self.progress)(done, self.total) {
            self.cancelled.store(true, Relaxed);
            return Err(io::Error::other("cancelled"));
        }
        Ok(())
    }
}

struct Reading<'a> {
    /// The tensors that hold something to report, in the file's order.
    troubles: Vec<(&'a str, Tally)>,
    digest: Option<String>,
}

/// A part of one tensor, or of the bytes between tensors.
struct Piece {
    bytes: Range<u64>,
    tensor: Option<usize>,
}

fn read_file<'a>(
    source: &SourceFile,
    tensors: &[Region<'a>],
    etag: Option<&str>,
    meter: &Meter,
) -> io::Result<Reading<'a>> {
    let file = File::open(&source.location)?;
    let scan =
        |piece: &Piece, buffers: &mut (Vec<u8>, Vec<f64>), mut hasher: Option<&mut HubHasher>| {
            let (block, values) = buffers;
            let mut tally = Tally::default();
            for start in piece.bytes.clone().step_by(BLOCK_BYTES as usize) {
                block.resize((piece.bytes.end - start).min(BLOCK_BYTES) as usize, 0);
                file.read_exact_at(block, start)?;
                if let Some(hasher) = &mut hasher {
                    hasher.update(block);
                }
                if let Some(tensor) = piece.tensor {
                    tally.scan(tensors[tensor].dtype, block, values);
                }
                meter.advance(block.len() as u64)?;
            }
            io::Result::Ok(tally)
        };

    let pieces = cut(tensors, source.size);
    let mut hasher = etag.and_then(|etag| HubHasher::for_etag(etag, source.size));
    // A hash needs the bytes in order. Without one, even a single tensor uses every core.
    let partial: Vec<Tally> = if let Some(hasher) = &mut hasher {
        let mut buffers = Default::default();
        pieces
            .iter()
            .map(|piece| scan(piece, &mut buffers, Some(hasher)))
            .collect::<io::Result<_>>()?
    } else {
        (pieces.par_iter())
            .map_init(Default::default, |buffers, piece| scan(piece, buffers, None))
            .collect::<io::Result<_>>()?
    };
    let mut tallies = vec![Tally::default(); tensors.len()];
    for (piece, tally) in pieces.iter().zip(partial) {
        if let Some(tensor) = piece.tensor {
            tallies[tensor].append(tally);
        }
    }
    Ok(Reading { troubles: troubles(tensors, tallies), digest: hasher.map(HubHasher::into_hex) })
}

/// Adds up the regions of each tensor, and keeps the tensors that have something to report.
fn troubles<'a>(regions: &[Region<'a>], tallies: Vec<Tally>) -> Vec<(&'a str, Tally)> {
    let (mut troubles, mut positions) = (Vec::new(), HashMap::new());
    for (region, mut tally) in regions.iter().zip(tallies) {
        // An optimiser's moments are zero wherever no gradient has arrived.
        if region.training_state || tally.longest_zeros < LONG_ZEROS_BYTES {
            tally.longest_zeros = 0;
        }
        if tally.nans + tally.infinities + tally.longest_zeros > 0 {
            let position = *positions.entry(region.tensor).or_insert_with(|| {
                troubles.push((region.tensor, Tally::default()));
                troubles.len() - 1
            });
            let total = &mut troubles[position].1;
            total.nans += tally.nans;
            total.infinities += tally.infinities;
            total.longest_zeros = total.longest_zeros.max(tally.longest_zeros);
        }
    }
    troubles
}

/// Pieces that cover the file once, in order.
fn cut(tensors: &[Region], size: u64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut covered = 0;
    let mut cover = |end: u64, tensor| {
        let starts = (covered..end).step_by(PIECE_BYTES as usize);
        pieces.extend(
            starts.map(|start| Piece { bytes: start..end.min(start + PIECE_BYTES), tensor }),
        );
        covered = end;
    };
    for (tensor, region) in tensors.iter().enumerate() {
        cover(region.bytes.start, None);
        cover(region.bytes.end, Some(tensor));
    }
    cover(size, None);
    pieces
}

fn report_digest(
    source: &SourceFile,
    digest: Option<String>,
    hub: &HubDownload,
    findings: &mut Findings,
) {
    if let (Some(digest), Some(etag)) = (digest, hub.etag(source))
        && !digest.eq_ignore_ascii_case(etag)
    {
        let message = format!(
            "the content hashes to {digest} where the Hub listed {etag}; download it again, unless you changed it"
        );
        findings.push(Finding::new(
            hub.severity_of_change(&source.path),
            "hub-hash",
            &source.path,
            message,
        ));
    }
}

fn report_values(path: &str, tensor: &str, tally: Tally, findings: &mut Findings) {
    let mut report = |severity, code, what: String, advice| {
        let message = format!("tensor {} holds {what}; {advice}", quoted(tensor));
        findings.push(Finding::new(severity, code, path, message).about(tensor));
    };
    if tally.nans > 0 {
        let advice =
            "the training diverged or the file is damaged, so use another checkpoint or copy";
        report(Severity::Error, "nan", counted(tally.nans, "NaN value"), advice);
    }
    if tally.infinities > 0 {
        let advice = "unless it is a mask, it overflowed in training or in a cast, so use another checkpoint";
        report(Severity::Warning, "inf", counted(tally.infinities, "infinite value"), advice);
    }
    if tally.longest_zeros > 0 {
        let advice = "unless it is padding or untrained, the write was interrupted, so download or save the file again";
        report(
            Severity::Warning,
            "zeros",
            format!("a run of {} zero bytes", tally.longest_zeros),
            advice,
        );
    }
}
