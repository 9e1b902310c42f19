//! Finds a base for the first revision of a model, among the other models of the store.
//!
//! It looks at the first and the latest revision of each model, so its cost does not grow with
//! their histories.

use rayon::prelude::*;
use shardstore_codec::{self as codec, Base, Estimate};

use super::base::{Bases, SpanBase};
use super::recipes::{Predictor, Rearranged};
use super::source::Source;
use crate::error::unless_damaged;
use crate::read::Reader;
use crate::source::SourceReader;
use crate::spans::Span;
use crate::{Result, Revision};

/// The revisions nearest in size that are tried.
const MAX_CANDIDATES: usize = 64;
const PROBES: u64 = 8;
pub(super) const PROBE_LEN: u64 = 128 << 10;
/// A base must promise to save this share of the probes, or it is chance.
const LEAST_GAIN: f64 = 0.01;

struct Probe<'a> {
    source: &'a Source<'a>,
    span: Span<'a>,
    first_bytes: Vec<u8>,
}

pub(super) fn find(
    reader: &Reader,
    ends: &[Revision],
    sources: &[Source],
    model_bytes: u64,
) -> Result<Option<Revision>> {
    let (storage, mut candidates) = (reader.storage(), ends.to_vec());
    if candidates.is_empty() {
        return Ok(None);
    }
    // A cast or added optimiser state changes the size by a whole factor.
    let misfit = |revision: &Revision| {
        let sizes =
            [1.0, 2.0, 3.0, 4.0, 1.0 / 2.0, 1.0 / 3.0, 1.0 / 4.0].map(|it| it * model_bytes as f64);
        let misfits = sizes.map(|size| (size / revision.bytes() as f64).ln().abs());
        (misfits.into_iter().fold(f64::MAX, f64::min) * 100.0) as u64
    };
    candidates
        .sort_by_cached_key(|revision| (misfit(revision), std::cmp::Reverse(revision.time())));
    candidates.truncate(MAX_CANDIDATES);

    let probes = take_probes(sources)?;
    let score = |revision: Revision| {
        storage.workers.go_on()?;
        let bases = Bases::load(reader, revision)?;
        let gains = storage.request_each(&probes, |probe| gain(&bases, probe))?;
        Ok((gains.iter().sum::<f64>() / probes.len() as f64, bases.revision().clone()))
    };
    let scored: Vec<(f64, Revision)> =
        storage.workers.install(|| candidates.into_par_iter().map(score).collect::<Result<_>>())?;
    let useful = scored.into_iter().filter(|(gain, _)| *gain >= LEAST_GAIN);
    Ok(useful.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, revision)| revision))
}

/// The starts of tensors that lie evenly spread over all tensor bytes.
fn take_probes<'a>(sources: &'a [Source]) -> Result<Vec<Probe<'a>>> {
    let of_source =
        |source: &'a Source| source.layout.tensors.iter().map(move |tensor| (source, tensor));
    let total: u64 = sources.iter().flat_map(of_source).map(|(_, tensor)| tensor.len).sum();
    let stride = (total / PROBES).max(1);
    let (mut probes, mut passed, mut reader) = (Vec::new(), stride / 2, SourceReader::default());
    for (source, tensor) in sources.iter().flat_map(of_source) {
        if (passed + tensor.len) / stride > passed / stride {
            let first_bytes =
                reader.read(source.origin, tensor.offset, tensor.len.min(PROBE_LEN))?;
            let span = Span { offset: tensor.offset, len: tensor.len, tensor: Some(tensor) };
            probes.push(Probe { source, span, first_bytes });
        }
        passed += tensor.len;
    }
    Ok(probes)
}

/// The share of the probe's stored size that its base in `bases` would save.
fn gain(bases: &Bases, probe: &Probe) -> Result<f64> {
    let Some(base) = bases.for_span(probe.source, probe.span)? else { return Ok(0.0) };
    let sizes = unless_damaged(estimate_on_base((bases, &base), probe.span, &probe.first_bytes))?;
    Ok(sizes.map_or(0.0, |it| it.alone.saturating_sub(it.on_base) as f64 / it.alone.max(1) as f64))
}

/// How large the `first_bytes` of `span` would be, alone and on its base.
pub(super) fn estimate_on_base(
    (bases, base): (&Bases, &SpanBase),
    span: Span,
    first_bytes: &[u8],
) -> Result<Estimate> {
    let reader = &bases.files.reader;
    let (bytes, element) = match base {
        SpanBase::Blob(blob, element) => (reader.chunk(reader.list(*blob)?.chunks[0])?, *element),
        SpanBase::Gathered(base) => {
            let inputs = Rearranged { base, span }.inputs(0..first_bytes.len() as u64)?;
            (inputs.gathers[0].0.read(&*base.files)?, base.element)
        }
    };
    Ok(codec::estimate(first_bytes, span.element(), Base { bytes: &bytes, element }))
}
