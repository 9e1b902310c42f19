//! Turns the changes of an upload into a revision.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::http::StatusCode;
use serde_json::json;
use shardstore::{CheckOptions, CommitOptions, CommitReport, Error, Revision, Settings};

use super::changes::{Changes, Content};
use super::staging::Staged;
use super::{Uploads, Writer, xet};
use crate::serve::api;
use crate::serve::refusal::{Answer, Refusal};
use crate::serve::repo::{NO_COMMIT, Repo};
use crate::serve::request::BodyReader;
use crate::serve::site::Unobserved;
use crate::serve::view::{ACCESS_KEY, RESTRICTED, is_restricted};

/// Up to this many bytes are read back from the store, so that a broken model can be refused before
/// anything is stored.
const MAX_READ_BACK: u64 = 64 << 20;

type Files = BTreeMap<String, Content>;

pub(super) fn answer(writer: &Writer, model: &str, branch: &str, body: &mut BodyReader) -> Answer {
    let Uploads { staging, refused, .. } = writer.uploads;
    let changes = Changes::read(writer, model, body);
    refused.check(writer, model, changes.as_ref().ok().map(Changes::count))?;
    let changes = changes.inspect_err(|refusal| {
        if !refusal.is_broken_off() {
            refused.note(writer, model, refusal, None);
        }
    })?;
    let outcome = accept(writer, (model, branch), &changes);
    // After a fault of the server, a client tries again with the files that it has sent.
    let may_recur = outcome.as_ref().is_err_and(|refusal| refusal.cause.is_some());
    if !may_recur {
        staging.release(writer.author, model, &changes.sent_ahead);
    }
    match &outcome {
        Ok(_) => refused.forget(writer, model),
        Err(refusal) => refused.note(writer, model, refusal, may_recur.then(|| changes.count())),
    }
    outcome
}

fn accept(writer: &Writer, (model, branch): (&str, &str), changes: &Changes) -> Answer {
    let _counted = Counted::new(&writer.uploads.committing);
    let _turn = writer.uploads.turns.of(model).blocking_lock_owned();
    let parent = writer.parent(model, branch)?;
    check_parent(changes.parent.as_deref(), parent.as_ref())?;
    let files = changes.applied(parent.as_ref())?;
    let sent = files.values().filter(|content| matches!(content, Content::Sent(..)));
    let sent_bytes = sent.map(Content::size).fold(0, u64::saturating_add);
    writer.uploads.staging.check_size(sent_bytes)?;

    let report = commit(writer, (model, branch), parent.as_ref(), &changes.message, &files)?;
    writer.uploads.created.lock().retain(|created| created != model);
    let metrics = &writer.site.metrics;
    metrics.uploads.inc_by(report.created.into());
    metrics.uploaded_bytes.inc_by(sent_bytes);
    metrics.stored_bytes.inc_by(report.stored_bytes);
    // The report's bases and sizes depend on other models, so they are not sent to the client.
    let commit = api::commit_of(report.revision);
    let url = format!("{}/{model}/commit/{commit}", writer.address());
    Ok(api::json(&json!({ "success": true, "commitOid": commit, "commitUrl": url })))
}

fn check_parent(expected: Option<&str>, parent: Option<&Revision>) -> Result<(), Refusal> {
    let main = parent.map_or(NO_COMMIT.into(), |it| Repo::stored(it.clone(), "main").commit);
    let is_main = |commit: &str| {
        let commit = commit.to_ascii_lowercase();
        main.starts_with(&commit)
            || parent.is_some_and(|it| it.id().to_string().starts_with(&commit))
    };
    match expected.filter(|commit| !is_main(commit)) {
        Some(commit) => {
            let message = format!("`main` is at {main}, not at {commit:.64}");
            Err(Refusal::new(StatusCode::PRECONDITION_FAILED, message))
        }
        None => Ok(()),
    }
}

fn commit(
    writer: &Writer,
    (model, branch): (&str, &str),
    parent: Option<&Revision>,
    message: &str,
    files: &Files,
) -> Result<CommitReport, Refusal> {
    let staging = writer.uploads.staging.folder();
    let folder = tempfile::tempdir_in(staging).map_err(|it| Error::io("write in", staging, it))?;
    lay_out(writer, files, folder.path())?;

    let mut options = CommitOptions::default();
    // If the files are unchanged, the message is dropped, so that no new revision is made. The
    // commit still repairs any damage.
    if !parent.is_some_and(|parent| is_unchanged(writer, parent, files)) {
        options.message = message.into();
    }
    let sources = files.values().filter_map(|content| match content {
        Content::Stored(revision, _) => Some(revision),
        Content::Sent(..) => None,
    });
    if sources.chain(parent).any(|revision| is_restricted(revision.meta())) {
        options.meta.insert(ACCESS_KEY.into(), RESTRICTED.into());
    }

    let bytes = files.values().map(Content::size).fold(0, u64::saturating_add);
    let draft = writer.view.store().draft(model, &options, bytes);
    let mut draft = draft.map_err(Refusal::of_writing)?;
    // The first weights choose the base, and later files may be predicted from earlier ones. So
    // weights go before optimiser state, and precise ones before those that are made from them.
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|(path, it)| {
        (matches!(it, Content::Sent(..)), !path.ends_with(".safetensors"), Reverse(it.size()))
    });
    for (path, content) in files {
        let is_whole = match content {
            Content::Stored(_, file) => draft.reuse_file(path, file, file.source_digest.clone()),
            Content::Sent(_, digest) => {
                draft.add_file(path, &folder.path().join(path), digest.to_record()).map(|()| true)
            }
        };
        if !is_whole.map_err(Refusal::of_writing)? {
            let message = format!("the stored `{path}` is damaged; upload it too, or delete it");
            return Err(Refusal::new(StatusCode::CONFLICT, message));
        }
    }
    if writer.parent(model, branch)?.map(|now| now.id()) != parent.map(Revision::id) {
        let message = format!("{model} got another revision during this upload; upload it again");
        return Err(Refusal::new(StatusCode::CONFLICT, message));
    }
    draft.finish().map_err(Refusal::of_writing)
}

/// Puts the uploaded files into `folder`. If the files kept from the parent are small, they are
/// added too, and the whole model is checked. The draft checks it anyway, but only after it has
/// stored the files.
fn lay_out(writer: &Writer, files: &Files, folder: &Path) -> Result<(), Refusal> {
    let kept = files.values().filter(|content| matches!(content, Content::Stored(..)));
    let is_checked = kept.map(Content::size).fold(0, u64::saturating_add) <= MAX_READ_BACK;
    for (path, content) in files {
        let target = folder.join(path);
        let cannot_write = |cause| Error::io("write", &target, cause);
        fs::create_dir_all(target.parent().unwrap_or(folder)).map_err(cannot_write)?;
        match content {
            Content::Sent(Staged::Whole(piece), _) => {
                (fs::hard_link(&piece.path, &target)).map_err(cannot_write)?
            }
            Content::Sent(Staged::InXorbs(terms), digest) => {
                xet::join(terms, &digest.etag(), &target)?
            }
            Content::Stored(revision, file) if is_checked => {
                let mut out = File::create_new(&target).map_err(cannot_write)?;
                writer.site.snapshot(revision)?.read_file(&file.path, .., &mut out)?;
            }
            Content::Stored(..) => {}
        }
    }
    let (options, mut settings) = (CheckOptions::default(), Settings::default());
    settings.threads = 1;
    match is_checked.then(|| shardstore::check(folder, &options, &settings, &Unobserved)) {
        Some(Ok(check)) if !check.ok => {
            Err(Refusal::of_writing(Error::BrokenModel { findings: check.findings }))
        }
        _ => Ok(()),
    }
}

fn is_unchanged(writer: &Writer, parent: &Revision, files: &Files) -> bool {
    let is_same = |before: &shardstore::FileEntry| match files.get(&before.path) {
        Some(Content::Stored(_, file)) => file.content == before.content,
        Some(Content::Sent(_, digest)) => (writer.view.store().known_hub_hashes(before))
            .is_some_and(|hashes| hashes.etag() == digest.etag() && !before.executable),
        None => false,
    };
    parent.files().len() == files.len() && parent.files().iter().all(is_same)
}

/// Adds one to a counter for as long as it lives.
struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
