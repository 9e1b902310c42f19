//! Writes recipes for stored tensors whose sources came later, or could not be used at the time.
//!
//! It only adds records. The next plan chooses between them and the old ones, and the sweep decodes
//! them from the store before it deletes anything.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use shardstore_derive::{Finder, Purpose, block_size};

use super::routes::{own_room, recipe_of};
use crate::catalog::ledger::Ledger;
use crate::commit::likely::{self, Form, Offer};
use crate::commit::{Derived, RecipeCoder};
use crate::format::pack::room_for;
use crate::format::record::Record;
use crate::format::segments::element_of;
use crate::history::keys::Slot;
use crate::history::{History, Recent};
use crate::lock::Lock;
use crate::parallel::flatten;
use crate::read::StoredFiles;
use crate::read::layouts::PlacedChunk;
use crate::storage::Storage;
use crate::weights::candidates::Candidates;
use crate::write::{PackWriter, Writer};
use crate::{Id, Result, Revision, Tensor};

/// Sources are also sought in this many revisions before and after, in the same model.
const NEIGHBOURS: usize = 2;
/// A recipe would save nothing on a smaller tensor.
const LEAST_LEN: u64 = 1 << 10;

/// A weight set that may have been made from others.
struct Suspect<'a> {
    history: &'a History,
    slot: Slot,
    set: String,
    form: Form,
}

/// A tensor whose source has been found.
struct Found<'a> {
    derived: Derived<'a>,
    tensor: &'a Tensor,
    /// Set when a chunk gained nothing, so that the rest need not be tried.
    is_hopeless: AtomicBool,
}

struct Deriving {
    writer: Writer,
    ends: Vec<Revision>,
    /// The ids that have been given a recipe.
    derived: Ledger,
    /// The hashes of the tensors of standalone revisions.
    standalone: Ledger,
}

pub(super) struct Outcome {
    /// How many chunks got a recipe.
    pub chunks: u64,
    pub written_bytes: u64,
    pub stopped_early: bool,
}

pub(super) fn run(
    storage: &Storage,
    histories: &[History],
    lock: &Lock,
    deadline: Option<Instant>,
) -> Result<Outcome> {
    storage.observer().begin("seeking sources", 0);
    let (writer, ends) = (Writer::beside_lock_holder(storage)?, likely::ends(storage)?);
    let (derived, standalone) = (Ledger::new(storage)?, Ledger::new(storage)?);
    let deriving = Deriving { writer, ends, derived, standalone };
    let (mut packs, mut chunks) = (PackWriter::new(storage), 0);
    let mut suspects = Vec::new();
    for history in histories {
        suspects.extend(deriving.suspects_in(history)?);
    }
    // The most heavily converted sets go first, while their sources are still stored in full.
    suspects.sort_by_key(|it| Reverse((it.form, it.slot)));
    let mut stopped_early = false;
    for suspect in suspects {
        stopped_early = chunks > 0 && deadline.is_some_and(|it| Instant::now() >= it);
        if stopped_early {
            break;
        }
        lock.check()?;
        chunks += deriving.derive(&suspect, &mut packs)?;
        deriving.writer.flush_if_due(&mut packs)?;
    }
    deriving.writer.flush(&mut packs)?;
    deriving.writer.catalog.announce(&deriving.writer.take_unannounced())?;
    Ok(Outcome { chunks, written_bytes: packs.written_bytes(), stopped_early })
}

impl Deriving {
    fn suspects_in<'a>(&self, history: &'a History) -> Result<Vec<Suspect<'a>>> {
        let of_revision = |&(position, slot): &(usize, Slot)| {
            let revision = history.read(slot)?;
            let is_standalone = revision.manifest.standalone;
            let is_step = revision.step().is_some() || position >= likely::REVISIONS_BEFORE_STEPS;
            let tensors = likely::outline(&StoredFiles::new(self.writer.reader.clone(), revision))?;
            if is_standalone {
                tensors.iter().try_for_each(|it| self.standalone.put(&[&it.blake3.0], &[]))?;
                return Ok(Vec::new());
            }
            let suspects = tensors.chunk_by(|a, b| a.set == b.set).filter_map(|set| {
                let form = Form::of_set(set).filter(|form| !is_step || !form.is_as_trained())?;
                Some(Suspect { history, slot, set: set[0].set.clone(), form })
            });
            Ok(suspects.collect())
        };
        let slots = Vec::from_iter(history.live().into_iter().enumerate());
        Ok(history.storage.request_each(&slots, of_revision)?.into_iter().flatten().collect())
    }

    /// Gives the number of chunks that got a recipe.
    fn derive(&self, suspect: &Suspect, packs: &mut PackWriter) -> Result<u64> {
        let reader = &self.writer.reader;
        let files = Arc::new(StoredFiles::new(reader.clone(), suspect.history.read(suspect.slot)?));
        let mut tensors = likely::outline(&files)?;
        tensors.retain(|tensor| tensor.set == suspect.set);
        tensors.sort_by(|a, b| (&a.file, a.offset).cmp(&(&b.file, b.offset)));
        let mut costly = Vec::new();
        for (target, tensor) in tensors.iter().enumerate() {
            costly.extend(self.chunks_if_costly(tensor)?.map(|chunks| (target, chunks)));
        }
        if costly.is_empty() {
            return Ok(0);
        }
        let (offer, originals) = self.offer(suspect, &files, &tensors)?;
        // The originals have no source, and searching for one would use up the finder's budget for
        // reads.
        costly.retain(|(target, _)| !originals.contains(&tensors[*target].blake3));
        let mut targets = Candidates::new(reader);
        targets.add(&files, &tensors);
        let (sources, targets) = (&offer.candidates, &targets);
        let (mut finder, mut count) = (Finder::new(Purpose::Storing, sources, targets), 0);
        let jobs = costly.into_iter().map(|(target, chunks)| {
            let found = finder.find(target).map(|derivation| {
                let derived = Derived { sources, derivation, targets, target };
                Arc::new(Found { derived, tensor: &tensors[target], is_hopeless: false.into() })
            });
            sources.check().and(targets.check())?;
            let jobs = chunks.into_iter().filter_map(|chunk| Some((found.clone()?, chunk)));
            Ok(jobs.collect())
        });
        reader.storage().workers.pipeline(
            flatten(jobs),
            |(found, chunk)| self.recode(&found, chunk),
            |records| {
                count += u64::from(!records.is_empty());
                records.into_iter().try_for_each(|record| packs.push(record))
            },
        )?;
        Ok(count)
    }

    /// The tensor's chunks, unless the first shows that it already takes little room.
    fn chunks_if_costly(&self, tensor: &Tensor) -> Result<Option<Vec<PlacedChunk>>> {
        let blob = tensor.blob().filter(|it| it.len >= LEAST_LEN);
        let Some(blob) = blob.filter(|_| block_size(&tensor.dtype).is_some()) else {
            return Ok(None);
        };
        if self.standalone.get(&[&blob.id.0])?.is_some() {
            return Ok(None);
        }
        let list = self.writer.reader.list(blob)?;
        let (first, len) = (list.chunks[0].id, u64::from(list.chunks[0].len));
        let plan = self.writer.catalog.route(first)?;
        // A recipe for a K-quant holds its scales, which are a tenth of it.
        let little = if recipe_of(&plan).is_some() { len / 6 } else { len / 100 };
        let is_costly = own_room(&plan) > little && self.derived.get(&[&first.0])?.is_none();
        Ok(is_costly.then(|| list.placed_at(0).collect()))
    }

    /// The tensors that may be sources of `suspect`. Also returns the hashes of those `tensors`
    /// that a less converted set has too.
    fn offer(
        &self,
        suspect: &Suspect,
        files: &StoredFiles,
        tensors: &[Tensor],
    ) -> Result<(Offer, HashSet<Id>)> {
        let (history, live) = (suspect.history, suspect.history.live());
        let position = live.partition_point(|slot| *slot < suspect.slot);
        let near = position.saturating_sub(NEIGHBOURS)..live.len().min(position + NEIGHBOURS + 1);
        let elements = tensors.iter().map(|it| likely::elements(&it.dtype, &it.shape, it.bytes));
        let mut revisions = vec![files.revision.clone()];
        revisions.extend(history.readable(&live[near])?);
        revisions.extend(likely::of_model(&Recent::load(&history.storage, &history.model)?)?);
        revisions.extend(likely::shortlist(&self.ends, &[elements.fold(0, u64::saturating_add)]));
        // An identical tensor would look like the best source, and hide the real one.
        let own: HashSet<_> = tensors.iter().map(|tensor| tensor.blake3).collect();
        let mut originals = HashSet::new();
        let offer = Offer::load(&files.reader, revisions, |tensor, form| {
            let is_own = own.contains(&tensor.blake3);
            originals.extend((is_own && form < suspect.form).then_some(tensor.blake3));
            (form.is_as_trained() || form < suspect.form) && !is_own
        })?;
        Ok((offer, originals))
    }

    /// The chunk's new records, or none if they would not halve its size.
    fn recode(&self, found: &Found, placed: PlacedChunk) -> Result<Vec<Record>> {
        let (writer, id, element) =
            (&self.writer, placed.chunk.id, element_of(&found.tensor.dtype));
        if found.is_hopeless.load(Ordering::Relaxed) || self.derived.get(&[&id.0])?.is_some() {
            return Ok(Vec::new());
        }
        let coder = RecipeCoder { writer, predictor: &found.derived, element };
        let Some(planned) = coder.plan_whole(placed.range())? else { return Ok(Vec::new()) };
        for source in &planned.sources {
            for entry in writer.catalog.route(source.id)? {
                // Avoid a loop: this source depends on the chunk, or may do so once its own new
                // recipe is its only record.
                if entry.header.id == id || self.derived.get(&[&entry.header.id.0])?.is_some() {
                    return Ok(Vec::new());
                }
            }
        }
        let records =
            coder.encode((id, &writer.reader.chunk(placed.chunk)?), placed.range(), planned)?;
        let room: u64 = records.iter().map(|record| room_for(&record.header)).sum();
        let is_predicted = records.iter().all(|record| record.header.needs().next().is_some());
        if !is_predicted || room > own_room(&writer.catalog.route(id)?) / 2 {
            found.is_hopeless.fetch_or(placed.offset == 0, Ordering::Relaxed);
            return Ok(Vec::new());
        }
        self.derived.put(&[&id.0], &[])?;
        Ok(if writer.claim(id) { records } else { Vec::new() })
    }
}
