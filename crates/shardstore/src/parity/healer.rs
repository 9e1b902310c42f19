//! Restores a damaged object from its parity, for readers. It changes nothing in the store.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{KnownConfig, Subject, key_of, may_have_parity, share_in};
use crate::backend::Backend;
use crate::format::parity::{MAX_OBJECT_LEN, Parity};
use crate::{Error, Notice, Observer, Result};

/// The most recently restored objects are cached, since one fault often affects several records of
/// a pack.
const MOST_KEPT: usize = 16;
const MOST_KEPT_BYTES: usize = 136 << 20;
/// After this time an object is read again, since someone may have repaired it or its parity.
const KEPT_FOR: Duration = Duration::from_secs(30);
/// The read sizes used to get around a bad sector. When a read fails, the next smaller size is
/// tried.
const STEPS: [u64; 3] = [1 << 20, 64 << 10, 4 << 10];
/// If more bytes than this in a row are unreadable, the whole disk has failed, and not just a
/// sector.
const MOST_UNREADABLE: usize = 4 << 20;

pub(crate) struct Healer {
    backend: Arc<dyn Backend>,
    config: KnownConfig,
    /// Held while an object is mended, so that this is done once and takes bounded memory.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    kept: VecDeque<(String, Instant, Option<Bytes>)>,
    healed: BTreeSet<String>,
}

impl Healer {
    pub fn over(backend: Arc<dyn Backend>, config: &KnownConfig) -> Self {
        Self { backend, config: config.clone(), state: Mutex::default() }
    }

    /// One for the same store that has met nothing yet.
    pub fn anew(&self) -> Self {
        Self::over(self.backend.clone(), &self.config)
    }

    /// Whether the store kept parity when its config was last read.
    pub fn knows_of_parity(&self) -> bool {
        share_in(&self.config).is_some()
    }

    /// The keys of the objects that it has found damaged, and mended.
    pub fn healed(&self) -> BTreeSet<String> {
        self.state.lock().healed.clone()
    }

    /// Returns `read`, the result of reading the object at `key`. But if that is damaged or
    /// unreadable, and parity can restore the object, it returns `take` applied to the restored
    /// object.
    pub fn or_mended<T>(
        &self,
        (key, observer): (&str, &dyn Observer),
        read: Result<Option<T>>,
        is_whole: impl FnOnce(&T) -> bool,
        take: impl FnOnce(Bytes) -> T,
    ) -> Result<Option<T>> {
        let is_damaged = may_have_parity(&self.config)
            && match &read {
                Ok(found) => found.as_ref().is_some_and(|it| !is_whole(it)),
                Err(error) => is_unreadable(error),
            };
        match is_damaged.then(|| self.mended(key, observer)).transpose()?.flatten() {
            Some(object) => Ok(Some(take(object))),
            None => read,
        }
    }

    /// The object at `key` as it was written, if it has parity and that is enough.
    pub fn mended(&self, key: &str, observer: &dyn Observer) -> Result<Option<Bytes>> {
        let mut state = self.state.lock();
        state.kept.retain(|(_, since, _)| since.elapsed() < KEPT_FOR);
        if let Some((.., object)) = state.kept.iter().find(|(kept, ..)| kept == key) {
            return Ok(object.clone());
        }
        let (object, was_damaged) = self.mend(key)?.unzip();
        state.kept.push_front((key.to_owned(), Instant::now(), object.clone()));
        let totals = state.kept.iter().scan(0, |total, (.., object)| {
            *total += object.as_ref().map_or(0, Bytes::len);
            Some(*total)
        });
        let count = totals.take_while(|total| *total <= MOST_KEPT_BYTES).count();
        state.kept.truncate(count.clamp(1, MOST_KEPT));
        if was_damaged == Some(true) && state.healed.insert(key.to_owned()) {
            drop(state);
            observer.notice(&Notice::Healed(key.to_owned()));
        }
        Ok(object)
    }

    /// Also says whether the stored object differs.
    fn mend(&self, key: &str) -> Result<Option<(Bytes, bool)>> {
        let Some((stored, _)) = self.read_all_there_is(&key_of(key))? else { return Ok(None) };
        let Some(parity) = Parity::parse(key, &stored) else { return Ok(None) };
        let (left, is_all) = self.read_all_there_is(key)?.unwrap_or_default();
        let is_whole = |object: &Vec<u8>| Subject::at(key).is_some_and(|it| it.is_whole(object));
        Ok(parity.mend(&left).filter(is_whole).map(|object| {
            let was_damaged = !is_all || object != left;
            (object.into(), was_damaged)
        }))
    }

    /// The object, with zeros for the parts that the disk cannot read, and whether all of it was
    /// readable.
    fn read_all_there_is(&self, key: &str) -> Result<Option<(Bytes, bool)>> {
        match self.backend.read(key, Some(0..MAX_OBJECT_LEN as u64)) {
            Err(error) if is_unreadable(&error) => {}
            outcome => return Ok(outcome?.map(|bytes| (bytes, true))),
        }
        let (mut bytes, mut level, mut unreadable) = (Vec::new(), 0, 0);
        while bytes.len() < MAX_OBJECT_LEN {
            let (start, len) = (bytes.len() as u64, STEPS[level]);
            match self.backend.read(key, Some(start..start + len)) {
                Ok(Some(part)) if !part.is_empty() => {
                    bytes.extend_from_slice(&part);
                    unreadable = 0;
                }
                Ok(_) => break,
                Err(error) if !is_unreadable(&error) || unreadable >= MOST_UNREADABLE => {
                    return Err(error);
                }
                Err(_) if level + 1 < STEPS.len() => {
                    level += 1;
                    continue;
                }
                Err(_) => {
                    bytes.resize(bytes.len() + len as usize, 0);
                    unreadable += len as usize;
                }
            }
            let is_aligned = |step: &u64| (bytes.len() as u64).is_multiple_of(*step);
            level = STEPS.iter().position(is_aligned).unwrap_or(level);
        }
        Ok(Some((bytes.into(), false)))
    }
}

/// Whether this is how a disk reports a bad sector, or a filesystem a checksum that fails.
pub(crate) fn is_unreadable(error: &Error) -> bool {
    use rustix::io::Errno;
    let Error::Io { cause, .. } = error else { return false };
    matches!(Errno::from_io_error(cause), Some(Errno::IO | Errno::BADMSG))
}
