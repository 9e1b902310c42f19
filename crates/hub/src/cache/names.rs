//! The names by which clients find a revision in the cache.

use std::fs;
use std::path::Path;

use shardstore::{Revision, Store};

use super::{PARTIAL_SUFFIX, REFS_KEY};
use crate::digest::is_hex;
use crate::{Error, Result, wire};

const MAIN: &str = "main";

pub(super) struct Names {
    pub repo: String,
    pub commit: String,
}

impl Names {
    pub fn of(revision: &Revision) -> Result<Self> {
        let (repo, commit) = match ["hub.repo", "hub.commit"].map(|key| revision.meta().get(key)) {
            [Some(repo), Some(commit)] => (repo.clone(), commit.clone()),
            _ => (revision.model().into(), format!("{:.40}", revision.id())),
        };
        if !wire::is_repo_name(&repo) || ["+", "--", ".."].iter().any(|it| repo.contains(it)) {
            let reason =
                "huggingface_hub takes only `name` or `org/name`, without `+`, `--` or `..`";
            return Err(Error::invalid("repo", repo, reason));
        }
        if !is_hex(&commit, 40) && !is_hex(&commit, 64) {
            return Err(Error::invalid("hub.commit", commit, "it must be 40 hex digits"));
        }
        Ok(Self { repo, commit })
    }

    /// The refs to point at the revision: its tags, and those that it was imported with. `main` is
    /// added if the cache in `folder` has no other `main`, or if this is the model's main revision
    /// and all its files are cached.
    pub fn refs(&self, store: &Store, revision: &Revision, folder: &Path) -> Result<Vec<String>> {
        let (model, tags) = (revision.model(), store.tags(revision.model())?);
        let main = match tags.iter().find(|(name, _)| name == MAIN) {
            Some((_, pinned)) => *pinned,
            None => store.resolve(model)?.id(),
        };
        let other_main = fs::read_to_string(folder.join("refs").join(MAIN)).ok().filter(|commit| {
            commit.trim() != self.commit && folder.join("snapshots").join(commit.trim()).is_dir()
        });
        let snapshot = folder.join("snapshots").join(&self.commit);
        let is_whole = !model.ends_with(PARTIAL_SUFFIX)
            && revision.files().iter().all(|file| snapshot.join(&file.path).exists());
        let is_main = other_main.is_none() || (main == revision.id() && is_whole);

        let pinning = tags.iter().filter(|(_, id)| *id == revision.id()).map(|(name, _)| &**name);
        let imported = revision.meta().get(REFS_KEY).into_iter().flat_map(|refs| refs.split(' '));
        let refs =
            pinning.chain(imported).filter(|name| *name != MAIN && wire::is_plain_path(name));
        let mut refs = Vec::from_iter(refs.chain(is_main.then_some(MAIN)).map(str::to_owned));
        refs.sort();
        refs.dedup();
        Ok(refs)
    }
}
