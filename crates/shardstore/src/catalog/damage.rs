//! The records that are known to be damaged, and so count as absent (invariant 8).

use std::collections::{BTreeSet, HashSet};

use parking_lot::RwLock;

use crate::backend::IfPresent;
use crate::format::notes;
use crate::format::pack::Place;
use crate::id::{PackId, unique_name};
use crate::storage::Storage;
use crate::{Notice, Result};

const FOLDER: &str = "damage";
/// The offset under which damage to a pack's directory is noted.
pub(crate) const DIRECTORY: u64 = u64::MAX;

pub(crate) struct Damage {
    storage: Storage,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    noted: HashSet<Place>,
    /// The records that this operation itself found to be damaged.
    found: HashSet<Place>,
    found_in: HashSet<PackId>,
    /// The packs in which this operation found damage that had not been noted before.
    news: BTreeSet<PackId>,
    unsaved: Vec<Place>,
    /// The notes that `noted` was read from or saved to.
    keys: Vec<String>,
}

impl Damage {
    pub(super) fn new(storage: &Storage) -> Self {
        Self { storage: storage.clone(), state: RwLock::default() }
    }

    pub(super) fn load(&self) -> Result<()> {
        let backend = self.storage.backend();
        // If a listed note has gone, it was merged into a new one that this listing may lack, so
        // list again.
        let (keys, bodies) = loop {
            let keys: Vec<String> = backend.list(FOLDER)?.into_iter().map(|it| it.key).collect();
            let bodies = self.storage.request_each(&keys, |key| backend.read(key, None))?;
            if let Some(bodies) = bodies.into_iter().collect::<Option<Vec<_>>>() {
                break (keys, bodies);
            }
        };
        let mut state = self.state.write();
        let places = keys.iter().zip(bodies).filter_map(|(key, body)| notes::parse(key, &body));
        state.noted.extend(places.flatten());
        state.keys = keys;
        Ok(())
    }

    pub fn is_noted(&self, place: Place) -> bool {
        self.state.read().noted.contains(&place)
    }

    /// The packs that have noted damage.
    pub fn packs(&self) -> HashSet<PackId> {
        self.state.read().noted.iter().map(|place| place.0).collect()
    }

    pub fn was_found(&self, place: Place) -> bool {
        self.state.read().found.contains(&place)
    }

    /// How many damaged records this operation has met.
    pub fn found_count(&self) -> usize {
        self.state.read().found.len()
    }

    /// The packs in which this operation has met damage that was not known when it began.
    pub fn news(&self) -> BTreeSet<PackId> {
        self.state.read().news.clone()
    }

    pub fn was_found_in(&self, pack: PackId) -> bool {
        self.state.read().found_in.contains(&pack)
    }

    pub fn note(&self, place: Place) {
        let mut state = self.state.write();
        state.found.insert(place);
        let is_first_in_pack = state.found_in.insert(place.0);
        if !state.noted.insert(place) {
            return;
        }
        state.news.insert(place.0);
        state.unsaved.push(place);
        // Saving the first at once, and then ever larger batches, keeps the requests few.
        if state.found.len().is_power_of_two() {
            let _ = self.save(&mut state);
        }
        if is_first_in_pack {
            drop(state);
            self.storage.observer().notice(&Notice::FoundDamage(place.0.key()));
        }
    }

    /// Saves what has been noted so far. That matters because `gc` trusts every hint whose packs
    /// have no noted damage.
    pub fn save_notes(&self) -> Result<()> {
        self.save(&mut self.state.write())
    }

    /// Replaces all notes with one that keeps only the places for which `still_holds` is true.
    pub fn rewrite(&self, still_holds: impl Fn(Place) -> bool) -> Result<()> {
        let mut state = self.state.write();
        state.noted.retain(|&place| still_holds(place));
        state.unsaved = state.noted.iter().copied().collect();
        let outdated = std::mem::take(&mut state.keys);
        self.save(&mut state)?;
        outdated.iter().try_for_each(|key| self.storage.backend().delete(key))
    }

    fn save(&self, state: &mut State) -> Result<()> {
        if !state.unsaved.is_empty() {
            let key = format!("{FOLDER}/{}", unique_name());
            let note = notes::encode(&key, state.unsaved.iter().copied());
            self.storage.backend().put(&key, note, IfPresent::Replace)?;
            state.unsaved.clear();
            state.keys.push(key);
        }
        Ok(())
    }
}

impl Drop for Damage {
    fn drop(&mut self) {
        // A reader may lack the right to write, and its own result does not depend on the note.
        let _ = self.save(&mut self.state.write());
    }
}
