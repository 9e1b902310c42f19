//! Chooses which record of an id to keep, in the cases where that is not the fastest to read.
//!
//! A chunk of a standalone revision keeps its record without a base or sources. Any other chunk
//! keeps its recipe, if that is far smaller.

use std::collections::HashSet;
use std::sync::Arc;

use shardstore_codec::Element;

use crate::catalog::ledger::{Ledger, place_key};
use crate::catalog::{Catalog, Plan};
use crate::commit::own_records;
use crate::format::pack::{Entry, room_for};
use crate::id::PackId;
use crate::{Id, Result};

/// What is known of a wanted id from the revision that first needed it, or the first standalone one.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub element: Element,
    /// The model's position among all.
    pub model: u64,
    /// Whether a standalone revision needs it.
    pub is_standalone: bool,
}

/// The plans by which `gc` judges what is needed.
pub(super) struct Routes<'a> {
    pub catalog: &'a Arc<Catalog>,
    /// The packs that are left as they are.
    pub held: &'a HashSet<PackId>,
    /// The places of records that were not chosen, and are treated as absent.
    passed_over: Option<Ledger>,
}

impl<'a> Routes<'a> {
    /// The plans that readers take.
    pub fn fastest(catalog: &'a Arc<Catalog>, held: &'a HashSet<PackId>) -> Self {
        Self { catalog, held, passed_over: None }
    }

    /// Routes that use the best record to keep for each of `ids`, which have several. `None` if
    /// those are the records that readers take anyway.
    pub fn best(
        &self,
        ids: impl Iterator<Item = Result<Id>>,
        wanted: &dyn Fn(Id) -> Result<Option<Wanted>>,
    ) -> Result<Option<Self>> {
        let (catalog, mut routes) = (self.catalog, Self::fastest(self.catalog, self.held));
        // A record is dropped only in favour of one that decodes without it, and without all that
        // were dropped before. So no two chunks can end up depending on each other.
        for id in ids {
            let id = id?;
            let Some(best) = routes.best_record(id, wanted)? else { continue };
            let ledger = match &mut routes.passed_over {
                Some(ledger) => ledger,
                none => none.insert(Ledger::new(catalog.storage())?),
            };
            for other in catalog.entries(id)?.iter().filter(|it| it.place() != best.place()) {
                ledger.put(&[&place_key(other.place())], &[])?;
            }
        }
        Ok(routes.passed_over.is_some().then_some(routes))
    }

    /// Empty if there is no whole plan.
    pub fn route(&self, id: Id) -> Result<Plan> {
        Ok(self.catalog.plan_among(id, |entry| self.allows(entry))?.unwrap_or_default())
    }

    fn allows(&self, entry: &Entry) -> Result<bool> {
        let key = || place_key(entry.place());
        let note = self.passed_over.as_ref().map(|ledger| ledger.get(&[&key()])).transpose()?;
        Ok(note.flatten().is_none() && self.catalog.is_reliable(entry))
    }

    /// The record of `id` to keep, unless it is the one in its present route.
    fn best_record(
        &self,
        id: Id,
        wanted: &dyn Fn(Id) -> Result<Option<Wanted>>,
    ) -> Result<Option<Entry>> {
        let present = self.route(id)?;
        let is_standalone = wanted(id)?.is_some_and(|wanted| wanted.is_standalone);
        let mut best = (own_room(&present) / 2, None);
        for entry in self.catalog.entries(id)? {
            let is_no_rival = |it: &Entry| it.header.id != id || it.place() == entry.place();
            let plan = self.catalog.plan_among(id, |it| Ok(is_no_rival(it) && self.allows(it)?))?;
            let Some(plan) = plan else { continue };
            if is_standalone && plan.len() == 1 {
                return Ok((present.len() > 1).then_some(entry));
            }
            let mut is_of_use = !is_standalone && recipe_of(&plan).is_some();
            for source in recipe_of(&plan).iter().flat_map(|recipe| recipe.header.needs()) {
                is_of_use &= wanted(source)?.is_some();
            }
            if is_of_use && own_room(&plan) <= best.0 {
                best = (own_room(&plan), Some(entry));
            }
        }
        Ok(best.1)
    }
}

/// The recipe that makes or predicts the chunk of `plan`.
pub(super) fn recipe_of(plan: &[Entry]) -> Option<&Entry> {
    own_records(plan).first().filter(|first| first.header.sources.is_some())
}

/// The room that the chunk of `plan` takes, without its bases and sources.
pub(super) fn own_room(plan: &[Entry]) -> u64 {
    own_records(plan).iter().map(|entry| room_for(&entry.header)).sum()
}
