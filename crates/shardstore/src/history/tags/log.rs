//! A tag's history, as users see it.

use jiff::Timestamp;
use serde::Serialize;

use super::moves::{Keys, Move};
use super::state::Tag;
use crate::storage::Storage;
use crate::{Id, Notice, Result};

/// A move or a refused move in [`Store::tag_log`](crate::Store::tag_log).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TagMove {
    /// Counts the tag's moves in this store from 1. A refused move has none.
    pub number: Option<u64>,
    /// What the tag pinned before, or for a refused move what it was expected to pin.
    pub from: Option<Id>,
    /// What the tag pinned afterwards, or `None` if it was removed.
    pub to: Option<Id>,
    /// When it was moved, by the mover's clock. This, the author and the host are absent for a move
    /// by an earlier version.
    pub time: Option<Timestamp>,
    /// Who moved it.
    pub author: Option<String>,
    /// On which machine.
    pub host: Option<String>,
    /// The number of the move that this one rolled back.
    pub undoes: Option<u64>,
    /// When a push or pull brought the move from another store.
    pub copied: Option<Timestamp>,
    /// Whether the move was refused, because the tag was not where the mover expected.
    pub refused: bool,
}

impl TagMove {
    fn new(stored: Move, refused: bool) -> Self {
        Self {
            number: (!refused).then_some(stored.number),
            from: stored.from,
            to: stored.to,
            time: stored.by.as_ref().map(|by| by.time),
            author: stored.by.as_ref().map(|by| by.author.clone()),
            host: stored.by.map(|by| by.host),
            undoes: stored.undo.map(|undo| undo.of),
            copied: stored.copied,
            refused,
        }
    }
}

pub(crate) fn tag_log(
    storage: &Storage,
    model: &str,
    name: &str,
    limit: Option<usize>,
) -> Result<Vec<TagMove>> {
    let (tag, limit) = (super::known(storage, model, name)?, limit.unwrap_or(usize::MAX));
    tag.pin()?;
    let found_damage = |key| storage.observer().notice(&Notice::FoundDamage(key));
    let (mut entries, mut oldest) = (Vec::new(), tag.number() + 1);
    while oldest > 1 && entries.len() < limit {
        let numbers: Vec<u64> = (1..oldest).rev().take(256.min(limit - entries.len())).collect();
        let moves = storage.request_each(&numbers, |&number| tag.move_at(number))?;
        oldest -= numbers.len() as u64;
        let count = entries.len();
        for (number, found) in numbers.into_iter().zip(moves) {
            match found {
                Some(found) => entries.push((number, TagMove::new(found, false))),
                None => found_damage(tag.keys.of_move(number)),
            }
        }
        // The number of the last move is the store's claim, and may be far beyond what it has.
        if entries.len() == count {
            break;
        }
    }
    // A refusal has the number that it would have had, so it stands after the move that it met.
    let refusals = refusals_after(&tag, oldest)?;
    entries.extend(refusals.into_iter().map(|it| (it.number - 1, TagMove::new(it, true))));
    entries.sort_by_key(|(number, entry)| std::cmp::Reverse((*number, entry.refused, entry.time)));
    Ok(entries.into_iter().map(|(_, entry)| entry).take(limit).collect())
}

fn refusals_after(tag: &Tag, number: u64) -> Result<Vec<Move>> {
    let (storage, folder) = (&tag.storage, tag.keys.refusals());
    let mut names = storage.backend().children(&folder)?;
    let number_in = |name: &str| Keys::number_in(name.split_once('-')?.0);
    names.retain(|name| number == 1 || number_in(name) > Some(number));
    let read = |name: &String| Move::read(storage, &format!("{folder}/{name}"));
    Ok(storage.request_each(&names, read)?.into_iter().flatten().flatten().collect())
}
