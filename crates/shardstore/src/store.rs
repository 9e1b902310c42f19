//! The library's public face. Each method hands the store's parts to the module that does the work.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use crate::diff::{self, Diff, DiffOptions, Side};
use crate::export::{self, ExportOptions, ExportReport};
use crate::signing::{self, PublicKey, SignReport, Signature, SignatureCheck, SigningKey};
use crate::storage::Storage;
use crate::{
    CheckoutOptions, CheckoutReport, CommitOptions, CommitReport, CopyOptions, CopyReport, Depth,
    DescribeOptions, Description, Draft, DraftPart, ForgetOptions, ForgetReport, GcOptions,
    GcReport, Id, LockHolder, LogEntry, LogOptions, ModelSummary, Observer, ProtectOptions,
    ProtectReport, RepairReport, Result, Retention, Revision, RevisionRef, Settings, Snapshot,
    Stats, TagMove, TagOptions, TagReport, TensorData, UnlockOptions, UnlockReport, UpgradeReport,
    VerifyReport, checkout, commit, describe, history, lock, log, retention, snapshot, transfer,
    upkeep,
};

/// A store in a folder or a bucket.
///
/// Clones share their threads and connections, and may be used from many threads at once, as may
/// the store itself from many processes.
#[derive(Clone)]
pub struct Store {
    pub(crate) storage: Storage,
}

impl Store {
    /// Names the store at a path or at `s3://bucket/prefix`, without touching it.
    ///
    /// The first write creates the store, if the place is absent or empty.
    pub fn open(location: impl AsRef<OsStr>, settings: &Settings) -> Result<Self> {
        Ok(Self { storage: Storage::open(location.as_ref(), settings)? })
    }

    /// The same store, with its operations reporting to `observer`.
    pub fn with_observer(&self, observer: Arc<dyn Observer>) -> Self {
        Self { storage: self.storage.with_observer(observer) }
    }

    /// The same store, with new revisions and the moves of tags being by `author`.
    pub fn with_author(&self, author: &str) -> Self {
        let mut storage = self.storage.clone();
        storage.author = author.into();
        Self { storage }
    }

    /// The store's absolute path or its address.
    pub fn location(&self) -> &str {
        self.storage.location()
    }

    /// Creates the store now if the place is absent or empty, as the first write would.
    pub fn create_if_absent(&self) -> Result<()> {
        self.storage.create_if_absent()
    }

    /// Checks the folder or file at `source`, and stores it as the next revision of `model`.
    ///
    /// Once this returns, the revision is durable and the source may be deleted. If the latest
    /// revision has the same files and there is nothing new to record, no revision is made.
    pub fn commit(
        &self,
        source: impl AsRef<Path>,
        model: &str,
        options: &CommitOptions,
    ) -> Result<CommitReport> {
        commit::commit(&self.storage, source, model, options)
    }

    /// Commits each of `sources` in natural order, `checkpoint-5` before `checkpoint-10`, and tells
    /// `on_commit` as each is durable. It stops at the first that fails.
    ///
    /// Each revision gets the metadata `step` and `source_time`. This is safe to run again: a
    /// source that a revision of the same step holds, or held before it was forgotten, makes no new
    /// one. A save that is older than stored ones takes its place before them.
    pub fn commit_each(
        &self,
        sources: &[impl AsRef<Path>],
        model: &str,
        options: &CommitOptions,
        on_commit: impl FnMut(&Path, &CommitReport),
    ) -> Result<Vec<CommitReport>> {
        commit::commit_each(&self.storage, sources, model, options, on_commit)
    }

    /// Begins a revision of `model`. Its `expected_bytes` only help to find a base.
    pub fn draft(
        &self,
        model: &str,
        options: &CommitOptions,
        expected_bytes: u64,
    ) -> Result<Draft> {
        commit::draft(&self.storage, model, options, expected_bytes)
    }

    /// Begins one rank's share of a [`Draft`] that another process holds open. It takes no lock, and
    /// `model`, `options` and `expected_bytes` only help to find a base.
    pub fn draft_part(
        &self,
        model: &str,
        options: &CommitOptions,
        expected_bytes: u64,
    ) -> Result<DraftPart> {
        commit::draft_part(&self.storage, model, options, expected_bytes)
    }

    /// Stores `tensors` as safetensors files with standard names, and `files` beside them, each given
    /// as its path and its bytes. Otherwise it is like [`Self::commit`].
    pub fn commit_tensors(
        &self,
        tensors: &[TensorData],
        files: &[(&str, &[u8])],
        model: &str,
        options: &CommitOptions,
    ) -> Result<CommitReport> {
        commit::commit_tensors(&self.storage, tensors, files, model, options)
    }

    /// Begins a series of commits from memory, each of which moves `tag` if one is given. The
    /// publisher keeps the last step, so it need not read bases from the store.
    pub fn publisher(&self, model: &str, tag: Option<&str>) -> Result<crate::Publisher> {
        crate::publisher::publisher(&self.storage, model, tag)
    }

    /// Begins to keep `tensors` at the revision that `selector` names, such as `model@live`.
    ///
    /// This checks that they fit it and hashes them, but changes none. They may hold any revision,
    /// or none; the nearer it is, the less an update fetches.
    pub fn follow(
        &self,
        selector: &str,
        tensors: &[crate::LiveTensor],
        options: &crate::FollowOptions,
    ) -> Result<crate::Follower> {
        crate::follow::follow(&self.storage, selector, tensors, options)
    }

    /// Blocks until `selector` names another revision than `held`, and gives it. `None` if the
    /// timeout passes first.
    pub fn wait(
        &self,
        selector: &str,
        held: Option<Id>,
        options: &crate::WaitOptions,
    ) -> Result<Option<Revision>> {
        crate::follow::wait(&self.storage, selector, held, options)
    }

    /// Makes `folder` hold the files of `revision`, each verified and durable.
    ///
    /// Files that are already right stay. A file is replaced or removed only if some revision of
    /// the model holds it at that path; any other that is in the way stops the checkout, and the
    /// rest are left alone. An interrupted checkout goes on where it stopped when it is run again.
    pub fn checkout(
        &self,
        revision: &Revision,
        folder: impl AsRef<Path>,
        options: &CheckoutOptions,
    ) -> Result<CheckoutReport> {
        checkout::checkout(&self.storage, revision, folder, options)
    }

    /// Writes the model's tensors as safetensors into `folder`, which must be absent or empty,
    /// with the revision's other files but without its training state.
    ///
    /// Every byte is verified, and the files appear only once they are all whole and durable.
    pub fn export(
        &self,
        revision: &Revision,
        folder: impl AsRef<Path>,
        options: &ExportOptions,
    ) -> Result<ExportReport> {
        export::export(&self.storage, revision, folder, options)
    }

    /// Opens a revision for reading.
    pub fn snapshot(&self, revision: &Revision) -> Result<Snapshot> {
        snapshot::snapshot(&self.storage, revision)
    }

    /// What [`Snapshot::hub_hashes`] gives for `file`, if that is known without reading it.
    pub fn known_hub_hashes(&self, file: &crate::FileEntry) -> Option<crate::HubHashes> {
        crate::file_hashes::known_hub_hashes(&self.storage, file)
    }

    /// The revision that `selector` names: `model`, `model@tag`, `model@<8 or more digits of an
    /// id>` or `model@key=value`. Any but the last may end in `~N`, for N revisions before that.
    pub fn resolve(&self, selector: &str) -> Result<Revision> {
        history::resolve(&self.storage, selector)
    }

    /// The models that have a revision, sorted by name.
    pub fn models(&self) -> Result<Vec<ModelSummary>> {
        log::models(&self.storage)
    }

    /// The names of the models, sorted, from one listing. Unlike [`Self::models`], it reads no
    /// revision, and so also has those whose revisions are all forgotten.
    pub fn model_names(&self) -> Result<Vec<String>> {
        history::model_names(&self.storage)
    }

    /// The id and time of each revision that is not forgotten, oldest first. None is read.
    pub fn revision_ids(&self, model: &str) -> Result<Vec<(Id, Timestamp)>> {
        log::revision_ids(&self.storage, model)
    }

    /// The revisions of `model`, newest first. The observer hears of any that cannot be read.
    pub fn log(&self, model: &str, options: &LogOptions) -> Result<Vec<LogEntry>> {
        log::log(&self.storage, model, options)
    }

    /// The revisions of `model` that are not forgotten and can be read, oldest first.
    pub fn revisions(&self, model: &str) -> Result<Vec<Revision>> {
        log::revisions(&self.storage, model)
    }

    /// Describes a revision from its tables and the index.
    pub fn describe(&self, revision: &Revision, options: &DescribeOptions) -> Result<Description> {
        describe::describe(&self.storage, revision, options)
    }

    /// Adds up the newest revisions of `model` from their tables and the index.
    pub fn footprint(&self, model: &str) -> Result<crate::Footprint> {
        crate::footprint::footprint(&self.storage, model)
    }

    /// Adds up the store from its listing and its revisions.
    pub fn stats(&self) -> Result<Stats> {
        describe::stats(&self.storage)
    }

    /// The folder or file at `text` if [`Side::is_path`] says so, and otherwise the revision that
    /// it selects.
    pub fn side(&self, text: &str) -> Result<Side> {
        diff::side(&self.storage, text)
    }

    /// Compares two sides. Between two folders the store is not touched, and need not exist.
    pub fn diff(&self, old: &Side, new: &Side, options: &DiffOptions) -> Result<Diff> {
        diff::diff(&self.storage, old, new, options)
    }

    /// Pins `revision` as `model@name`. A tagged revision is never forgotten.
    pub fn tag(&self, revision: &Revision, name: &str, options: &TagOptions) -> Result<TagReport> {
        history::tag(&self.storage, revision, name, options)
    }

    /// Removes a tag. Its revision stays.
    pub fn untag(&self, model: &str, name: &str) -> Result<TagReport> {
        history::untag(&self.storage, model, name)
    }

    /// Rolls a tag back to where it was before its last move. Each further call goes one move further
    /// back. With `expect`, it does so only if the tag now pins that revision.
    pub fn undo_tag(&self, model: &str, name: &str, expect: Option<Id>) -> Result<TagReport> {
        history::undo_tag(&self.storage, model, name, expect)
    }

    /// The newest `limit` moves of a tag, newest first, with the tries that lost to them.
    pub fn tag_log(&self, model: &str, name: &str, limit: Option<usize>) -> Result<Vec<TagMove>> {
        history::tag_log(&self.storage, model, name, limit)
    }

    /// The revision that a tag pins now, if there is such a tag. This is the cheapest way to poll:
    /// two small requests, however long the history.
    pub fn tagged(&self, model: &str, name: &str) -> Result<Option<Id>> {
        history::tags::read(&self.storage, model, name)
    }

    /// The tags of `model`, sorted by name, with the revisions that they pin.
    pub fn tags(&self, model: &str) -> Result<Vec<(String, Id)>> {
        history::tags(&self.storage, model)
    }

    /// Forgets the revisions that `selectors` name. Nothing changes if one is unknown or tagged.
    pub fn forget(
        &self,
        selectors: &[impl AsRef<str>],
        options: &ForgetOptions,
    ) -> Result<ForgetReport> {
        retention::forget(&self.storage, selectors, options)
    }

    /// Forgets the revisions of `model` that `retention` does not keep.
    pub fn retain(
        &self,
        model: &str,
        retention: &Retention,
        options: &ForgetOptions,
    ) -> Result<ForgetReport> {
        retention::retain(&self.storage, model, retention, options)
    }

    /// Undoes the forgetting of `model@id`, or of every revision of `model`, if `gc` has not run.
    ///
    /// A revision that was made from one of them by dropping files is forgotten, unless it is tagged.
    pub fn unforget(&self, selector: &str, dry_run: bool) -> Result<Vec<RevisionRef>> {
        retention::unforget(&self.storage, selector, dry_run)
    }

    /// Copies the revision that `selector` names, with its tags, to `destination`.
    ///
    /// Only the records that are missing there move, still encoded, and each is decoded and hashed
    /// before it is stored. Revision ids stay the same. After an interruption, only the rest moves.
    /// A tag that is there already moves if its history here continues the one there.
    pub fn copy_to(
        &self,
        destination: &Store,
        selector: &str,
        options: &CopyOptions,
    ) -> Result<CopyReport> {
        transfer::copy_to(&self.storage, &destination.storage, selector, options)
    }

    /// Hashes the files of `revision`, and keeps an OMS signature of them beside it.
    pub fn sign(&self, revision: &Revision, key: &SigningKey) -> Result<SignReport> {
        signing::sign(&self.storage, revision, key)
    }

    /// The signatures beside `revision`, and then its own `model.sig`. None is checked.
    pub fn signatures(&self, revision: &Revision) -> Result<Vec<Signature>> {
        signing::signatures(&self.storage, revision)
    }

    /// Fails unless `key` has signed exactly the files of `revision`. They are read and hashed from
    /// `folder`, or else from the store. For a checkout, use [`CheckoutOptions::signed_by`].
    pub fn verify_signature(
        &self,
        revision: &Revision,
        key: &PublicKey,
        folder: Option<&Path>,
    ) -> Result<SignatureCheck> {
        signing::verify(&self.storage, revision, key, folder)
    }

    /// Checks the whole store. Each record is decoded once, however many revisions share it.
    ///
    /// Damage is noted in the store, so that committing a good copy of the files heals it.
    pub fn verify(&self, depth: Depth) -> Result<VerifyReport> {
        upkeep::verify(&self.storage, depth)
    }

    /// Checks that one revision can be given back.
    pub fn verify_revision(&self, revision: &Revision, depth: Depth) -> Result<VerifyReport> {
        upkeep::verify_revision(&self.storage, revision, depth)
    }

    /// Checks that every file of `folder` is in `revision`, byte for byte, and decodes from the
    /// store. If the report is ok, deleting those files loses nothing.
    pub fn verify_against(
        &self,
        revision: &Revision,
        folder: impl AsRef<Path>,
    ) -> Result<VerifyReport> {
        upkeep::verify_against(&self.storage, revision, folder)
    }

    /// Sets how much parity the store keeps for its packs and revision objects, and makes it for
    /// those that are there. Reads then heal through it, and [`Self::repair`] rewrites from it.
    pub fn protect(&self, options: &ProtectOptions) -> Result<ProtectReport> {
        upkeep::protect(&self.storage, options)
    }

    /// Rebuilds the index, decodes every record, and rewrites from parity what that can mend. Each
    /// other damaged pack is replaced by one with its good records, even if its directory is gone.
    pub fn repair(&self, dry_run: bool) -> Result<RepairReport> {
        upkeep::repair(&self.storage, dry_run)
    }

    /// Deletes forgotten revisions for good, and frees what nothing else needs.
    ///
    /// It waits for commits to end, and they for it; readers go on. It writes before it deletes,
    /// a little at a time, and stops at anything that it cannot read or does not know.
    pub fn gc(&self, options: &GcOptions) -> Result<GcReport> {
        upkeep::gc(&self.storage, options)
    }

    /// Removes the lock objects that killed processes of this machine left in a bucket or on a
    /// network filesystem, and says whose they were.
    pub fn unlock(&self, dry_run: bool) -> Result<Vec<LockHolder>> {
        let report = self.clear_locks(&UnlockOptions { dry_run, ..UnlockOptions::default() })?;
        Ok(report.cleared.into_iter().map(|lock| lock.holder).collect())
    }

    /// Like [`Self::unlock`], but it can clear other machines' locks, and names those that it leaves.
    pub fn clear_locks(&self, options: &UnlockOptions) -> Result<UnlockReport> {
        lock::unlock(&self.storage, options)
    }

    /// Gives a store that an earlier version made the features of this one. Those versions then
    /// refuse it. Nothing that is stored is rewritten.
    pub fn upgrade(&self, dry_run: bool) -> Result<UpgradeReport> {
        upkeep::upgrade(&self.storage, dry_run)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location()).finish()
    }
}
