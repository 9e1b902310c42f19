//! Adds records to a store, and then the revision that needs them (invariant 2).

pub(crate) mod chain_policy;
mod pack_writer;

use std::collections::HashSet;

use parking_lot::Mutex;

pub(crate) use self::pack_writer::PackWriter;
use crate::backend::IfPresent;
use crate::format::record::{Kind, Record};
use crate::history::keys;
use crate::lock::{Lock, Mode};
use crate::read::{Reader, hints};
use crate::{Id, Result, Revision, Store};

/// So many ids are remembered before they are handed over to the index.
const MAX_CLAIMED: usize = 1 << 19;

/// The store, locked for adding. Workers share it; records go through one [`PackWriter`], which
/// must be dropped first, so that no upload outlives the lock.
pub(crate) struct Intake {
    pub reader: Reader,
    /// Ids whose records are on their way and not yet in the index.
    claimed: Mutex<HashSet<Id>>,
    lock: Lock,
}

impl Intake {
    pub fn begin(store: &Store, operation: &str) -> Result<Self> {
        store.create_if_absent()?;
        let lock = Lock::on_store(store, Mode::Shared, operation)?;
        Ok(Self { reader: Reader::open(store)?, claimed: Mutex::default(), lock })
    }

    pub fn store(&self) -> &Store {
        self.reader.store()
    }

    /// Whether `id` is known or on its way.
    pub fn has(&self, id: Id) -> Result<bool> {
        if self.claimed.lock().contains(&id) {
            return Ok(true);
        }
        self.reader.catalog.knows(id)
    }

    /// Whether the caller is the first to bring `id`, and so must see its record into a pack.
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
    pub fn settle(&self, packs: &mut PackWriter) -> Result<()> {
        if !self.claimed.lock().is_empty() {
            packs.flush()?;
            self.reader.catalog.include(packs.take_closed())?;
            *self.claimed.lock() = HashSet::new();
        }
        Ok(())
    }

    /// Settles if enough has been claimed, which keeps memory bounded. Says whether it did.
    pub fn settle_if_due(&self, packs: &mut PackWriter) -> Result<bool> {
        let is_due = self.claimed.lock().len() >= MAX_CLAIMED;
        if is_due { self.settle(packs).map(|()| true) } else { Ok(false) }
    }

    /// Runs `add` again for as long as it meets damage, since what passed as known earlier in a run
    /// may lean on what proved damaged later in it.
    pub fn until_no_new_damage<T>(
        &self,
        packs: &mut PackWriter,
        mut add: impl FnMut(&mut PackWriter) -> Result<T>,
    ) -> Result<T> {
        let damage = &self.reader.catalog.damage;
        loop {
            let found_before = damage.found_count();
            let outcome = add(packs)?;
            if damage.found_count() == found_before {
                return Ok(outcome);
            }
            self.settle(packs)?;
        }
    }

    /// Makes a revision visible. Its records must have been settled.
    pub fn publish(&self, revision: &Revision) -> Result<()> {
        hints::write(&self.reader, revision)?;
        self.store().go_on()?;
        self.lock.check()?;
        let (backend, key) =
            (self.store().backend(), keys::revision(revision.model(), revision.into()));
        backend.put(&key, revision.object.clone(), IfPresent::Replace)?;
        // A `gc` that came in through a removed lock could have taken the records by now.
        self.lock.check()
    }
}
