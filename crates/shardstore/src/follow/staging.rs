//! Fetches and verifies the changes of an update, and only then writes them to the tensors.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::live::LiveTensor;
use super::patch::Patch;
use super::sites::{Held, Site};
use crate::catalog::Plan;
use crate::history::Recent;
use crate::history::keys::Slot;
use crate::read::fetch::{Stored, fetch_each};
use crate::read::{AtHand, Reader};
use crate::{Id, Result, Revision, Snapshot};

/// A follower that is further behind than this is better off starting from a root.
const MOST_STEPS_BEHIND: usize = 48;

/// What is to be done at one site.
struct Change {
    /// For the bytes that the site holds, be they the tensor's or a copy.
    patch: Option<Patch>,
    alters_tensor: bool,
}

/// The bytes at a site with the id that they are believed to have, and their [earlier
/// versions](Held::earlier).
struct Base<'a>(Option<(Id, &'a [u8])>, &'a [(Id, Patch)]);

impl AtHand for Base<'_> {
    fn len_of(&self, id: Id) -> Option<u32> {
        let (own, bytes) = self.0?;
        (own == id || self.1.iter().any(|it| it.0 == id)).then_some(bytes.len() as u32)
    }

    fn load(&self, id: Id) -> Option<Vec<u8>> {
        let (own, bytes) = self.0?;
        let first =
            if own == id { self.1.len() } else { self.1.iter().rposition(|it| it.0 == id)? };
        let mut bytes = bytes.to_vec();
        self.1[first..].iter().rev().for_each(|(_, undo)| undo.clone().apply(&mut bytes));
        Some(bytes)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    /// Assumes that a site still holds the chunk that it last did, which saves hashing it. Only
    /// deltas on that chunk are fetched.
    Hopeful,
    /// For sites that were hashed just now. It fetches whatever they need.
    Final,
}

pub(super) struct Staging<'a> {
    reader: &'a Reader,
    revision: &'a Revision,
    /// The revision that the tensors are taken to hold.
    previous: Option<Id>,
    has_looked_back: bool,
    /// By the number of their site.
    changes: Vec<Option<Change>>,
    staged_bytes: u64,
    pub fetched_bytes: u64,
    /// The numbers of the tensors that were written to.
    pub written: BTreeSet<usize>,
}

impl<'a> Staging<'a> {
    pub fn new(snapshot: &'a Snapshot, previous: Option<Id>) -> Self {
        Self {
            reader: snapshot.reader(),
            revision: snapshot.revision(),
            previous,
            has_looked_back: false,
            changes: Vec::new(),
            staged_bytes: 0,
            fetched_bytes: 0,
            written: BTreeSet::new(),
        }
    }

    /// Learns what each site holds, and says whether that is the revision. No tensor is written.
    pub fn take_stock(&mut self, sites: &mut [Site], tensors: &[LiveTensor]) -> Result<bool> {
        self.changes.resize_with(sites.len(), || None);
        self.hash(sites, tensors, |_, _| true)?;
        let partial = (0..sites.len()).filter(|&at| sites[at].held.is_none()).collect();
        self.stage(sites, tensors, partial, Pass::Final)?;
        let mut is_current = true;
        for (site, change) in sites.iter_mut().zip(std::mem::take(&mut self.changes)) {
            if let Some(Change { patch, alters_tensor }) = change {
                patch_copy(site, patch);
                is_current &= !alters_tensor;
            }
            is_current &= site.held.as_ref().is_some_and(|held| held.id == site.chunk.id);
        }
        Ok(is_current)
    }

    /// Writes to the tensors once all changes are verified, or whenever those fill their `room`.
    pub fn update(
        &mut self,
        sites: &mut [Site],
        tensors: &mut [LiveTensor],
        room: u64,
    ) -> Result<()> {
        let bytes = sites.iter().map(|site| u64::from(site.chunk.len)).sum();
        self.reader.storage().observer().begin("updating", bytes);
        self.changes.resize_with(sites.len(), || None);
        self.hash(sites, tensors, |_, site| site.held.is_none())?;
        let mut next = 0;
        while next < sites.len() {
            // Apply the changes when the room is nearly full. Otherwise the rounds would get ever
            // shorter, and each would wait for the store.
            if self.staged_bytes > room - room / 16 {
                self.apply(sites, tensors);
            }
            let (first, mut free) = (next, room.saturating_sub(self.staged_bytes));
            while next < sites.len() && (next == first || free >= sites[next].chunk.len.into()) {
                free = free.saturating_sub(sites[next].chunk.len.into());
                next += 1;
            }
            let missed = self.stage(sites, tensors, (first..next).collect(), Pass::Hopeful)?;
            if !missed.is_empty() {
                self.look_back()?;
                self.hash(sites, tensors, |at, _| missed.binary_search(&at).is_ok())?;
                self.stage(sites, tensors, missed, Pass::Final)?;
            }
        }
        self.reader.storage().workers.go_on()?;
        self.apply(sites, tensors);
        Ok(())
    }

    /// Finds out what the chosen sites hold, if that is a whole chunk.
    fn hash(
        &self,
        sites: &mut [Site],
        tensors: &[LiveTensor],
        is_chosen: impl Fn(usize, &Site) -> bool + Sync,
    ) -> Result<()> {
        let workers = &self.reader.storage().workers;
        let hash = |(at, site): (usize, &mut Site)| {
            if let Some(range) = site.own_range().filter(|_| is_chosen(at, site)) {
                let id = Id::of(&tensors[site.tensor].bytes[range]);
                site.held = site.held.take().filter(|it| it.id == id).or(Some(Held::new(id)));
            }
            workers.go_on()
        };
        workers.install(|| sites.par_iter_mut().enumerate().try_for_each(hash))
    }

    /// Adds the packs of the steps that this follower skipped. It needs their deltas, which the
    /// revision's own hint may not cover.
    fn look_back(&mut self) -> Result<()> {
        let (storage, base) = (self.reader.storage(), self.revision.base().map(|it| it.revision));
        let is_next = self.previous.is_some_and(|it| Some(it) == base || it == self.revision.id());
        if std::mem::replace(&mut self.has_looked_back, true)
            || is_next
            || !storage.costs().gains_from_hints
        {
            return Ok(());
        }
        let recent = Recent::load(storage, self.revision.model())?;
        let history = recent.since(Slot::from(self.revision).time)?;
        let earlier =
            history.slots.iter().rev().skip_while(|it| it.id != self.revision.id()).skip(1);
        let skipped = earlier.map(|it| it.id).take_while(|id| Some(*id) != self.previous);
        self.reader
            .include_revisions(&history.model, &Vec::from_iter(skipped.take(MOST_STEPS_BEHIND)))
    }

    /// Works out the changes for the sites with these `numbers`. Returns the sites for which that
    /// failed.
    fn stage(
        &mut self,
        sites: &[Site],
        tensors: &[LiveTensor],
        numbers: Vec<usize>,
        pass: Pass,
    ) -> Result<Vec<usize>> {
        let (reader, mut missed) = (self.reader, Vec::new());
        let route = |&at: &usize| {
            let plan = reader.route_from(&base_of(&sites[at], tensors), sites[at].chunk)?;
            let is_on_base = plan.first().is_some_and(|first| first.header.base.is_some());
            Ok(if is_on_base || pass == Pass::Final { plan } else { Plan::new() })
        };
        let work = |at: usize, stored: Vec<Stored>| {
            let change = change_of(reader, &sites[at], tensors, &stored, pass);
            let change = change.map_err(|it| it.reaching(tensors[sites[at].tensor].name))?;
            Ok((at, change, stored.iter().map(|it| it.entry.header.stored_len()).sum::<u64>()))
        };
        let sink = |(at, change, fetched): (usize, Option<Change>, u64)| {
            self.fetched_bytes += fetched;
            match &change {
                Some(change) => {
                    self.staged_bytes += change.patch.as_ref().map_or(0, Patch::size);
                    reader.storage().observer().advance(sites[at].chunk.len.into());
                }
                None => missed.push(at),
            }
            self.changes[at] = change;
            Ok(())
        };
        let weigh = |&at: &usize| sites[at].chunk.len.into();
        fetch_each(reader.storage(), numbers.into_iter().map(Ok), weigh, route, work, sink)?;
        Ok(missed)
    }

    /// Only copies memory, so it cannot fail, and it is not cancelled.
    fn apply(&mut self, sites: &mut [Site], tensors: &mut [LiveTensor]) {
        let mut work: Vec<Vec<_>> = tensors.iter().map(|_| Vec::new()).collect();
        for (site, change) in sites.iter_mut().zip(&mut self.changes) {
            if let Some(change) = change.take() {
                self.written.extend(change.alters_tensor.then_some(site.tensor));
                work[site.tensor].push((site, change));
            }
        }
        self.reader.storage().workers.install(|| {
            tensors.par_iter_mut().zip(work).for_each(|(tensor, work)| {
                work.into_iter().for_each(|(site, change)| write(site, change, tensor.bytes));
            });
        });
        self.staged_bytes = 0;
    }
}

fn base_of<'a>(site: &'a Site, tensors: &'a [LiveTensor]) -> Base<'a> {
    let earlier = site.held.as_ref().map_or(&[][..], |held| &held.earlier[..]);
    Base(site.held.as_ref().map(|held| held.id).zip(site.held_bytes(tensors)), earlier)
}

/// `None` if a hopeful pass came to nothing.
fn change_of(
    reader: &Reader,
    site: &Site,
    tensors: &[LiveTensor],
    stored: &[Stored],
    pass: Pass,
) -> Result<Option<Change>> {
    let (base, is_in_place) = (base_of(site, tensors), site.own_range().is_some());
    let decoded = match base.0 {
        Some((id, bytes)) if id == site.chunk.id && Id::of(bytes) == id => {
            let alters_tensor = !is_in_place && !site.agrees_with(bytes, tensors);
            return Ok(Some(Change { patch: None, alters_tensor }));
        }
        _ if stored.is_empty() && pass == Pass::Hopeful && base.len_of(site.chunk.id).is_none() => {
            None
        }
        _ => reader.finish_from(&base, site.chunk, stored)?,
    };
    let new = match decoded {
        Some(new) => new,
        None if pass == Pass::Hopeful => return Ok(None),
        None => reader.chunk(site.chunk)?,
    };
    let differs_from_copy = !is_in_place && !site.agrees_with(&new, tensors);
    let patch = match base.0 {
        Some((_, old)) => Patch::between(old, new),
        None => Some(Patch::Whole(new)),
    };
    let alters_tensor = if is_in_place { patch.is_some() } else { differs_from_copy };
    Ok(Some(Change { patch, alters_tensor }))
}

fn write(site: &mut Site, change: Change, tensor: &mut [u8]) {
    if let Some(range) = site.own_range() {
        let (id, bytes) = (site.chunk.id, &mut tensor[range]);
        site.held.get_or_insert_with(|| Held::new(id)).move_to(id, change.patch.as_ref(), bytes);
        change.patch.into_iter().for_each(|patch| patch.apply(bytes));
        return;
    }
    patch_copy(site, change.patch);
    let copy = site.held.as_ref().and_then(|held| held.copy.as_ref());
    if let Some(copy) = copy.filter(|_| change.alters_tensor) {
        for stretches in &site.copies {
            let copied = stretches.copy(copy, &mut tensor[site.window..]);
            copied.expect("a gather stays within its chunks and its buffer");
        }
    }
}

fn patch_copy(site: &mut Site, patch: Option<Patch>) {
    let id = site.chunk.id;
    let held = site.held.get_or_insert_with(|| Held::new(id));
    let mut copy = held.copy.take().unwrap_or_default();
    held.move_to(id, patch.as_ref(), &copy);
    match patch {
        Some(Patch::Whole(bytes)) => copy = bytes,
        Some(words) => words.apply(&mut copy),
        None => {}
    }
    held.copy = Some(copy);
}
