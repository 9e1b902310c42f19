//! The deep check: reads the data once, for the Hub's hashes and for values that spell trouble.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use shardstore_formats::{Severity, TensorSpan, quoted};

use super::HubDownload;
use super::digest::HubHasher;
use super::tally::Tally;
use crate::error::FolderError;
use crate::findings::{Finding, Findings, counted};
use crate::inspect::{Content, Inspection};
use crate::names;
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

    let results: Vec<_> = (files.par_iter())
        .with_max_len(1)
        .map(|(source, file)| read_file(source, &file.layout.tensors, hub.etag(source), &meter))
        .collect();
    if meter.cancelled.load(Relaxed) {
        return None;
    }
    for ((source, file), result) in files.into_iter().zip(results) {
        match result {
            Ok(Reading { tallies, digest }) => {
                report_digest(source, digest, hub, findings);
                for (span, tally) in file.layout.tensors.iter().zip(tallies) {
                    report_values(&file.path, span, tally, findings);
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

struct Reading {
    /// One for each tensor.
    tallies: Vec<Tally>,
    digest: Option<String>,
}

/// A part of one tensor, or of the bytes between tensors.
struct Piece {
    bytes: Range<u64>,
    tensor: Option<usize>,
}

fn read_file(
    source: &SourceFile,
    tensors: &[TensorSpan],
    etag: Option<&str>,
    meter: &Meter,
) -> io::Result<Reading> {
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
                    tally.scan(&tensors[tensor].dtype, block, values);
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
    Ok(Reading { tallies, digest: hasher.map(HubHasher::into_hex) })
}

/// Pieces that cover the file once, in order.
fn cut(tensors: &[TensorSpan], size: u64) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut covered = 0;
    let mut cover = |end: u64, tensor| {
        let starts = (covered..end).step_by(PIECE_BYTES as usize);
        pieces.extend(
            starts.map(|start| Piece { bytes: start..end.min(start + PIECE_BYTES), tensor }),
        );
        covered = end;
    };
    for (tensor, span) in tensors.iter().enumerate() {
        cover(span.offset, None);
        cover(span.offset + span.len, Some(tensor));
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

fn report_values(path: &str, span: &TensorSpan, tally: Tally, findings: &mut Findings) {
    let mut report = |severity, code, what: String, advice| {
        let message = format!("tensor {} holds {what}; {advice}", quoted(&span.name));
        findings.push(Finding::new(severity, code, path, message).about(&span.name));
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
    // An optimiser's moments are zero wherever no gradient has arrived.
    if tally.longest_zeros >= LONG_ZEROS_BYTES && !names::is_training_state(path) {
        let advice = "unless it is padding or untrained, the write was interrupted, so download or save the file again";
        report(
            Severity::Warning,
            "zeros",
            format!("a run of {} zero bytes", tally.longest_zeros),
            advice,
        );
    }
}
