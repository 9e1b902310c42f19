//! Adds records to a store, and then the revision that needs them (invariant 2).

pub(crate) mod chain_policy;
pub(crate) mod copying;
pub(crate) mod hints;
mod pack_writer;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

pub(crate) use self::pack_writer::PackWriter;
use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::format::config::Feature;
use crate::format::record::{Kind, Record};
use crate::format::tensor_map::TensorMap;
use crate::history::keys;
use crate::lock::{self, Lock, Mode};
use crate::read::Reader;
use crate::storage::Storage;
use crate::{Error, Id, Notice, Result, Revision};

/// A flush is due when this many ids have been claimed, which moves them from memory to the index.
const MAX_CLAIMED: usize = 1 << 19;

/// The store, locked for adding. Workers share it; records go through one [`PackWriter`], which
/// must be dropped first, so that no upload outlives the lock.
pub(crate) struct Writer {
    pub catalog: Arc<Catalog>,
    pub reader: Reader,
    /// Ids whose records are on their way and not yet in the index.
    claimed: Mutex<HashSet<Id>>,
    /// `None` for a rank, whose coordinator holds the lock.
    lock: Option<Lock>,
    /// The packs that were written, and are not in the journal yet.
    unannounced: Mutex<Packs>,
    has_suggested_upgrade: AtomicBool,
}

impl Writer {
    pub fn begin(storage: &Storage, operation: &str) -> Result<Self> {
        storage.create_if_absent()?;
        Self::under(storage, Some(Lock::on_store(storage, Mode::Shared, operation)?))
    }

    /// A writer that adds records while another process holds the lock. Taking the lock too could
    /// deadlock with a `repair` that is waiting for that process.
    pub fn beside_lock_holder(storage: &Storage) -> Result<Self> {
        storage.reload_config().and_then(|_| Self::under(storage, None))
    }

    fn under(storage: &Storage, lock: Option<Lock>) -> Result<Self> {
        let retired = match &lock {
            Some(lock) => lock.retired().clone(),
            None => lock::retired_now(storage)?,
        };
        // After a kill, list all packs, so that a repeated commit finds what the first one stored.
        let catalog = match lock.as_ref().is_some_and(Lock::found_abandoned) {
            true => Catalog::open(storage)?,
            false => Catalog::current(storage)?,
        };
        catalog.avoid(retired.packs.iter().copied());
        catalog.watch_reliance();
        let (claimed, unannounced, has_suggested_upgrade) = Default::default();
        let reader = Reader::over(&catalog);
        Ok(Self { reader, catalog, claimed, lock, unannounced, has_suggested_upgrade })
    }

    /// The store's lock. Fails for a rank, which has none of its own.
    pub fn lock(&self) -> Result<&Lock> {
        self.lock.as_ref().ok_or(Error::LockLost)
    }

    /// Takes in durable packs that this writer, or one of its ranks, has written.
    pub fn adopt(&self, packs: Packs) -> Result<()> {
        self.unannounced.lock().extend(&packs);
        self.catalog.include(packs)
    }

    /// The packs that were written, for whoever holds the lock to announce.
    pub fn take_unannounced(&self) -> Packs {
        std::mem::take(&mut self.unannounced.lock())
    }

    pub fn storage(&self) -> &Storage {
        self.reader.storage()
    }

    /// Whether the store has `feature`. If not, the user is told that an upgrade would save space,
    /// so ask only when that is true.
    pub fn may_use(&self, feature: Feature) -> Result<bool> {
        let storage = self.storage();
        let has_it = storage.config()?.has(feature);
        if !has_it && !self.has_suggested_upgrade.swap(true, Ordering::Relaxed) {
            storage.observer().notice(&Notice::UpgradeWouldHelp(storage.location().into()));
        }
        Ok(has_it)
    }

    /// Whether `id` is known or on its way.
    pub fn has(&self, id: Id) -> Result<bool> {
        if self.claimed.lock().contains(&id) {
            return Ok(true);
        }
        self.catalog.knows(id)
    }

    /// Whether the caller is the first to claim `id`. If so, it must write the record to a pack.
    pub fn claim(&self, id: Id) -> bool {
        self.claimed.lock().insert(id)
    }

    /// Stores a chunk list or a segment table unless it is there, and gives its id.
    pub fn add_metadata(&self, packs: &mut PackWriter, kind: Kind, bytes: &[u8]) -> Result<Id> {
        let id = Id::of(bytes);
        if !self.has(id)? && self.claim(id) {
            packs.push(Record::of_metadata(kind, bytes)?)?;
        }
        Ok(id)
    }

    /// Makes every claimed record durable and known. No worker may be running.
    pub fn flush(&self, packs: &mut PackWriter) -> Result<()> {
        if !self.claimed.lock().is_empty() {
            packs.flush()?;
            self.adopt(packs.take_closed())?;
            *self.claimed.lock() = HashSet::new();
        }
        Ok(())
    }

    /// Flushes if enough has been claimed, which keeps memory bounded. Says whether it did.
    pub fn flush_if_due(&self, packs: &mut PackWriter) -> Result<bool> {
        let is_due = self.claimed.lock().len() >= MAX_CLAIMED;
        if is_due { self.flush(packs).map(|()| true) } else { Ok(false) }
    }

    /// Repeats `add` until a run finds no new damage. An id that counted as known early in a run
    /// may depend on a record that later proved damaged or missing.
    pub fn until_no_new_damage<T>(
        &self,
        packs: &mut PackWriter,
        mut add: impl FnMut(&mut PackWriter) -> Result<T>,
    ) -> Result<T> {
        let damage = &self.catalog.damage;
        loop {
            let found_before = damage.found_count();
            let outcome = add(packs)?;
            if self.catalog.confirm_reliance()? && damage.found_count() == found_before {
                return Ok(outcome);
            }
            self.flush(packs)?;
        }
    }

    /// Stores the bytes of a tensor map, before the revision that names it, and gives its id.
    pub fn add_map(&self, object: Bytes) -> Result<Id> {
        let id = Id::of(&object);
        self.storage().backend().put(&TensorMap::key(id), object, IfPresent::Replace).map(|_| id)
    }

    /// Publishes a revision that this store may have had before, as in a pull. Its records must
    /// have been flushed.
    pub fn publish(&self, revision: &Revision) -> Result<()> {
        self.lock()?.refuse_retired(revision.model(), revision.id())?;
        let spare = lock::is_doubted(self.storage(), revision.id())?
            .then(|| keys::spare(revision.model(), revision.into()));
        self.publish_with(revision, spare, IfPresent::Replace)
    }

    /// Publishes a newly made revision, which no store has had before.
    pub fn publish_new(&self, revision: &Revision) -> Result<()> {
        self.publish_with(revision, None, IfPresent::Keep)
    }

    /// Takes the place of publishing when the store already has the revision. The flushed records
    /// may have repaired it, so its hint must name their packs, or `gc` would take them for
    /// garbage.
    pub fn confirm(&self, revision: &Revision) -> Result<()> {
        let (storage, model) = (self.storage(), revision.model());
        self.catalog.damage.save_notes()?;
        if hints::are_kept(storage)? {
            let packs =
                self.secure(revision).or_else(|error| self.lock()?.check().and(Err(error)))?;
            let hint = hints::read(storage, model, revision.id())?.unwrap_or_default();
            if packs.keys().any(|pack| !hint.contains_key(pack)) {
                hints::write(storage, model, revision.id(), &packs)?;
            }
        }
        storage.backend().make_durable(&keys::revision(model, revision.into()))
    }

    fn publish_with(
        &self,
        revision: &Revision,
        spare: Option<String>,
        if_present: IfPresent,
    ) -> Result<()> {
        let (storage, lock) = (self.storage(), self.lock()?);
        let mut news = Packs::new();
        self.catalog.damage.save_notes()?;
        if hints::are_kept(storage)? {
            // A failure here most often means that `gc` went ahead after the lease had lapsed.
            let packs = self.secure(revision).or_else(|error| lock.check().and(Err(error)))?;
            hints::write(storage, revision.model(), revision.id(), &packs)?;
            news.extend(packs.iter().filter(|_| lock.found_abandoned()));
        }
        news.extend(self.take_unannounced());
        self.catalog.announce(&news)?;
        storage.workers.go_on()?;
        for key in spare.into_iter().chain([keys::revision(revision.model(), revision.into())]) {
            lock.put_fenced(&key, revision.object.clone(), if_present)?;
        }
        Ok(())
    }

    /// Makes sure that all the revision's records are in packs that exist and are not retired, and
    /// returns those packs.
    fn secure(&self, revision: &Revision) -> Result<Packs> {
        let catalog = &self.catalog;
        loop {
            let seen = catalog.view();
            let needs = hints::needs_of(catalog, revision)?;
            if needs.unmet.is_empty() && catalog.confirm_reliance()? {
                return Ok(needs.packs);
            }
            if !needs.unmet.is_empty() {
                let mut packs = PackWriter::new(self.storage());
                match copying::rescue(catalog, &mut packs, &needs.unmet) {
                    Err(Error::Damaged { .. }) if catalog.look_again(&seen, false)? => continue,
                    outcome => outcome.map_err(|error| error.reaching(revision.reference()))?,
                }
                packs.flush()?;
                self.adopt(packs.take_closed())?;
            }
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // No revision needs these packs yet. Announcing them only helps a later attempt to reuse
        // them.
        if self.lock.is_some() {
            let _ = self.catalog.announce(self.unannounced.get_mut());
        }
    }
}
