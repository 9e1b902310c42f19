//! A backend that writes and deletes parity and signs together with their packs and revisions.
//!
//! Parity is written before its object and deleted after it. A sign is written after its revision
//! and deleted before it. So a crash never leaves an object without parity, or a sign without its
//! revision.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{KnownConfig, Subject, key_of, may_have_parity, share_in, sign_of};
use crate::Result;
use crate::backend::{Backend, Costs, IfPresent, Object};

pub(crate) struct Layer {
    backend: Arc<dyn Backend>,
    config: KnownConfig,
}

impl Layer {
    pub fn over(backend: Arc<dyn Backend>, config: &KnownConfig) -> Self {
        Self { backend, config: config.clone() }
    }

    /// The key of a revision's sign. Stores that an earlier version may use have none, since it
    /// would delete a revision and leave the sign.
    fn sign_for(&self, key: &str) -> Option<String> {
        sign_of(key).filter(|_| may_have_parity(&self.config))
    }
}

impl Backend for Layer {
    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        // The empty placeholder for a lost revision must not overwrite that revision's parity.
        let is_genuine = |subject: &Subject| {
            matches!(subject, Subject::Pack(_)) || subject.is_whole(&parts.concat())
        };
        let Some(subject) = Subject::at(key).filter(is_genuine) else {
            return self.backend.write(key, parts, if_present);
        };
        if let Some(share) = share_in(&self.config) {
            subject.protect(&*self.backend, key, parts, share)?;
        }
        let is_written = self.backend.write(key, parts, if_present)?;
        if let Some(sign) = self.sign_for(key) {
            self.backend.write(&sign, &[], IfPresent::Replace)?;
        }
        Ok(is_written)
    }

    fn delete(&self, key: &str) -> Result<()> {
        if let Some(sign) = self.sign_for(key) {
            self.backend.delete(&sign)?;
        }
        self.backend.delete(key)?;
        match Subject::at(key).and_then(|_| share_in(&self.config)) {
            Some(_) => self.backend.delete(&key_of(key)),
            None => Ok(()),
        }
    }

    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.backend.read(key, range)
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.backend.list(folder)
    }

    fn names_after(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        self.backend.names_after(folder, after, limit)
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        self.backend.children(folder)
    }

    fn make_durable(&self, key: &str) -> Result<()> {
        self.backend.make_durable(key)
    }

    fn keeps_deleted(&self) -> bool {
        self.backend.keeps_deleted()
    }

    fn costs(&self) -> &'static Costs {
        self.backend.costs()
    }
}
