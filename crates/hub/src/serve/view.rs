//! The part of the store that one request may see. Every route and page looks up models through
//! this.

use std::collections::BTreeMap;
use std::sync::Arc;

use shardstore::{Error, Id, LogEntry, LogOptions, ModelSummary, Result, Revision, Store};

use super::access::Access;
use crate::digest::is_hex;

/// The metadata of a revision that a pass-through cache fetched: the upstream's address.
pub(super) const UPSTREAM_KEY: &str = "hub.upstream";
/// Says whether the upstream gave it to anyone, or only for the server's token.
pub(super) const ACCESS_KEY: &str = "hub.access";
pub(super) const RESTRICTED: &str = "restricted";
/// The prefix of the tags that record where the upstream's branches and tags were when they were
/// fetched.
pub(super) const UPSTREAM_TAGS: &str = "upstream/";

/// A model that is hidden gives the same error as one that does not exist.
#[derive(Clone)]
pub(crate) struct View {
    store: Store,
    access: Arc<Access>,
}

impl View {
    pub(super) fn new(store: Store, access: Arc<Access>) -> Self {
        Self {
            store: access.name().map_or_else(|| store.clone(), |it| store.with_author(it)),
            access,
        }
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    /// For work on revisions that this view gave. It checks nothing.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Whether figures that depend on all models may be shown.
    pub fn sees_everything(&self) -> bool {
        self.access.covers_everything()
    }

    /// Whether an answer may mention `model`, as the base of another.
    pub fn may_name(&self, model: &str) -> bool {
        self.check(model).is_ok()
    }

    pub fn models(&self) -> Result<Vec<ModelSummary>> {
        let mut models = self.store.models()?;
        models.retain(|it| self.access.covers(&it.model) && self.may_see(&it.meta));
        Ok(models)
    }

    /// Fails unless `model` exists and may be seen.
    pub fn check(&self, model: &str) -> Result<()> {
        match self.select(model, "") {
            Ok(_) | Err(Error::UnknownRevision { .. } | Error::Damaged { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Newest first.
    pub fn log(&self, model: &str) -> Result<Vec<LogEntry>> {
        self.check(model)?;
        let mut log = self.store.log(model, &LogOptions::default())?;
        log.retain(|entry| self.may_see(&entry.meta));
        Ok(log)
    }

    /// The visible revisions among the `count` that follow the newest `skip`, and whether more
    /// follow.
    pub fn log_page(
        &self,
        model: &str,
        skip: usize,
        count: usize,
    ) -> Result<(Vec<LogEntry>, bool)> {
        self.check(model)?;
        let mut options = LogOptions::default();
        (options.skip, options.limit) = (skip, Some(count + 1));
        let mut log = self.store.log(model, &options)?;
        let has_more = log.len() > count;
        log.truncate(count);
        log.retain(|entry| self.may_see(&entry.meta));
        Ok((log, has_more))
    }

    /// Oldest first.
    pub fn revisions(&self, model: &str) -> Result<Vec<Revision>> {
        self.check(model)?;
        let mut revisions = self.store.revisions(model)?;
        revisions.retain(|revision| self.may_see(revision.meta()));
        Ok(revisions)
    }

    pub fn tags(&self, model: &str) -> Result<Vec<(String, Id)>> {
        self.check(model)?;
        self.store.tags(model)
    }

    /// Asks the store each time, so new commits and moved tags show at once.
    pub fn resolve(&self, model: &str, revision: &str) -> Result<Revision> {
        let name = short_ref(revision);
        let unknown = match self.select(model, &format!("@{name}")) {
            Err(unknown @ Error::UnknownRevision { .. }) => unknown,
            outcome => return outcome.or_else(|error| self.check(model).and(Err(error))),
        };
        let found = match name {
            "main" => self.main(model),
            _ if is_hex(name, 40) || is_hex(name, 64) => {
                self.select(model, &format!("@hub.commit={}", name.to_ascii_lowercase()))
            }
            _ => self.select(model, &format!("@{UPSTREAM_TAGS}{name}")),
        };
        match found {
            Err(Error::UnknownRevision { .. }) => self.check(model).and(Err(unknown)),
            outcome => outcome,
        }
    }

    /// The latest revision, ignoring those that were fetched for a name other than `main`.
    fn main(&self, model: &str) -> Result<Revision> {
        let latest = self.select(model, "")?;
        if !latest.meta().contains_key(UPSTREAM_KEY) {
            return Ok(latest);
        }
        let tag = format!("{UPSTREAM_TAGS}main");
        let is_main = |it: &LogEntry| !it.meta.contains_key(UPSTREAM_KEY) || it.tags.contains(&tag);
        let main = self.log(model)?.into_iter().find(is_main);
        self.select(model, &format!("@{}", main.map_or(tag, |it| it.revision.to_string())))
    }

    fn select(&self, model: &str, rest: &str) -> Result<Revision> {
        let unknown = || Error::UnknownModel { name: model.into(), near: Vec::new() };
        if !self.access.covers(model) || model.contains(['@', '~']) {
            return Err(unknown());
        }
        match self.store.resolve(&format!("{model}{rest}")) {
            Ok(revision) if !self.may_see(revision.meta()) => Err(unknown()),
            // Replace the store's own error, which would suggest the names of other models.
            Err(Error::UnknownModel { .. }) => Err(unknown()),
            outcome => outcome,
        }
    }

    fn may_see(&self, meta: &BTreeMap<String, String>) -> bool {
        self.access.may_borrow || !is_restricted(meta)
    }
}

pub(super) fn is_restricted(meta: &BTreeMap<String, String>) -> bool {
    meta.get(ACCESS_KEY).is_some_and(|access| access == RESTRICTED)
}

/// The name of a branch or tag without git's folders.
pub(super) fn short_ref(revision: &str) -> &str {
    let in_full = ["refs/heads/", "refs/tags/"].iter().find_map(|it| revision.strip_prefix(it));
    in_full.unwrap_or(revision)
}
