//! Chooses the revisions that `gc` examines, so that its work depends on the amount of garbage and
//! not on the size of the store.
//!
//! A revision is skipped if its hint names no suspect pack. The packs in that hint are *held*: `gc`
//! leaves them as they are. So every revision that needs a pack which is not held is in scope.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::GcOptions;
use super::revisions::{self, Revisions};
use super::suspects::{self, Suspects};
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::history::History;
use crate::history::keys::Slot;
use crate::id::PackId;
use crate::read::Reader;
use crate::write::hints;
use crate::{Error, Id, Result};

/// Packs below this size are merged, once there are more than a few.
const SMALL_PACK_LEN: u64 = 4 << 20;
const FEW_SMALL_PACKS: usize = 16;
/// A run that is not thorough merges only this many of the oldest small packs, to limit its time.
const MOST_MERGED: usize = 4096;

#[derive(Default)]
pub(super) struct Scope {
    /// Each with its model's position among the histories.
    pub revisions: Vec<(usize, Slot)>,
    pub held: HashSet<PackId>,
    pub to_merge: HashSet<PackId>,
    pub suspects: Suspects,
    /// The names of the revisions that were set aside as damaged.
    pub damaged: Vec<String>,
}

impl Scope {
    pub fn choose(
        catalog: &Arc<Catalog>,
        revisions: &Revisions,
        listing: &[(PackId, u64, SystemTime)],
        writers_began: Option<SystemTime>,
        options: &GcOptions,
    ) -> Result<Self> {
        let storage = catalog.storage();
        let is_young = |time: SystemTime| writers_began.is_some_and(|began| time > began);
        let (mut scope, damaged) = (Self::default(), catalog.damage.packs());

        let mut small =
            Vec::from_iter(listing.iter().filter(|it| {
                it.1 < SMALL_PACK_LEN && !is_young(it.2) && !catalog.is_retired(it.0)
            }));
        small.sort_by_key(|it| it.2);
        small.truncate(if options.thorough { usize::MAX } else { MOST_MERGED });
        scope
            .to_merge
            .extend(small.iter().filter(|_| small.len() > FEW_SMALL_PACKS).map(|it| it.0));

        // Hints can be trusted only in a store with leases. An earlier version may use any other
        // store, and does not keep them up to date.
        if !options.thorough && storage.config()?.has(Feature::Leases) {
            let earlier = suspects::left_over(storage)?.map(|it| it.into_keys());
            let both = suspects::of_forgotten(catalog, revisions)?.zip(earlier);
            scope.suspects = both.map(|(new, earlier)| {
                damaged.iter().chain(&scope.to_merge).copied().chain(new).chain(earlier).collect()
            });
        }

        let mut unclaimed: HashSet<PackId> = listing.iter().map(|it| it.0).collect();
        let hint_of = |&(model, slot): &(usize, Slot)| match hints::are_kept(storage)? {
            true => hints::read(storage, &revisions.histories[model].model, slot.id),
            false => Ok(None),
        };
        for some in Vec::from_iter(revisions.all()).chunks(256) {
            for (&revision, hint) in some.iter().zip(storage.request_each(some, hint_of)?) {
                hint.iter().flatten().for_each(|(pack, _)| _ = unclaimed.remove(pack));
                let is_sound = |hint: &Packs| {
                    scope.suspects.as_ref().is_some_and(|it| !hint.keys().any(|p| it.contains(p)))
                        && hints::holds(catalog, &damaged, hint)
                };
                match hint.filter(is_sound) {
                    _ if revisions.is_forgotten(revision) => {}
                    Some(hint) => scope.held.extend(hint.into_keys()),
                    None => scope.revisions.push(revision),
                }
            }
        }
        // Also hold new packs that no hint names, since a running writer may be about to need them.
        // Packs that are still retired were spared for a damaged revision.
        let is_anothers = |&&(pack, _, time): &&(PackId, u64, SystemTime)| {
            (is_young(time) && unclaimed.contains(&pack)) || catalog.is_retired(pack)
        };
        scope.held.extend(Vec::from_iter(listing.iter().filter(is_anothers).map(|it| it.0)));
        Ok(scope)
    }

    /// Takes a damaged revision out of scope, and holds the packs that it might need. Fails with
    /// `damage` if those cannot be determined.
    pub fn set_aside(
        &mut self,
        catalog: &Arc<Catalog>,
        history: &History,
        revision: (usize, Slot),
        damage: Error,
    ) -> Result<()> {
        self.held.extend(might_need(catalog, history, revision.1)?.ok_or(damage)?);
        self.revisions.retain(|other| *other != revision);
        self.damaged.push(history.name_of(revision.1.id));
        Ok(())
    }
}

/// The packs that a damaged revision might need if its lost parts are restored. `None` if they
/// cannot be determined.
pub(super) fn might_need(
    catalog: &Arc<Catalog>,
    history: &History,
    slot: Slot,
) -> Result<Option<HashSet<PackId>>> {
    let (reader, revision) =
        (Reader::over(catalog), unless_damaged(revisions::read(history, slot))?);
    let (mut packs, mut is_all_named) = (HashSet::new(), revision.is_some());
    for named in revision.iter().flat_map(|revision| hints::ids_of(&reader, revision)) {
        let Some((id, _)) = unless_damaged(named)? else {
            is_all_named = false;
            continue;
        };
        let (mut waiting, mut seen) = (vec![id], HashSet::<Id>::new());
        while let Some(id) = waiting.pop() {
            if let Some(plan) = catalog.plan(id)? {
                packs.extend(plan.iter().map(|entry| entry.pack));
                continue;
            }
            for entry in catalog.entries(id)? {
                packs.insert(entry.pack);
                waiting.extend(entry.header.needs().filter(|id| seen.insert(*id)));
            }
        }
    }
    // A lost record cannot tell us its base or its chunks, but the hint names their packs.
    let hint = hints::read(catalog.storage(), &history.model, slot.id)?;
    let unfinished = suspects::left_over(catalog.storage())?;
    // If `gc` has deleted a pack of the hint, its records may now be in any other pack.
    let has_moved = |pack: &PackId| {
        catalog.size_of(*pack).is_none()
            && unfinished.as_ref().is_none_or(|it| it.get(pack) == Some(&true))
    };
    let is_told = is_all_named || hint.as_ref().is_some_and(|hint| !hint.keys().any(has_moved));
    packs.extend(hint.into_iter().flatten().map(|(pack, _)| pack));
    Ok(is_told.then_some(packs))
}
