//! The stored form of a tag's moves, each a numbered object that never changes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backend::IfPresent;
use crate::format::wire::{seal, unseal};
use crate::storage::Storage;
use crate::{Id, Result, names};

/// Moves lie outside `models/`, because an earlier version's `gc` stops at any unknown object
/// there.
const FOLDER: &str = "moves";
/// No tag gets this far, so sums of such numbers cannot overflow.
const MAX_NUMBER: u64 = 1 << 53;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Move {
    /// From 1, without gaps.
    pub number: u64,
    pub from: Option<Id>,
    pub to: Option<Id>,
    /// The time in the key of `to`, which saves looking for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision_time: Option<Timestamp>,
    /// `None` for a move that an earlier version made and left no record of.
    pub by: Option<Mover>,
    /// Whether writing this object is what moved the tag. Otherwise it only records a change to the
    /// tag's own object.
    pub decides: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
    /// When a push or pull brought the move here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied: Option<Timestamp>,
    /// By the id of each store that the tag was moved in, the last move there that led to this one.
    pub follows: BTreeMap<String, Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mover {
    pub author: String,
    pub host: String,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Undo {
    /// The move that this one reversed.
    pub of: u64,
    /// The move that a further undo would reverse, or zero.
    pub next: u64,
}

/// Names a move of one store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Link {
    pub number: u64,
    /// Tells apart the moves of one number in two stores that began as copies of each other.
    pub mark: String,
}

impl Mover {
    pub fn now(storage: &Storage) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        Self { author: storage.author.to_string(), host, time: storage.now() }
    }
}

impl Move {
    /// The move of this `number` in the store of this id. It comes after `last`, if that is known.
    pub fn after(
        last: Option<&Self>,
        (store, number): (&str, u64),
        to: Option<Id>,
        by: Option<Mover>,
    ) -> Self {
        let mut follows = last.map(|last| last.follows.clone()).unwrap_or_default();
        let mark = Id::of(serde_json::json!([to, by]).to_string().as_bytes()).short();
        follows.insert(store.into(), Link { number, mark });
        Self { number, from: last.and_then(|last| last.to), to, by, follows, ..Self::default() }
    }

    /// The move that an undo would reverse after this one, or zero.
    pub fn next_to_undo(&self) -> u64 {
        self.undo.map_or(self.number, |undo| undo.next)
    }

    pub fn parse(key: &str, sealed: &[u8]) -> Option<Self> {
        let parsed: Self = serde_json::from_slice(unseal(key, sealed)?).ok()?;
        (1..MAX_NUMBER).contains(&parsed.number).then_some(parsed)
    }

    /// `Some(None)` if the object is damaged.
    pub fn read(storage: &Storage, key: &str) -> Result<Option<Option<Self>>> {
        Ok(storage.backend().read(key, None)?.map(|bytes| Self::parse(key, &bytes)))
    }

    pub fn write(&self, storage: &Storage, key: &str, if_present: IfPresent) -> Result<bool> {
        storage.backend().put(key, self.to_bytes(key), if_present)
    }

    pub fn to_bytes(&self, key: &str) -> Vec<u8> {
        seal(key, serde_json::to_vec(self).expect("a move is plain data"))
    }
}

/// The keys of one tag's moves.
#[derive(Clone)]
pub(super) struct Keys {
    pub folder: String,
}

impl Keys {
    pub fn of_model(model: &str) -> String {
        format!("{FOLDER}/{}", names::escape(model))
    }

    pub fn new(model: &str, tag: &str) -> Self {
        Self { folder: format!("{}/{}", Self::of_model(model), names::escape(tag)) }
    }

    pub fn of_move(&self, number: u64) -> String {
        format!("{}/{number:020}", self.folder)
    }

    pub fn number_in(name: &str) -> Option<u64> {
        name.parse().ok().filter(|number| name.len() == 20 && *number < MAX_NUMBER)
    }

    /// Holds a copy of the last move while the tag's own object must stay a plain id.
    pub fn last(&self) -> String {
        format!("{}/last", self.folder)
    }

    pub fn refusals(&self) -> String {
        format!("{}/refused", self.folder)
    }

    /// One key for all tries of one mover at one move, so that a job that retries leaves one object.
    pub fn of_refusal(&self, refused: &Move) -> String {
        let who = refused.by.as_ref().map(|by| (&by.author, &by.host));
        let name = Id::of(serde_json::json!([refused.to, who]).to_string().as_bytes()).short();
        format!("{}/{:020}-{name}", self.refusals(), refused.number)
    }
}
