//! Makes it safe to end a lease whose holder may only be paused, or may have a request under way.
//!
//! Before the holder writes a revision, moves a tag or deletes anything, it declares that *intent*
//! in the lease's next numbered object. A process that ends the lease writes an empty *stop* under
//! the same number. Both use create-if-absent, so exactly one succeeds. If the intent came first,
//! the other process carries it out, so the holder's own request changes nothing when it arrives.

use std::collections::HashSet;

use bytes::Bytes;

use super::lease_name::LeaseName;
use crate::backend::IfPresent;
use crate::format::wire::{Cursor, Put, seal, unseal};
use crate::storage::Storage;
use crate::{Error, Id, Result};

const FOLDER: &str = "intents";
/// Has an empty object for each revision whose key a late request may still reach.
const DOUBTED: &str = "doubted";

pub(super) enum Intent {
    Put { key: String, bytes: Bytes },
    Delete(Vec<String>),
}

impl Intent {
    /// An empty intent. Declaring it only proves that the lease has not been ended.
    pub const NOTHING: Self = Self::Delete(Vec::new());

    fn keys(&self) -> &[String] {
        match self {
            Self::Put { key, .. } => std::slice::from_ref(key),
            Self::Delete(keys) => keys,
        }
    }

    fn to_bytes(&self, key: &str) -> Vec<u8> {
        let mut body = vec![matches!(self, Self::Delete(_)).into()];
        self.keys().iter().for_each(|key| body.put_text(key));
        if let Self::Put { bytes, .. } = self {
            body.extend_from_slice(bytes);
        }
        seal(key, body)
    }

    fn parse(key: &str, sealed: &[u8]) -> Option<Self> {
        let mut body = Cursor(unseal(key, sealed)?);
        let intent = match body.byte()? {
            0 => Self::Put { key: body.text()?, bytes: Bytes::copy_from_slice(body.0) },
            1 => Self::Delete(body.rest(Cursor::text)?),
            _ => return None,
        };
        let stays_inside = |key: &String| key.split('/').all(|it| !["", ".", ".."].contains(&it));
        let may_delete = |key: &String| revision_in(key).is_some();
        let is_sound = matches!(intent, Self::Put { .. }) || intent.keys().iter().all(may_delete);
        (is_sound && intent.keys().iter().all(stays_inside)).then_some(intent)
    }
}

fn key_of(lease: &LeaseName, number: u64) -> String {
    format!("{FOLDER}/{}.{number}", lease.id)
}

/// Whether the lease can still declare an intent of this number.
pub(super) fn is_open(storage: &Storage, lease: &LeaseName, number: u64) -> Result<bool> {
    Ok(storage.backend().read(&key_of(lease, number), None)?.is_none())
}

/// Fails if the lease has been ended.
pub(super) fn declare(
    storage: &Storage,
    lease: &LeaseName,
    number: u64,
    intent: &Intent,
) -> Result<()> {
    let (backend, key) = (storage.backend(), key_of(lease, number));
    let body = Bytes::from(intent.to_bytes(&key));
    // If the request was retried, the existing object may be from its own first attempt.
    let is_declared = backend.put(&key, body.clone(), IfPresent::Keep)?
        || backend.read(&key, None)? == Some(body);
    if is_declared { Ok(()) } else { Err(Error::LockLost) }
}

/// Deletes the lease's first `count` intents. The newest goes last, so that an older one is never
/// mistaken for the one to carry out.
pub(super) fn withdraw(storage: &Storage, lease: &LeaseName, count: u64) -> Result<()> {
    let Some(last) = count.checked_sub(1) else { return Ok(()) };
    let delete = |&number: &u64| storage.backend().delete(&key_of(lease, number));
    storage.request_each(&Vec::from_iter(0..last), delete)?;
    delete(&last)
}

/// Ends another process's lease. The stop is never deleted, since the holder may resume at any
/// time.
pub(super) fn end_lease(storage: &Storage, lease: &LeaseName) -> Result<()> {
    let (backend, mut count, mut last) = (storage.backend(), 0, None);
    while !backend.put(&key_of(lease, count), "", IfPresent::Keep)? {
        let key = key_of(lease, count);
        match backend.read(&key, None)? {
            Some(stop) if stop.is_empty() => break,
            Some(body) => (last, count) = (Intent::parse(&key, &body), count + 1),
            None => storage.workers.go_on()?,
        }
    }
    if let Some(intent) = last {
        let revisions: Vec<Id> = intent.keys().iter().filter_map(|key| revision_in(key)).collect();
        let doubt = |id: &Id| backend.put(&format!("{DOUBTED}/{id}"), "", IfPresent::Replace);
        storage.request_each(&revisions, doubt)?;
        // Carry out the intent only if it is still there. If the holder has finished meanwhile, a
        // `gc` may have run before the doubt was noted, and repeating the request could undo its
        // work.
        if !is_open(storage, lease, count - 1)? {
            match intent {
                Intent::Put { key, bytes } => _ = backend.put(&key, bytes, IfPresent::Keep)?,
                Intent::Delete(keys) => _ = storage.request_each(&keys, |it| backend.delete(it))?,
            }
        }
    }
    withdraw(storage, lease, count)?;
    [&lease.renewal_key(), &lease.key].into_iter().try_for_each(|key| backend.delete(key))
}

/// Removes a lease without writing anything. Its holder has ended, and has no request under way.
pub(super) fn abandon(storage: &Storage, lease: &LeaseName) -> Result<()> {
    let objects = storage.backend().list(FOLDER)?;
    let own = objects.iter().filter(|it| it.key.contains(&lease.id)).map(|it| &it.key);
    own.chain([&lease.renewal_key(), &lease.key]).try_for_each(|key| storage.backend().delete(key))
}

/// The revisions whose keys a late request may still write or delete.
pub(crate) fn doubted_revisions(storage: &Storage) -> Result<HashSet<Id>> {
    Ok(storage.backend().children(DOUBTED)?.iter().filter_map(|it| Id::from_hex(it)).collect())
}

pub(crate) fn is_doubted(storage: &Storage, revision: Id) -> Result<bool> {
    Ok(storage.backend().read(&format!("{DOUBTED}/{revision}"), None)?.is_some())
}

/// The id in the key of a revision object.
fn revision_in(key: &str) -> Option<Id> {
    let (_, name) = key.strip_prefix("models/")?.split_once("/revisions/")?;
    Id::from_hex(name.split(['-', '.']).nth(1)?)
}
