//! A model's newest revisions, at a cost that does not grow with the length of its history.
//!
//! Most questions are about the newest revisions. Any other is answered by loading the whole
//! history.

use std::collections::HashSet;
use std::sync::OnceLock;

use super::keys::{self, Key, Slot};
use super::{History, bookmark, both, tags};
use crate::storage::Storage;
use crate::{Error, Id, Result, Revision, names};

/// This many of the newest revisions are loaded.
const WINDOW: usize = 64;
/// If fewer revisions follow the bookmark, `gc` has deleted most of them, and the whole history is
/// listed.
const FEWEST: usize = WINDOW / 4;

pub(crate) struct Recent {
    /// The newest revisions without gaps, and all marks. It has no tag names.
    newest: History,
    /// The names of the other revisions that were listed, in no order.
    older: Vec<String>,
    /// Whether the listing began at the first revision.
    is_complete: bool,
    bookmark: Option<String>,
    whole: OnceLock<Result<History>>,
}

impl Recent {
    /// Empty for a model that does not exist.
    pub fn load(storage: &Storage, model: &str) -> Result<Self> {
        names::check_model(model)?;
        let (_, bookmark) = match bookmark::is_used(storage) {
            true => both(|| storage.config(), || bookmark::read(storage, model))?,
            false => (storage.config()?, None),
        };
        let (mut older, marked, is_complete) = list(storage, model, bookmark.as_deref())?;
        older.retain(|name| name.starts_with(|first: char| first.is_ascii_digit()));
        let first_new = older.len().saturating_sub(WINDOW);
        if first_new > 0 {
            older.select_nth_unstable(first_new);
        }
        let mut newest = History { marked, ..History::empty(storage, model) };
        newest.slots.extend(older.drain(first_new..).filter_map(|name| Slot::from_name(&name)));
        newest.slots.sort();
        newest.slots.dedup();
        if !newest.marked.is_empty() {
            newest.overrule_marks(tags::pins(storage, model)?);
        }
        Ok(Self { newest, older, is_complete, bookmark, whole: OnceLock::new() })
    }

    /// Fails for a model that does not exist.
    pub fn of_known(storage: &Storage, model: &str) -> Result<Self> {
        let recent = Self::load(storage, model)?;
        if recent.newest.slots.is_empty() {
            History::of_known(storage, model)?;
        }
        Ok(recent)
    }

    pub fn storage(&self) -> &Storage {
        &self.newest.storage
    }

    pub fn model(&self) -> &str {
        &self.newest.model
    }

    /// A history with every revision. It may lack the names of the tags.
    pub fn whole(&self) -> Result<&History> {
        if self.is_complete && self.older.is_empty() {
            return Ok(&self.newest);
        }
        let whole = self.whole.get_or_init(|| History::load(self.storage(), self.model()));
        whole.as_ref().map_err(Clone::clone)
    }

    /// A history that has at least the newest `count` live revisions.
    pub fn with_live(&self, count: usize) -> Result<&History> {
        if self.newest.live().len() >= count { Ok(&self.newest) } else { self.whole() }
    }

    /// A history that has every revision of this time or later.
    pub fn since(&self, time: u64) -> Result<&History> {
        let is_covered = self.newest.slots.first().is_some_and(|first| first.time < time);
        if is_covered { Ok(&self.newest) } else { self.whole() }
    }

    /// The last revision, forgotten or not.
    pub fn last(&self) -> Option<Slot> {
        self.newest.slots.last().copied()
    }

    /// The oldest live revision.
    pub fn first(&self) -> Result<Option<Slot>> {
        let listed;
        let mut names = match self.is_complete {
            true => Vec::from_iter(&self.older),
            false => {
                let (folder, count) = (keys::revisions(self.model()), self.newest.marked.len() + 8);
                listed = self.storage().backend().names_after(&folder, "", count)?;
                Vec::from_iter(&listed)
            }
        };
        names.sort_unstable();
        let slots = names.into_iter().filter_map(|name| Slot::from_name(name));
        Ok(slots.chain(self.newest.slots.iter().copied()).find(|it| !self.is_forgotten(it.id)))
    }

    pub fn is_forgotten(&self, id: Id) -> bool {
        self.newest.is_forgotten(id)
    }

    pub fn read(&self, slot: Slot) -> Result<Revision> {
        self.newest.read(slot)
    }

    /// See [`History::readable`].
    pub fn readable(&self, slots: &[Slot]) -> Result<Vec<Revision>> {
        self.newest.readable(slots)
    }

    /// The newest live revision that can be read.
    pub fn latest(&self) -> Result<Option<Revision>> {
        match self.newest.newest(|_| true)? {
            None if self.is_partial() => self.whole()?.newest(|_| true),
            found => Ok(found),
        }
    }

    pub fn find(&self, id: Id) -> Result<Option<Slot>> {
        match self
            .newest
            .find(id)
            .map_or_else(|| self.only_one_with(&id.to_string()), |it| Ok(Some(it)))?
        {
            None if !self.is_complete => Ok(self.whole()?.find(id)),
            found => Ok(found),
        }
    }

    /// See [`History::select`].
    pub fn select(&self, selector: &str) -> Result<Slot> {
        let name = selector[self.model().len()..].strip_prefix('@').unwrap_or_default();
        let found = match name.split('~').next().filter(|start| names::looks_like_id(start)) {
            Some(digits) if digits == name => self.only_one_with(&digits.to_ascii_lowercase())?,
            Some(_) => None,
            None => match self.newest.select(selector) {
                Err(Error::UnknownRevision { .. }) => None,
                outcome => Some(outcome?),
            },
        };
        // The whole history has the better suggestions, too.
        found.map_or_else(|| History::load(self.storage(), self.model())?.select(selector), Ok)
    }

    /// Moves the bookmark if that is due. A failure only costs later commands a longer listing.
    pub fn keep_listings_short(&self) {
        let is_overtaken = self.bookmark.is_some() && self.is_complete;
        if bookmark::is_used(self.storage()) && (self.older.len() >= WINDOW || is_overtaken) {
            let passed = self.older.iter().filter(|name| Some(*name) > self.bookmark.as_ref());
            let passed: Vec<Slot> = passed.filter_map(|name| Slot::from_name(name)).collect();
            let first = self.newest.slots.first().filter(|_| !self.older.is_empty());
            let _ = bookmark::place(self.storage(), self.model(), first.map(|it| it.time), &passed);
        }
    }

    fn is_partial(&self) -> bool {
        !self.is_complete || !self.older.is_empty()
    }

    /// The revision whose id begins with these eight or more digits, if exactly one is known.
    fn only_one_with(&self, digits: &str) -> Result<Option<Slot>> {
        let fits = |name: &&String| name.split_once('-').is_some_and(|it| it.1.starts_with(digits));
        let newest: Vec<String> = self.newest.slots.iter().map(|slot| slot.name()).collect();
        let listed = self.older.iter().chain(&newest).filter(fits);
        let mut found: HashSet<Slot> = listed.filter_map(|name| Slot::from_name(name)).collect();
        if !self.is_complete {
            found.extend(bookmark::passed_with(self.storage(), self.model(), digits)?);
        }
        Ok(found.iter().next().copied().filter(|_| found.len() == 1))
    }
}

/// The names of the revisions, the marks, and whether those are all the revisions.
fn list(
    storage: &Storage,
    model: &str,
    bookmark: Option<&str>,
) -> Result<(Vec<String>, HashSet<Id>, bool)> {
    let (backend, folder) = (storage.backend(), keys::revisions(model));
    if bookmark.is_none() && bookmark::is_used(storage) {
        // A model without a bookmark is small, so one listing of all that it has is the cheapest.
        let (mut names, mut marked) = (Vec::new(), HashSet::new());
        for object in backend.list(&keys::model(model))? {
            match keys::parse(model, &object.key) {
                Some(Key::Revision(slot)) => names.push(slot.name()),
                Some(Key::Forgotten(id)) => _ = marked.insert(id),
                _ => {}
            }
        }
        return Ok((names, marked, true));
    }
    // `gc` deletes a revision before its mark. Listing the marks first means that a forgotten
    // revision never looks live.
    let marks = backend.children(&keys::marks(model))?;
    let marked = marks.iter().filter_map(|name| Id::from_hex(name)).collect();
    let newer =
        bookmark.map(|after| backend.names_after(&folder, after, usize::MAX)).transpose()?;
    match newer.filter(|names| names.len() >= FEWEST) {
        Some(names) => Ok((names, marked, false)),
        None => Ok((backend.children(&folder)?, marked, true)),
    }
}
