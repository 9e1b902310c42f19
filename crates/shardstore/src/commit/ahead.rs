//! Foresees which stored chunks a commit will code on, so that a bucket can be asked for them early
//! and many at a time. A wrong guess costs a request or some traffic, and changes nothing stored.

use std::collections::HashMap;

use super::base::{Bases, SpanBase};
use super::chunk;
use super::recipes::{Predictor, Rearranged};
use super::source::{Source, SpanKey};
use super::window::{BlobBase, Cut, SharedBase};
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::hashing::Window;
use crate::source::SourceReader;
use crate::spans::Span;
use crate::write::Writer;
use crate::{Id, Result};

/// A span of a new file, and what it would be coded on.
pub(super) struct Based<'a> {
    source: &'a Source<'a>,
    span: Span<'a>,
    base: SharedBase<'a>,
    /// The chunk list that is read to use the base.
    pub list: Option<Id>,
}

/// The chunks that each window needs, by its file's path and its offset there.
pub(super) type Needs<'a> = HashMap<(&'a str, u64), Vec<Id>>;

/// Those of `spans` that have a base. `planned` gives the base of a span that has one of its own.
pub(super) fn with_bases<'a>(
    writer: &Writer,
    bases: &Bases,
    spans: &[(&'a Source<'a>, Span<'a>)],
    planned: impl Fn(SpanKey<'a>) -> Option<SharedBase<'a>> + Sync,
) -> Result<Vec<Based<'a>>> {
    let has_recipes = writer.storage().config()?.has(Feature::Recipes);
    // The base of a tensor in pieces is found through the segment tables of their files.
    let based = writer.storage().request_each(spans, |&(source, span)| {
        if let Some(base) = planned(source.key_of(span)) {
            return Ok(Some(Based { source, span, base, list: None }));
        }
        let (base, list) = match bases.for_span(source, span)? {
            Some(SpanBase::Blob(blob, element)) => {
                (SharedBase::Blob(BlobBase::new(blob, element)), blob.list)
            }
            Some(SpanBase::Gathered(base)) if has_recipes => (SharedBase::Gathered(base), None),
            _ => return Ok(None),
        };
        Ok(Some(Based { source, span, base, list }))
    })?;
    Ok(based.into_iter().flatten().collect())
}

/// `is_stored` says which spans, by path and offset, are known to need nothing.
pub(super) fn needs<'a>(
    writer: &Writer,
    based: &[Based<'a>],
    is_stored: impl Fn(&str, u64) -> bool,
) -> Result<Needs<'a>> {
    let new = based.iter().filter(|it| !is_stored(it.source.path, it.span.offset));
    let windows =
        Vec::from_iter(new.flat_map(|it| it.span.windows().map(move |window| (it, window))));
    let needs = writer.storage().request_each(&windows, |&(based, window)| {
        let ids = unless_damaged(based.needs(writer, window))?.unwrap_or_default();
        Ok(((based.source.path, based.span.offset + window.offset), ids))
    })?;
    Ok(needs.into_iter().collect())
}

impl Based<'_> {
    fn needs(&self, writer: &Writer, window: Window) -> Result<Vec<Id>> {
        let (span, start) = (self.span, self.span.offset + window.offset);
        let id_of = |offset: u64, len: u64| {
            let bytes = SourceReader::default().read(self.source.origin, start + offset, len);
            bytes.map(|bytes| Id::of(&bytes))
        };
        let sources_of = |predictor: &dyn Predictor| {
            if window.is_whole_span() {
                let id = id_of(0, span.len)?;
                if writer.has(id)? || !writer.catalog.layouts(id)?.is_empty() {
                    return Ok(Vec::new());
                }
            }
            let gathers = predictor.inputs(window.offset..window.offset + window.len)?.gathers;
            Ok(gathers.iter().flat_map(|(it, _)| &it.blocks).map(|(chunk, _)| chunk.id).collect())
        };
        match &self.base {
            SharedBase::Blob(base) => {
                let is_new = |cut: &Cut| {
                    writer.has(id_of(cut.range.start as u64, cut.range.len() as u64)?).map(|it| !it)
                };
                let new = new_cuts(base.cuts(writer, span, window)?, is_new)?;
                let bases = new.iter().filter_map(|cut| cut.predecessor);
                let bases = bases.map(|predecessor| chunk::likely_base(writer, predecessor));
                bases.filter_map(Result::transpose).collect()
            }
            SharedBase::Gathered(base) => sources_of(&Rearranged { base, span }),
            SharedBase::Moment(predicted) => sources_of(&**predicted),
            SharedBase::None | SharedBase::Derived(_) => Ok(Vec::new()),
        }
    }
}

/// Training changes every chunk of a tensor or none, so if the first and the last are new, those
/// between are not hashed an extra time.
fn new_cuts(mut cuts: Vec<Cut>, is_new: impl Fn(&Cut) -> Result<bool>) -> Result<Vec<Cut>> {
    let mut verdicts = vec![None; cuts.len()];
    let mut judge = |at: usize| -> Result<bool> {
        let verdict = verdicts[at].map_or_else(|| is_new(&cuts[at]), Ok)?;
        Ok(*verdicts[at].insert(verdict))
    };
    if cuts.is_empty() || (judge(0)? && judge(cuts.len() - 1)?) {
        return Ok(cuts);
    }
    let mut verdicts = (0..cuts.len()).map(judge).collect::<Result<Vec<_>>>()?.into_iter();
    cuts.retain(|_| verdicts.next() == Some(true));
    Ok(cuts)
}
