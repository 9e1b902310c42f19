//! Finds where a tag is now.
//!
//! In an upgraded store, the last move says where the tag is. The tag's own object is then a copy
//! of some move, and only saves searching. Earlier versions know only that object, so in their
//! stores it holds a plain id and says where the tag is, and the moves are a log that may lag
//! behind.

use super::moves::{Keys, Move};
use crate::format::config::Feature;
use crate::history::keys::{self, Slot};
use crate::storage::Storage;
use crate::{Error, Id, Result};

/// What the object under `models/<model>/tags` holds.
#[derive(PartialEq)]
pub(super) enum Head {
    Absent,
    Plain(Id),
    Copy(Box<Move>),
    Damaged,
}

impl Head {
    pub fn read(storage: &Storage, model: &str, name: &str) -> Result<Self> {
        let key = keys::tag(model, name);
        let Some(bytes) = storage.backend().read(&key, None)? else { return Ok(Self::Absent) };
        let id = String::from_utf8_lossy(&bytes).trim_end().parse().ok();
        Ok(match id.filter(|id| bytes == plain(*id)) {
            Some(id) => Self::Plain(id),
            None => Move::parse(&key, &bytes).map_or(Self::Damaged, |it| Self::Copy(it.into())),
        })
    }
}

pub(super) fn plain(id: Id) -> String {
    format!("{id}\n")
}

/// One look at a tag.
pub(crate) struct Tag {
    pub(super) storage: Storage,
    pub model: String,
    pub name: String,
    pub(super) keys: Keys,
    pub(super) head: Head,
    /// The number of moves that are stored.
    pub(super) recorded: u64,
    /// The move that put the tag where it is. If an earlier version made it, it is not stored yet.
    pub(super) last: Option<Move>,
    /// Whether it cannot be told where the tag is.
    pub(super) is_damaged: bool,
}

/// What a tag pins.
#[derive(Clone, Copy)]
pub(crate) struct Pin {
    pub id: Id,
    /// Its place, if the tag knows that.
    pub slot: Option<Slot>,
}

impl Tag {
    pub fn load(storage: &Storage, model: &str, name: &str) -> Result<Self> {
        loop {
            let tag = Self::from_head(storage, model, name, Head::read(storage, model, name)?)?;
            // If the tag moved between our two reads, it would look as if an earlier version had
            // moved it back. Read the head again to rule that out.
            let is_doubtful = tag.recorded > 0 && tag.number() > tag.recorded;
            if !is_doubtful || tag.head == Head::read(storage, model, name)? {
                return Ok(tag);
            }
        }
    }

    fn from_head(storage: &Storage, model: &str, name: &str, head: Head) -> Result<Self> {
        let (config, keys) = (storage.config()?, Keys::new(model, name));
        let (recorded, stored) = match &head {
            Head::Copy(known) => last_move(storage, &keys, Some((**known).clone()))?,
            Head::Plain(_) => {
                last_move(storage, &keys, Move::read(storage, &keys.last())?.flatten())?
            }
            Head::Absent | Head::Damaged => last_move(storage, &keys, None)?,
        };
        let is_unreadable = recorded > 0 && stored.is_none();
        let follow_head = |stored: Option<Move>, to| match stored.as_ref().and_then(|it| it.to) {
            known if known == to => stored,
            _ => Some(Move::after(stored.as_ref(), (&config.id, recorded + 1), to, None)),
        };
        let (last, is_damaged) = match &head {
            _ if stored.as_ref().is_some_and(|it| it.decides) => (stored, false),
            _ if is_unreadable && config.has(Feature::TagMoves) => (None, true),
            Head::Plain(id) => (follow_head(stored, Some(*id)), false),
            Head::Absent => (follow_head(stored, None), false),
            Head::Copy(_) | Head::Damaged => (stored, true),
        };
        let (storage, model, name) = (storage.clone(), model.into(), name.into());
        Ok(Self { storage, model, name, keys, head, recorded, last, is_damaged })
    }

    /// Like loading the tag and calling [`Self::pin`], but with as few requests as possible.
    pub fn look_up(storage: &Storage, model: &str, name: &str) -> Result<Option<Pin>> {
        let moves_decide = storage.config()?.has(Feature::TagMoves);
        match Head::read(storage, model, name)? {
            Head::Absent if !moves_decide => Ok(None),
            Head::Plain(id) if !moves_decide => Ok(Some(Pin { id, slot: None })),
            head => Self::from_head(storage, model, name, head)?.pin(),
        }
    }

    /// `None` if there is no such tag.
    pub fn pin(&self) -> Result<Option<Pin>> {
        if self.is_damaged {
            return Err(self.damaged("it holds no id"));
        }
        let time = self.last.as_ref().and_then(|last| last.revision_time);
        let slot = |id| time.map(|time| Slot { time: time.as_nanosecond() as u64, id });
        Ok(self.target().map(|id| Pin { id, slot: slot(id) }))
    }

    /// `None` also for a damaged tag.
    pub fn target(&self) -> Option<Id> {
        self.last.as_ref().filter(|_| !self.is_damaged)?.to
    }

    /// Where the tag was before its last move, and where an undo would put it. They differ only
    /// after an undo.
    pub fn previous_targets(&self) -> Result<Vec<Id>> {
        let Some(last) = self.last.as_ref().filter(|last| last.to.is_some()) else {
            return Ok(Vec::new());
        };
        let to_undo = self.move_at(last.next_to_undo())?;
        Ok(last.from.into_iter().chain(to_undo.and_then(|it| it.from)).collect())
    }

    /// The number of the last move, stored or not.
    pub(super) fn number(&self) -> u64 {
        self.last.as_ref().map_or(self.recorded, |last| last.number)
    }

    /// `None` if there is no such move, or it is damaged.
    pub(super) fn move_at(&self, number: u64) -> Result<Option<Move>> {
        match &self.last {
            _ if number == 0 => Ok(None),
            Some(last) if last.number == number => Ok(Some(last.clone())),
            _ => Ok(read_move(&self.storage, &self.keys, number)?.flatten()),
        }
    }

    pub(super) fn damaged(&self, detail: impl ToString) -> Error {
        damaged(&self.model, &self.name, detail)
    }
}

pub(super) fn damaged(model: &str, name: &str, detail: impl ToString) -> Error {
    Error::damaged(format!("the tag {model}@{name}"), detail)
}

fn read_move(storage: &Storage, keys: &Keys, number: u64) -> Result<Option<Option<Move>>> {
    let found = Move::read(storage, &keys.of_move(number))?;
    Ok(found.map(|whole| whole.filter(|it| it.number == number)))
}

/// The number of the last move, and that move unless it is damaged. The search starts from the
/// `known` move and takes growing strides, so it needs only one request if that move is the last.
fn last_move(storage: &Storage, keys: &Keys, known: Option<Move>) -> Result<(u64, Option<Move>)> {
    let known_number = known.as_ref().map_or(0, |known| known.number);
    let (mut number, mut last) = (known_number, known);
    if last.is_none() {
        let names = storage.backend().children(&keys.folder)?;
        number = names.iter().filter_map(|name| Keys::number_in(name)).max().unwrap_or(0);
        if number == 0 {
            return Ok((0, None));
        }
        last = read_move(storage, keys, number)?.flatten();
    }
    let mut stride = 1;
    while stride > 0 {
        match read_move(storage, keys, number + stride)? {
            Some(found) => (number, last, stride) = (number + stride, found, stride * 2),
            None => stride /= 2,
        }
    }
    if number > known_number {
        // A known move is durable, or it would not have been copied. The writer of this newer one
        // may have died before syncing it.
        storage.backend().make_durable(&keys.of_move(number))?;
    }
    Ok((number, last))
}
