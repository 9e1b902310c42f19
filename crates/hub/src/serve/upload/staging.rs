//! Holds the bytes of uploads on disk until their commit comes, or is given up on.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardstore::Error;
use tempfile::{NamedTempFile, TempPath};

use super::xet::{Term, Xorb};
use crate::digest::{Digest, Hasher};
use crate::import::Spool;
use crate::serve::refusal::Refusal;
use crate::serve::request::broken_off;

/// An upload that has received nothing for this long is dropped.
const MAX_IDLE: Duration = Duration::from_secs(3600);
/// Beyond this many, the author's upload that has been idle the longest is dropped.
const MAX_SESSIONS_PER_AUTHOR: usize = 256;
/// Each file counts as at least this large, so that the limit on bytes also limits the number of
/// files.
const LEAST_CHARGE: u64 = 4096;

pub(in crate::serve) struct Staging {
    spool: Spool,
    limit: u64,
    /// By ticket.
    sessions: Mutex<HashMap<String, Arc<Session>>>,
    /// By author.
    rooms: Mutex<HashMap<String, Arc<Room>>>,
}

/// The disk space of one author.
pub(super) struct Room {
    folder: PathBuf,
    limit: u64,
    used: AtomicU64,
    /// How many [`Term`]s there are in memory.
    pub terms: AtomicU64,
}

/// The files that were sent with one ticket. Only its author can commit them, and only to its
/// model.
pub(super) struct Session {
    pub author: String,
    model: String,
    pub room: Arc<Room>,
    touched: Mutex<Instant>,
    pub xorbs: Mutex<HashMap<String, Arc<Xorb>>>,
    /// By SHA-256.
    pub files: Mutex<HashMap<String, Staged>>,
}

#[derive(Clone)]
pub(super) enum Staged {
    /// Its hash has been checked.
    Whole(Arc<Piece>),
    /// Its hash is only what the client claims.
    InXorbs(Arc<[Term]>),
}

/// A file that is deleted when it is dropped.
pub(super) struct Piece {
    pub path: TempPath,
    pub len: u64,
    charged: u64,
    pub room: Arc<Room>,
}

impl Staging {
    pub fn new(parent: Option<&Path>, limit: u64) -> crate::Result<Self> {
        let (sessions, rooms) = Default::default();
        Ok(Self { spool: Spool::new(parent, "uploads")?, limit, sessions, rooms })
    }

    pub fn folder(&self) -> &Path {
        self.spool.folder()
    }

    pub fn check_size(&self, bytes: u64) -> Result<(), Refusal> {
        let limit = self.limit;
        match bytes > limit {
            true => Err(Refusal::too_large(format!(
                "this upload has {bytes} bytes, and the server's --max-upload-size is {limit}"
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn room(&self, author: &str) -> Arc<Room> {
        let new = || Room {
            folder: self.folder().into(),
            limit: self.limit,
            used: 0.into(),
            terms: 0.into(),
        };
        self.rooms.lock().entry(author.into()).or_insert_with(|| new().into()).clone()
    }

    /// Gives the ticket of a new session.
    pub fn open(&self, author: &str, model: &str) -> Result<String, Refusal> {
        let mut ticket = [0; 20];
        getrandom::fill(&mut ticket)
            .map_err(|cause| Error::io("make", "a ticket", io::Error::other(cause.to_string())))?;
        let session = Session {
            author: author.into(),
            model: model.into(),
            room: self.room(author),
            touched: Instant::now().into(),
            xorbs: Mutex::default(),
            files: Mutex::default(),
        };
        let mut sessions = self.sessions.lock();
        let own = Vec::from_iter(sessions.iter().filter(|(_, it)| it.author == author));
        if own.len() >= MAX_SESSIONS_PER_AUTHOR
            && let Some(idlest) = own.iter().min_by_key(|(_, it)| *it.touched.lock())
        {
            let idlest = idlest.0.clone();
            sessions.remove(&idlest);
        }
        sessions.insert(hex::encode(ticket), session.into());
        Ok(hex::encode(ticket))
    }

    pub(super) fn session(&self, ticket: &str) -> Option<Arc<Session>> {
        self.sessions.lock().get(ticket).cloned()
    }

    pub(super) fn find(&self, author: &str, model: &str, sha256: &str) -> Option<Staged> {
        let sessions = self.sessions.lock();
        let own = sessions.values().filter(|it| it.is_of(author, model));
        let found =
            own.filter_map(|it| Some((*it.touched.lock(), it.files.lock().get(sha256)?.clone())));
        found.max_by_key(|(touched, _)| *touched).map(|(_, staged)| staged)
    }

    /// Drops the files that a commit has stored, and the xorbs that they were sent in.
    pub fn release(&self, author: &str, model: &str, hashes: &[String]) {
        for session in self.sessions.lock().values().filter(|it| it.is_of(author, model)) {
            let mut files = session.files.lock();
            if hashes.iter().filter_map(|sha256| files.remove(sha256)).count() > 0 {
                session.xorbs.lock().clear();
            }
        }
    }

    /// Drops idle sessions. One with complete files is kept while its author is still uploading to
    /// the same model.
    pub fn drop_idle(&self, now: Instant) {
        let is_active = |it: &Arc<Session>| now.duration_since(*it.touched.lock()) < MAX_IDLE;
        let mut sessions = self.sessions.lock();
        let active = Vec::from_iter(sessions.values().filter(|it| is_active(it)).cloned());
        sessions.retain(|_, it| {
            let is_awaited = active.iter().any(|other| other.is_of(&it.author, &it.model));
            is_active(it) || (is_awaited && !it.files.lock().is_empty())
        });
    }
}

impl Session {
    fn is_of(&self, author: &str, model: &str) -> bool {
        self.author == author && self.model == model
    }

    pub fn touch(&self) {
        *self.touched.lock() = Instant::now();
    }
}

impl Room {
    /// Writes `source` to a new file, and shows `inspect` each part.
    pub fn receive(
        self: &Arc<Self>,
        source: &mut dyn Read,
        mut inspect: impl FnMut(&[u8]),
    ) -> Result<Piece, Refusal> {
        let cannot_write = |cause| Error::io("write in", &self.folder, cause);
        let (mut file, path) =
            NamedTempFile::new_in(&self.folder).map_err(cannot_write)?.into_parts();
        let mut piece = Piece { path, len: 0, charged: 0, room: self.clone() };
        let mut buffer = vec![0; 256 << 10];
        loop {
            let len = source.read(&mut buffer).map_err(broken_off)?;
            piece.len += len as u64;
            piece.charge()?;
            if len == 0 {
                return Ok(piece);
            }
            inspect(&buffer[..len]);
            file.write_all(&buffer[..len]).map_err(cannot_write)?;
        }
    }
}

impl Piece {
    fn charge(&mut self) -> Result<(), Refusal> {
        let (more, limit) = (self.len.max(LEAST_CHARGE) - self.charged, self.room.limit);
        self.charged += more;
        match self.room.used.fetch_add(more, Relaxed) + more > limit {
            true => Err(Refusal::too_large(format!(
                "this token's uploads that await their commit exceed the server's \
                 --max-upload-size, {limit} bytes; those that were broken off expire in an hour"
            ))),
            false => Ok(()),
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.room.used.fetch_sub(self.charged, Relaxed);
    }
}

impl Staged {
    pub fn size(&self) -> u64 {
        match self {
            Self::Whole(piece) => piece.len,
            Self::InXorbs(terms) => terms.iter().map(|term| u64::from(term.len)).sum(),
        }
    }
}

pub(super) fn sha256_hasher() -> Hasher {
    Digest::Sha256(String::new()).hasher(0)
}

pub(super) fn check_hash(hasher: Hasher, claimed: &str) -> Result<(), Refusal> {
    match hasher.finish().etag() {
        found if found == claimed => Ok(()),
        found => Err(Refusal::bad_request(format!(
            "what was sent as {claimed} has the SHA-256 {found}; was the file still being written?"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_that_was_given_up_frees_its_room() {
        let folder = tempfile::tempdir().unwrap();
        let staging = Staging::new(Some(folder.path()), 10_000).unwrap();
        let send = || staging.room("ann").receive(&mut &[0; 6000][..], |_| ()).ok();
        let ticket = staging.open("ann", "a/m").ok().unwrap();
        let piece = Arc::new(send().unwrap());
        let path = piece.path.to_path_buf();
        staging.session(&ticket).unwrap().files.lock().insert("x".into(), Staged::Whole(piece));
        staging.drop_idle(Instant::now());
        assert!(staging.find("ann", "a/m", "x").is_some() && send().is_none());
        assert!(staging.find("bob", "a/m", "x").or(staging.find("ann", "a/n", "x")).is_none());
        staging.drop_idle(Instant::now() + MAX_IDLE);
        assert!(staging.session(&ticket).is_none() && !path.exists() && send().is_some());
    }
}
