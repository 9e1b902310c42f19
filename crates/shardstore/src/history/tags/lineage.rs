//! Carries a tag from one store to another, if its history there continues the one here.
//!
//! A push or pull copies only a tag's last move, so the two stores' lists of moves cannot be
//! compared directly. Instead, each move names the moves that it follows, like a version vector.

use super::change::{Change, Condition};
use super::moves::{Link, Move};
use super::state::Tag;
use crate::history::keys::Slot;
use crate::lock::Lock;
use crate::storage::Storage;
use crate::{Error, Id, Result};

/// This many moves are searched for a revision at which two unrelated histories met.
const SEARCHED_MOVES: usize = 1024;

/// What became of a tag in the store that it was copied to.
pub(crate) enum Arrival {
    Created,
    Moved,
    AlreadyThere,
    /// The destination has later moves of the tag.
    Ahead,
    /// The tag was moved differently in the destination, and is at this revision.
    Forked(Id),
}

/// `source` pins the revision at `slot`, which `destination` has. `lock` is the destination's.
pub(crate) fn copy(
    source: &Tag,
    slot: Slot,
    destination: &Storage,
    lock: &Lock,
) -> Result<Arrival> {
    loop {
        let here = Tag::load(destination, &source.model, &source.name)?;
        let arrival = match here.pin()? {
            None => Arrival::Created,
            Some(pin) if pin.id == slot.id => Arrival::AlreadyThere,
            Some(_) if descends(source, &here)? => Arrival::Moved,
            Some(_) if descends(&here, source)? => return Ok(Arrival::Ahead),
            Some(pin) => match (has_passed(source, &here)?, has_passed(&here, source)?) {
                (true, false) => Arrival::Moved,
                (false, true) => return Ok(Arrival::Ahead),
                _ => return Ok(Arrival::Forked(pin.id)),
            },
        };
        let change = Change {
            copy_of: source.last.clone(),
            ..Change::new(Some(slot), Condition::Unmoved(here.number(), here.target()))
        };
        match change.apply(destination, lock, &source.model, &source.name) {
            Err(Error::TagMoved { .. } | Error::TagExists { .. }) => {}
            outcome => return outcome.map(|_| arrival),
        }
    }
}

/// Whether every move that led to `earlier` also led to `later`.
fn descends(later: &Tag, earlier: &Tag) -> Result<bool> {
    let Some((new, old)) = later.last.as_ref().zip(earlier.last.as_ref()) else { return Ok(false) };
    if !claims_to_follow(new, old) || new.follows == old.follows {
        return Ok(false);
    }
    // A store that was copied as files, or restored from a backup, reuses its move numbers. So if
    // the store that made both moves is one of these two, check that it really has both.
    for (store, link) in old.follows.iter().filter(|(store, link)| new.follows[*store] != **link) {
        let (mut is_at_hand, mut has_both) = (false, false);
        for tag in [later, earlier] {
            if tag.storage.config()?.id == *store {
                is_at_hand = true;
                has_both |= has(tag, store, link)? && has(tag, store, &new.follows[store])?;
            }
        }
        if is_at_hand && !has_both {
            return Ok(false);
        }
    }
    Ok(true)
}

fn claims_to_follow(new: &Move, old: &Move) -> bool {
    old.follows.iter().all(|(store, link)| {
        new.follows.get(store).is_some_and(|own| own.number > link.number || own == link)
    })
}

fn has(tag: &Tag, store: &str, link: &Link) -> Result<bool> {
    Ok(tag.move_at(link.number)?.is_some_and(|found| found.follows.get(store) == Some(link)))
}

/// Whether `tag` was once at the revision where `other` is now, and left it in a move that `other`
/// does not know. This links histories that began separately, such as those of tags that an earlier
/// version copied.
fn has_passed(tag: &Tag, other: &Tag) -> Result<bool> {
    let Some(theirs) = &other.last else { return Ok(false) };
    let numbers: Vec<u64> = (1..=tag.number()).rev().take(SEARCHED_MOVES).collect();
    for numbers in numbers.chunks(32) {
        let moves = tag.storage.request_each(numbers, |&number| tag.move_at(number))?;
        for own in moves.into_iter().flatten() {
            if claims_to_follow(theirs, &own) {
                return Ok(false);
            }
            if own.from == theirs.to {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
