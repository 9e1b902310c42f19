//! Commits one step of a run after another from memory, without reading their bases back.

mod kept;
mod versions;

use std::sync::Arc;

use self::kept::Kept;
use crate::catalog::UsedDirectories;
use crate::commit::{CommitOptions, CommitReport, Draft, TensorData, draft_tensors};
use crate::history::{self, TagOptions, resolve};
use crate::read::Reader;
use crate::storage::Storage;
use crate::{Result, Revision, names};

/// Commits the steps of one model. See [`Store::publisher`](crate::Store::publisher).
///
/// It keeps a copy of the last step in memory, and deltas from which it can rebuild the earlier
/// steps that a new one may be encoded against. Those deltas add up to half a copy after sparse
/// steps, and up to two copies after dense ones. Between steps it holds no lock.
pub struct Publisher {
    storage: Storage,
    model: String,
    tag: Option<String>,
    last: Option<Revision>,
    kept: Arc<Kept>,
    directories: UsedDirectories,
}

pub(crate) fn publisher(storage: &Storage, model: &str, tag: Option<&str>) -> Result<Publisher> {
    names::check_model(model)?;
    tag.into_iter().try_for_each(names::check_tag)?;
    let (storage, model, tag) = (storage.clone(), model.to_owned(), tag.map(str::to_owned));
    let (last, kept, directories) = Default::default();
    Ok(Publisher { storage, model, tag, last, kept, directories })
}

impl Publisher {
    /// Commits as [`Store::commit_tensors`](crate::Store::commit_tensors) does, and then moves the
    /// publisher's tag to the revision.
    pub fn publish(
        &mut self,
        tensors: &[TensorData],
        files: &[(&str, &[u8])],
        options: &CommitOptions,
    ) -> Result<CommitReport> {
        let (mut catalog, directories) = (None, std::mem::take(&mut self.directories));
        let prepare = |draft: &mut Draft| {
            catalog.insert(draft.writer.catalog.clone()).inherit_directories(directories);
            draft.writer.reader = draft.writer.reader.with_at_hand(self.kept.clone());
            self.build_on_last(draft, options)
        };
        let mut report =
            draft_tensors(&self.storage, tensors, files, &self.model, options, prepare)?;
        let revision = resolve(&self.storage, &format!("{}@{}", self.model, report.revision))?;
        if let Some(tag) = &self.tag {
            let options = TagOptions { force: true, ..TagOptions::default() };
            history::tag(&self.storage, &revision, tag, &options)?;
            report.tags.extend((!report.tags.contains(tag)).then(|| tag.clone()));
        }
        // The step is published by now. If it cannot be kept, the next one reads it from the store.
        if let Some(catalog) = catalog {
            let _ = self.kept.advance(&Reader::over(&catalog), &revision, tensors);
            self.directories = catalog.take_directories();
        }
        self.last = Some(revision);
        Ok(report)
    }

    /// The memory that the last step and its earlier versions take.
    pub fn memory_bytes(&self) -> u64 {
        self.kept.size()
    }

    /// Uses this publisher's last step as the base, even if another process has committed since. It
    /// does nothing if that step has been deleted.
    fn build_on_last(&self, draft: &mut Draft, options: &CommitOptions) -> Result<()> {
        let is_free_to_choose = options.base.is_none() && !options.standalone;
        let Some(last) = self.last.as_ref().filter(|_| is_free_to_choose) else { return Ok(()) };
        for file in last.files() {
            if !draft.writer.has(file.table)? {
                return Ok(());
            }
        }
        draft.use_base(Some(last.clone()))
    }
}
