//! Looks for the stored tensors that a commit's new tensors were made from.
//!
//! Nothing is read until a tensor comes that is worth a search, so a training step pays nothing.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use shardstore_codec::{self as codec, Base};
use shardstore_derive::{Finder, Kind, Purpose, Tensor, Tensors, block_size};

use super::base::{Bases, SpanBase};
use super::closest::{PROBE_LEN, estimate_on_base};
use super::derived::Derived;
use super::likely::{Offer, is_wide_float};
use super::recipes::RecipeCoder;
use super::source::Source;
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::source::{Origin, SourceReader};
use crate::spans::{Span, spans_of};
use crate::write::Writer;
use crate::{Result, RevisionRef};

/// A smaller tensor does not begin a search.
const LEAST_LEN: u64 = 2 << 10;
/// When so many large tensors in a row were served as well by their bases, the rest keep theirs.
const MOST_DISAPPOINTMENTS: u32 = 8;
const MOST_SECOND_LOOKS: u32 = 4;
const NEARLY_EXACT: f64 = 0.98;

/// The whole tensors of the files that are being committed.
#[derive(Default)]
struct Targets<'a> {
    list: Vec<Tensor>,
    places: Vec<(Origin<'a>, u64)>,
    /// By path and offset.
    numbers: HashMap<(&'a str, u64), usize>,
}

impl<'a> Targets<'a> {
    fn of(sources: &[&'a Source<'a>]) -> Self {
        let (mut targets, mut sets) = (Self::default(), HashMap::new());
        for source in sources.iter().filter(|source| !source.is_training_state) {
            let next = sets.len() as u32;
            let set = *sets.entry(source.set).or_insert(next);
            for span in spans_of(source.layout, source.size) {
                let Some((name, dtype, shape)) = source.whole_tensor(span) else { continue };
                let (name, dtype, shape) = (name.into(), dtype.into(), shape.into());
                targets.numbers.insert((source.path, span.offset), targets.list.len());
                targets.list.push(Tensor { name, dtype, shape, set });
                targets.places.push((source.origin, span.offset));
            }
        }
        targets
    }
}

impl Tensors for Targets<'_> {
    fn list(&self) -> &[Tensor] {
        &self.list
    }

    /// What keeps a file from being read will also fail the commit's own read.
    fn read(&self, tensor: usize, bytes: Range<u64>) -> Option<Vec<u8>> {
        let (origin, offset) = self.places[tensor];
        SourceReader::default().read(origin, offset + bytes.start, bytes.end - bytes.start).ok()
    }
}

/// What a [`Search`] loads when it is first needed, and its finder borrows.
#[derive(Default)]
pub(super) struct Loaded<'a>(OnceLock<Result<(Offer, Targets<'a>)>>);

pub(super) struct Search<'a, 'f> {
    pub writer: &'a Writer,
    pub sources: &'a [&'f Source<'f>],
    pub offer: &'a (dyn Fn() -> Result<Offer> + Sync),
    /// Whether a tensor that has a base is taken for a later version of it, without a look.
    pub is_training_step: bool,
    pub loaded: &'a Loaded<'f>,
    pub progress: Mutex<Progress<'a>>,
}

#[derive(Default)]
pub(super) struct Progress<'a> {
    finder: Option<Finder<'a>>,
    disappointments: u32,
    second_looks: u32,
    /// The revisions in which sources were found.
    pub revisions: Vec<RevisionRef>,
}

impl<'a> Search<'a, '_> {
    /// How `span` can be predicted, if that serves better than its `base`.
    pub fn find(
        &self,
        source: &Source,
        span: Span,
        base: Option<(&Bases, &SpanBase)>,
    ) -> Result<Option<Derived<'a>>> {
        let Some(tensor) = span.tensor.filter(|it| block_size(&it.dtype).is_some()) else {
            return Ok(None);
        };
        let may_be_a_step = base.is_some() && is_wide_float(&tensor.dtype);
        let is_small = span.len < LEAST_LEN || tensor.shape.len() < 2;
        if source.is_training_state
            || (may_be_a_step && self.is_training_step)
            || (is_small && (may_be_a_step || self.loaded.0.get().is_none()))
        {
            return Ok(None);
        }
        let load = || Ok(((self.offer)()?, Targets::of(self.sources)));
        let (offer, targets) = self.loaded.0.get_or_init(load).as_ref().map_err(Clone::clone)?;
        let (sources, mut progress) = (&offer.candidates, self.progress.lock());
        let Some(&target) = targets.numbers.get(&(source.path, span.offset)) else {
            return Ok(None);
        };
        if sources.list().is_empty()
            || (may_be_a_step && progress.disappointments >= MOST_DISAPPOINTMENTS)
        {
            return Ok(None);
        }
        let begin = || Finder::new(Purpose::Storing, sources, targets);
        let Progress { finder, second_looks, .. } = &mut *progress;
        let finder = finder.get_or_insert_with(begin);
        let mut found = finder.find(target);
        // A merge that nearly fits shows that a longer search is worth its cost.
        if let Some(near) = found.as_ref().filter(|it| it.kind() == Kind::Merged)
            && near.agreement() < NEARLY_EXACT
            && *second_looks < MOST_SECOND_LOOKS
        {
            *second_looks += 1;
            finder.prefer(sources.list()[near.sources()[0]].set);
            found = finder.find(target).or(found);
        }
        drop(progress);
        sources.check()?;
        let Some(derivation) = found else { return Ok(None) };
        let derived = Derived { sources, derivation, targets, target };
        if let Some(base) = base {
            let is_better = unless_damaged(self.beats(&derived, span, base))? == Some(true);
            let disappointments = &mut self.progress.lock().disappointments;
            *disappointments = if is_better { 0 } else { *disappointments + u32::from(!is_small) };
            if !is_better {
                return Ok(None);
            }
        }
        if !self.writer.may_use(Feature::Recipes)? {
            return Ok(None);
        }
        let revisions = &mut self.progress.lock().revisions;
        for revision in derived.derivation.sources().into_iter().map(|it| offer.revision_of(it)) {
            revisions.extend((!revisions.contains(revision)).then(|| revision.clone()));
        }
        Ok(Some(derived))
    }

    /// Whether the tensor's start is far smaller on the prediction than on the base, which is
    /// faster to read.
    fn beats(&self, derived: &Derived, span: Span, base: (&Bases, &SpanBase)) -> Result<bool> {
        let (element, len) = (span.element(), span.len.min(PROBE_LEN));
        let coder = RecipeCoder { writer: self.writer, predictor: derived, element };
        let first_window = span.windows().next().map_or(0, |window| window.len);
        if coder.cut(0..first_window)?.iter().all(|(_, planned)| planned.is_none()) {
            return Ok(false);
        }
        let start = derived.targets.read(derived.target, 0..len);
        let Some((start, prediction)) = start.zip(derived.predict_start(len)?) else {
            return Ok(false);
        };
        let on_base = estimate_on_base(base, span, &start)?;
        let predicted = codec::estimate(&start, element, Base { bytes: &prediction, element });
        // A recipe has a header and a program to pay for.
        Ok(2 * (predicted.on_base + 64) < on_base.on_base.min(on_base.alone))
    }
}
