//! The library's entry point. Each method passes the call to the module that does the work.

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
/// Clones share their threads and connections. Many threads may use one `Store` at once, and many
/// processes may use the same folder or bucket.
#[derive(Clone)]
pub struct Store {
    pub(crate) storage: Storage,
}

impl Store {
    /// Opens the store at a path or at `s3://bucket/prefix`. Nothing is read or written yet.
    ///
    /// The first write creates the store, if the location is absent or empty.
    pub fn open(location: impl AsRef<OsStr>, settings: &Settings) -> Result<Self> {
        Ok(Self { storage: Storage::open(location.as_ref(), settings)? })
    }

    /// The same store, with its operations reporting to `observer`.
    pub fn with_observer(&self, observer: Arc<dyn Observer>) -> Self {
        Self { storage: self.storage.with_observer(observer) }
    }

    /// The same store, with `author` recorded in new revisions and tag moves.
    pub fn with_author(&self, author: &str) -> Self {
        let mut storage = self.storage.clone();
        storage.author = author.into();
        Self { storage }
    }

    /// The store's absolute path or its address.
    pub fn location(&self) -> &str {
        self.storage.location()
    }

    /// Creates the store now if its location is absent or empty, as the first write would.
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

    /// Commits each of `sources` in natural order, so `checkpoint-5` comes before `checkpoint-10`.
    /// It calls `on_commit` as each becomes durable, and stops at the first failure.
    ///
    /// Each revision gets the metadata `step` and `source_time`. It is safe to run this again: a
    /// source is skipped if a revision of the same step has its files, even a forgotten one. A save
    /// that is older than stored ones is placed before them in the history.
    pub fn commit_each(
        &self,
        sources: &[impl AsRef<Path>],
        model: &str,
        options: &CommitOptions,
        on_commit: impl FnMut(&Path, &CommitReport),
    ) -> Result<Vec<CommitReport>> {
        commit::commit_each(&self.storage, sources, model, options, on_commit)
    }

    /// Begins a revision of `model`, to which files can be added one by one. `expected_bytes` is an
    /// estimate of its size, and is used only to find a base.
    pub fn draft(
        &self,
        model: &str,
        options: &CommitOptions,
        expected_bytes: u64,
    ) -> Result<Draft> {
        commit::draft(&self.storage, model, options, expected_bytes)
    }

    /// Begins one rank's part of a [`Draft`] that another process holds open. It takes no lock.
    /// `model`, `options` and `expected_bytes` are used only to find a base.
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

    /// Returns a follower, which keeps `tensors` in memory up to date with the revision that
    /// `selector` names, such as `model@live`.
    ///
    /// This call checks that the tensors fit that revision and hashes them, but does not change
    /// them. They may start with any values. The closer those are to the revision, the less the
    /// first update fetches.
    pub fn follow(
        &self,
        selector: &str,
        tensors: &[crate::LiveTensor],
        options: &crate::FollowOptions,
    ) -> Result<crate::Follower> {
        crate::follow::follow(&self.storage, selector, tensors, options)
    }

    /// Blocks until `selector` names a revision other than `held`, and returns it. Returns `None`
    /// if the timeout passes first.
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
    /// Files that are already correct are kept. A file is replaced or removed only if some revision
    /// of the model has that same file at that path. Any other file stops the checkout if it is in
    /// the way, and is otherwise left alone. An interrupted checkout resumes when it is run again.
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

    /// What [`Snapshot::hub_hashes`] would return for `file`, if that is known without reading the
    /// file.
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

    /// The names of the models, sorted. This is cheaper than [`Self::models`], as it reads no
    /// revision. It also includes models whose revisions are all forgotten.
    pub fn model_names(&self) -> Result<Vec<String>> {
        history::model_names(&self.storage)
    }

    /// The id and time of each revision that is not forgotten, oldest first. They come from a
    /// listing, so no revision is read.
    pub fn revision_ids(&self, model: &str) -> Result<Vec<(Id, Timestamp)>> {
        log::revision_ids(&self.storage, model)
    }

    /// The revisions of `model`, newest first. Damaged ones are left out, and reported to the
    /// observer.
    pub fn log(&self, model: &str, options: &LogOptions) -> Result<Vec<LogEntry>> {
        log::log(&self.storage, model, options)
    }

    /// The revisions of `model` that are not forgotten and can be read, oldest first.
    pub fn revisions(&self, model: &str) -> Result<Vec<Revision>> {
        log::revisions(&self.storage, model)
    }

    /// Describes a revision's files, weight sets and sizes.
    pub fn describe(&self, revision: &Revision, options: &DescribeOptions) -> Result<Description> {
        describe::describe(&self.storage, revision, options)
    }

    /// Adds up how much space the newest revisions of `model` take. No tensor is decoded.
    pub fn footprint(&self, model: &str) -> Result<crate::Footprint> {
        crate::footprint::footprint(&self.storage, model)
    }

    /// Counts the store's models, revisions and bytes.
    pub fn stats(&self) -> Result<Stats> {
        describe::stats(&self.storage)
    }

    /// Parses one side of a diff. `text` is a folder or a file if [`Side::is_path`] says so, and
    /// otherwise a selector.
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

    /// Rolls a tag back to where it was before its last move. Each further call goes one move
    /// further back. With `expect`, it fails unless the tag now pins that revision.
    pub fn undo_tag(&self, model: &str, name: &str, expect: Option<Id>) -> Result<TagReport> {
        history::undo_tag(&self.storage, model, name, expect)
    }

    /// The newest `limit` moves of a tag, newest first. Refused moves are included.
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

    /// Restores the forgotten revision `model@id`, or all forgotten revisions of `model`. This
    /// works only until `gc` deletes them.
    ///
    /// If a restored revision had been replaced by one with fewer files, the replacement is
    /// forgotten, unless it is tagged.
    pub fn unforget(&self, selector: &str, dry_run: bool) -> Result<Vec<RevisionRef>> {
        retention::unforget(&self.storage, selector, dry_run)
    }

    /// Copies the revision that `selector` names, with its tags, to `destination`.
    ///
    /// Only the records that the destination lacks are sent, in their compressed form. Each is
    /// decoded and hashed before it is stored. Revision ids stay the same, and an interrupted copy
    /// resumes. A tag that the destination already has is moved only if its history in this store
    /// continues its history there.
    pub fn copy_to(
        &self,
        destination: &Store,
        selector: &str,
        options: &CopyOptions,
    ) -> Result<CopyReport> {
        transfer::copy_to(&self.storage, &destination.storage, selector, options)
    }

    /// Signs the files of `revision` in the OpenSSF Model Signing (OMS) format. The signature is
    /// stored beside the revision, whose id does not change.
    pub fn sign(&self, revision: &Revision, key: &SigningKey) -> Result<SignReport> {
        signing::sign(&self.storage, revision, key)
    }

    /// The signatures stored beside `revision`, followed by its own `model.sig` if it has one. They
    /// are not verified.
    pub fn signatures(&self, revision: &Revision) -> Result<Vec<Signature>> {
        signing::signatures(&self.storage, revision)
    }

    /// Fails unless `key` has signed exactly the files of `revision`. The files are read and hashed
    /// from `folder` if that is given, and otherwise from the store. For a checkout, use
    /// [`CheckoutOptions::signed_by`].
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

    /// Checks that one revision can be read back from the store.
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

    /// Sets how much parity the store keeps, and computes it for the existing packs and revisions.
    /// Parity is extra data from which damaged parts can be rebuilt. Reads then use it to get past
    /// damage, and [`Self::repair`] uses it to rewrite damaged objects.
    pub fn protect(&self, options: &ProtectOptions) -> Result<ProtectReport> {
        upkeep::protect(&self.storage, options)
    }

    /// Rebuilds the index, decodes every record, and rewrites the damaged objects that parity can
    /// restore. Any other damaged pack is replaced by a pack of its intact records.
    pub fn repair(&self, dry_run: bool) -> Result<RepairReport> {
        upkeep::repair(&self.storage, dry_run)
    }

    /// Deletes forgotten revisions for good, and frees what nothing else needs.
    ///
    /// Commits and readers can run at the same time, and `gc` waits for running writers before it
    /// deletes. In a store that has not been upgraded, writers also wait for `gc`. It writes before
    /// it deletes, a little at a time. It keeps whatever a damaged revision might need, and fails
    /// if it cannot tell what that is or meets an object that it does not know.
    pub fn gc(&self, options: &GcOptions) -> Result<GcReport> {
        upkeep::gc(&self.storage, options)
    }

    /// Removes the locks that killed processes of this machine left behind, and returns their
    /// holders.
    pub fn unlock(&self, dry_run: bool) -> Result<Vec<LockHolder>> {
        let report = self.clear_locks(&UnlockOptions { dry_run, ..UnlockOptions::default() })?;
        Ok(report.cleared.into_iter().map(|lock| lock.holder).collect())
    }

    /// Like [`Self::unlock`], but it can also clear other machines' locks, and it reports the locks
    /// that it keeps.
    pub fn clear_locks(&self, options: &UnlockOptions) -> Result<UnlockReport> {
        lock::unlock(&self.storage, options)
    }

    /// Turns on this version's features in a store that an earlier version made. Versions that do
    /// not know those features then refuse the store. No pack or revision is rewritten.
    pub fn upgrade(&self, dry_run: bool) -> Result<UpgradeReport> {
        upkeep::upgrade(&self.storage, dry_run)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location()).finish()
    }
}
