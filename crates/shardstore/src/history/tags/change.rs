//! The one way by which a tag is made, moved or removed.
//!
//! In an upgraded store, a move takes effect by creating the object with the next number. Only one
//! of two rivals can do that, and a late request cannot overwrite anything, so no lock is needed
//! between them.

use jiff::Timestamp;

use super::moves::{Move, Mover, Undo};
use super::state::{Head, Tag, plain};
use crate::backend::IfPresent;
use crate::format::config::Feature;
use crate::history::keys::{self, Slot};
use crate::history::read_object;
use crate::lock::Lock;
use crate::storage::Storage;
use crate::{Error, Id, Notice, Result};

/// Where a tag must be for a change to go ahead.
#[derive(Clone, Copy)]
pub(super) enum Condition {
    /// Absent, or at its new target already.
    Free,
    Any,
    At(Id),
    /// Just as it was seen: at the move of this number, which had this target.
    Unmoved(u64, Option<Id>),
}

pub(super) struct Change {
    /// `None` removes the tag.
    pub to: Option<Slot>,
    pub condition: Condition,
    pub undo: Option<Undo>,
    /// The move of another store that this one repeats.
    pub copy_of: Option<Move>,
}

impl Change {
    pub fn new(to: Option<Slot>, condition: Condition) -> Self {
        Self { to, condition, undo: None, copy_of: None }
    }

    /// Makes the change, and gives what the tag pinned before. `lock` is the store's, held shared.
    pub fn apply(
        &self,
        storage: &Storage,
        lock: &Lock,
        model: &str,
        name: &str,
    ) -> Result<Option<Id>> {
        let moves_decide = storage.config()?.has(Feature::TagMoves);
        let (mut tags_lock, mut has_lost_a_race) = (None, false);
        loop {
            storage.workers.go_on()?;
            let tag = Tag::load(storage, model, name)?;
            let next = self.next_move(&tag, moves_decide)?;
            let is_there = !tag.is_damaged && tag.target() == next.to;
            let creates =
                matches!(tag.head, Head::Absent) || matches!(self.condition, Condition::Free);
            if !(moves_decide || is_there || creates) && tags_lock.is_none() {
                // Earlier versions overwrite a tag under this lock.
                tags_lock = Some(Lock::on_tags(storage)?);
                continue;
            }
            if let Err(refusal) = self.check(&tag) {
                // The mover must hear of the refusal, even if others cannot be told of it.
                let _ = self.note_refusal(&tag, next, &refusal);
                return Err(refusal);
            }
            if let Some(slot) = self.to {
                secure_revision(storage, lock, model, slot)?;
            }
            if let Some(left) = tag.target().filter(|_| !is_there && self.to.is_some()) {
                clear_mark(storage, lock, model, left)?;
            }
            let is_done = if is_there {
                leave_as_it_is(&tag).map(|()| true)?
            } else {
                tags_lock
                    .iter()
                    .chain((!moves_decide).then_some(lock))
                    .try_for_each(Lock::check)?;
                if moves_decide {
                    decide(&tag, lock, &next)?
                } else {
                    overwrite(&tag, lock, &next)?
                }
            };
            if is_done {
                if has_lost_a_race && !is_there {
                    let (tag, pinned) = (format!("{model}@{name}"), tag.target());
                    storage.observer().notice(&Notice::TagMovedMeanwhile { tag, pinned });
                }
                return Ok(tag.target());
            }
            has_lost_a_race = true;
        }
    }

    fn check(&self, tag: &Tag) -> Result<()> {
        let (model, name, pinned) = (tag.model.clone(), tag.name.clone(), tag.target());
        let expected = match self.condition {
            Condition::Any => return Ok(()),
            Condition::At(expected) if pinned == Some(expected) => return Ok(()),
            Condition::At(expected) => Some(expected),
            Condition::Unmoved(number, target) if (number, target) == (tag.number(), pinned) => {
                return Ok(());
            }
            Condition::Unmoved(_, target) => target,
            Condition::Free if pinned == self.to.map(|slot| slot.id) => return Ok(()),
            Condition::Free => None,
        };
        match (expected, pinned) {
            (Some(expected), _) => Err(Error::TagMoved { model, tag: name, pinned, expected }),
            (None, Some(pinned)) => Err(Error::TagExists { model, tag: name, pinned }),
            (None, None) => tag.pin().map(drop),
        }
    }

    fn next_move(&self, tag: &Tag, decides: bool) -> Result<Move> {
        let (storage, to) = (&tag.storage, self.to.map(|slot| slot.id));
        let place = (&*storage.config()?.id, tag.number() + 1);
        let mut next = Move::after(tag.last.as_ref(), place, to, Some(Mover::now(storage)));
        next.revision_time = self.to.and_then(|it| Timestamp::from_nanosecond(it.time.into()).ok());
        (next.decides, next.undo) = (decides, self.undo);
        if let Some(original) = &self.copy_of {
            (next.by, next.follows) = (original.by.clone(), original.follows.clone());
            next.copied = Some(storage.now());
        }
        Ok(next)
    }

    fn note_refusal(&self, tag: &Tag, mut refused: Move, refusal: &Error) -> Result<()> {
        refused.from = match refusal {
            // A refused copy is not logged: the caller tries again, and the move is on record in
            // the source store.
            _ if self.copy_of.is_some() => return Ok(()),
            Error::TagMoved { expected, .. } => Some(*expected),
            Error::TagExists { .. } => None,
            _ => return Ok(()),
        };
        refused.decides = false;
        refused.write(&tag.storage, &tag.keys.of_refusal(&refused), IfPresent::Replace).map(drop)
    }
}

/// Comes before any tag is made to point at the revision (invariant 2).
fn secure_revision(storage: &Storage, lock: &Lock, model: &str, slot: Slot) -> Result<()> {
    lock.refuse_retired(model, slot.id)?;
    let key = keys::revision(model, slot);
    if read_object(storage, model, slot, Some(0..0))?.is_none() {
        let selector = format!("{model}@{}", slot.id.short());
        return Err(Error::UnknownRevision { selector, near: Vec::new() });
    }
    storage.backend().make_durable(&key)
}

/// Removes the mark of a revision that a tag is leaving. The tag only overrules the mark, so `gc`
/// would otherwise delete the revision that an undo needs.
fn clear_mark(storage: &Storage, lock: &Lock, model: &str, id: Id) -> Result<()> {
    let (backend, key) = (storage.backend(), keys::forgotten(model, id));
    // Looking first keeps an ordinary move from sending a deletion, which could arrive late.
    if backend.read(&key, None)?.is_some() {
        lock.check()?;
        backend.delete(&key)?;
        lock.check()?;
    }
    Ok(())
}

/// Finishes what the last mover may have left undone, and mends a damaged copy.
fn leave_as_it_is(tag: &Tag) -> Result<()> {
    let key = keys::tag(&tag.model, &tag.name);
    match (tag.last.as_ref().filter(|last| last.decides), &tag.head) {
        (Some(last), Head::Copy(copy)) if **copy == *last => {}
        (Some(last), _) => _ = last.write(&tag.storage, &key, IfPresent::Replace)?,
        (None, _) => {}
    }
    tag.storage.backend().make_durable(&key)
}

/// Says whether the move won.
fn decide(tag: &Tag, lock: &Lock, next: &Move) -> Result<bool> {
    let has_won = append(tag, lock, next)?;
    if has_won {
        // The move counts without this copy, so a failure to write it must not be reported as a
        // failed move.
        let _ = next.write(&tag.storage, &keys::tag(&tag.model, &tag.name), IfPresent::Replace);
    }
    Ok(has_won)
}

/// Changes the tag as earlier versions do, and then notes that. Says whether it could.
fn overwrite(tag: &Tag, lock: &Lock, next: &Move) -> Result<bool> {
    let (backend, key) = (tag.storage.backend(), keys::tag(&tag.model, &tag.name));
    let if_present = match tag.head {
        Head::Absent => IfPresent::Keep,
        _ => IfPresent::Replace,
    };
    let is_changed = match next.to {
        Some(id) => backend.put(&key, plain(id), if_present)?,
        None => backend.delete(&key).map(|()| true)?,
    };
    if is_changed && append(tag, lock, next)? {
        next.write(&tag.storage, &tag.keys.last(), IfPresent::Replace)?;
    }
    Ok(is_changed)
}

/// Stores `next`, unless a rival has taken its number.
fn append(tag: &Tag, lock: &Lock, next: &Move) -> Result<bool> {
    let create = |new: &Move| -> Result<bool> {
        let key = tag.keys.of_move(new.number);
        // A request that was repeated, because its answer was lost, finds its own object.
        Ok(lock.put_fenced(&key, new.to_bytes(&key).into(), IfPresent::Keep)?
            || Move::read(&tag.storage, &key)?.flatten().as_ref() == Some(new))
    };
    let unrecorded = tag.last.as_ref().filter(|last| last.number > tag.recorded);
    Ok(unrecorded.map_or(Ok(true), create)? && create(next)?)
}
