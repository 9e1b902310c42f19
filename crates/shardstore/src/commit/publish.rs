//! Turns stored files into a revision, unless one already holds them.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use shardstore_folder::CheckReport;

use super::{CommitOptions, CommitReport};
use crate::format::revision::{Manifest, RecordedReading};
use crate::history::{Recent, keys, order, tags};
use crate::weights::Reading;
use crate::write::Writer;
use crate::{Error, FileEntry, Result, Revision};

/// By so much a save must be later than one of a higher step, to count as the newer.
const CLEAR_LEAD: SignedDuration = SignedDuration::from_mins(1);

/// Which existing revision makes a new one needless, if it has the same files.
#[derive(Clone, Copy)]
pub(super) enum Sameness {
    AsLatest,
    AsAnyOfItsStep,
}

/// A save of a training run, which takes its place by when it was written.
#[derive(Clone)]
pub(super) struct Save {
    pub step: Option<u64>,
    pub written: Timestamp,
    /// The time of a revision that held this save before it gained files.
    pub follows: Option<u64>,
    /// The steps of the folders that were given before this one, in the same call.
    pub steps_beside: Vec<u64>,
}

pub(super) struct Publication<'a> {
    writer: &'a Writer,
    options: &'a CommitOptions,
    history: Recent,
    files: Vec<FileEntry>,
    existing: Option<Revision>,
    report: CommitReport,
    pub reading: Reading,
}

impl<'a> Publication<'a> {
    /// The `files` are durable, and sorted by path.
    pub fn new(
        writer: &'a Writer,
        options: &'a CommitOptions,
        (files, check): (Vec<FileEntry>, &CheckReport),
        sameness: Sameness,
        report: CommitReport,
    ) -> Result<Self> {
        if files.is_empty() {
            return Err(Error::NothingToCommit { path: report.model.into() });
        }
        for file in files.iter().filter(|_| writer.catalog.damage.found_count() > 0) {
            if !writer.reader.knows_file(file)? {
                return Err(Error::damaged(
                    &file.path,
                    "its stored copy proved damaged; run this again",
                ));
            }
        }
        let history = Recent::load(writer.storage(), &report.model)?;
        let has_files = |it: &Revision| {
            it.files().len() == files.len()
                && is_within(it, &files)
                && (it.manifest.standalone || !options.standalone)
        };
        let CommitOptions { message, meta, .. } = options;
        let existing = match sameness {
            Sameness::AsLatest => history.latest()?.filter(|latest| {
                has_files(latest)
                    && (message.is_empty() || message == latest.message())
                    && meta.iter().all(|(key, value)| latest.meta().get(key) == Some(value))
            }),
            Sameness::AsAnyOfItsStep => history
                .whole()?
                .newest(|it| it.meta().get("step") == meta.get("step") && has_files(it))?,
        };
        let mut reading = Reading::of_check(check);
        if existing.is_none() {
            add_hashes_of_blobs(writer, &mut reading, &files)?;
        }
        Ok(Self { writer, options, history, files, existing, report, reading })
    }

    /// Whether a revision will be made.
    pub fn is_new(&self) -> bool {
        self.existing.is_none()
    }

    pub fn publish(self, save: Option<Save>) -> Result<CommitReport> {
        let (storage, model, created) =
            (self.writer.storage(), self.history.model(), self.is_new());
        let revision =
            self.existing.clone().map_or_else(|| self.new_revision(save.as_ref()), Ok)?;
        for tag in &self.options.tags {
            if let Some(pinned) = tags::read(storage, model, tag)?.filter(|id| *id != revision.id())
            {
                return Err(Error::TagExists { model: model.into(), tag: tag.clone(), pinned });
            }
        }
        match created {
            true => self.writer.publish_new(&revision)?,
            false => self.writer.confirm(&revision)?,
        }
        for tag in &self.options.tags {
            tags::create(storage, self.writer.lock()?, &revision, tag)?;
        }
        self.history.keep_listings_short();
        let report = self.report;
        Ok(CommitReport {
            revision: revision.id(),
            created,
            files: revision.files().len(),
            bytes: revision.bytes(),
            stored_bytes: report.stored_bytes
                + if created { revision.object.len() as u64 } else { 0 },
            reused_bytes: revision.bytes().saturating_sub(report.new_bytes + report.delta_bytes),
            base: revision.base().cloned(),
            tags: self.options.tags.clone(),
            ..report
        })
    }

    fn new_revision(&self, save: Option<&Save>) -> Result<Revision> {
        let (storage, parent) = (self.writer.storage(), self.history.latest()?);
        let now = storage.now();
        let earlier_time = save.map(|save| self.time_among_newer(save, now)).transpose()?.flatten();
        let earlier_time = match parent.as_ref().filter(|_| self.options.before_latest) {
            Some(latest) => {
                Some(order::before(self.history.whole()?, keys::Slot::from(latest).time))
            }
            None => earlier_time,
        };
        let time = earlier_time.unwrap_or_else(|| order::last(&self.history, now));
        let manifest = Manifest {
            time,
            number: parent.as_ref().map_or(0, |parent| parent.manifest.number.saturating_add(1)),
            parent: parent.as_ref().map(Revision::id),
            base: self.report.base.clone(),
            replaces: None,
            author: storage.author.to_string(),
            message: self.options.message.clone(),
            meta: self.options.meta.clone(),
            files: self.files.clone(),
            weight_sets: self.reading.sets.clone(),
            findings: self.reading.findings.clone(),
            committed: (time != now).then_some(now),
            saved: save.map(|save| save.written),
            origin: None,
            standalone: self.options.standalone,
            reading: Some(put_map(self.writer, &self.reading)?),
        };
        Revision::new(self.history.model(), &manifest)
    }

    /// The time for a save that must not become the latest, since newer ones are stored already.
    fn time_among_newer(&self, save: &Save, now: Timestamp) -> Result<Option<Timestamp>> {
        let (history, mut follows, mut first_newer) = (self.history.whole()?, save.follows, None);
        let live = history.live();
        for slots in live.chunks(256) {
            for (revision, time) in
                history.readable(slots)?.iter().map(|it| (it, keys::Slot::from(it).time))
            {
                if revision.meta().get("step") == self.options.meta.get("step")
                    && revision.weight_sets().iter().any(|set| !set.training_state)
                    && is_within(revision, &self.files)
                {
                    follows = follows.max(Some(time));
                }
                // One time that is still to come says nothing, but two come from the same clock.
                let saved = revision.saved().filter(|saved| *saved <= now || save.written > now);
                let lead = saved.map(|saved| saved.duration_since(save.written));
                // A lower step is the newer save after a restart, but so it may seem among folders that
                // were copied together, which therefore keep the order of their steps.
                let is_newer = match (revision.step(), save.step) {
                    (Some(other), Some(own)) if other > own => lead >= Some(SignedDuration::ZERO),
                    (Some(other), Some(_)) if save.steps_beside.contains(&other) => false,
                    _ => lead > Some(CLEAR_LEAD) && revision.step().is_some(),
                };
                first_newer = first_newer.or(is_newer.then_some(time));
            }
        }
        Ok(match follows.filter(|time| live.last().is_some_and(|latest| latest.time > *time)) {
            Some(time) => Some(order::after(history, time)),
            None => first_newer.map(|time| order::before(history, time)),
        })
    }
}

/// What a revision of these durable `files` records of its weights. Its tensor map is stored.
pub(crate) fn record_reading(
    writer: &Writer,
    check: &CheckReport,
    files: &[FileEntry],
) -> Result<RecordedReading> {
    let mut reading = Reading::of_check(check);
    add_hashes_of_blobs(writer, &mut reading, files)?;
    put_map(writer, &reading)
}

fn put_map(writer: &Writer, reading: &Reading) -> Result<RecordedReading> {
    let map = (!reading.map.0.is_empty()).then(|| writer.add_map(reading.map.to_bytes().into()));
    Ok(RecordedReading { unread: reading.unread.clone(), map: map.transpose()? })
}

fn add_hashes_of_blobs(writer: &Writer, reading: &mut Reading, files: &[FileEntry]) -> Result<()> {
    reading.add_hashes_of_blobs(|path| {
        let table =
            writer.reader.table(&files[files.partition_point(|it| it.path.as_str() < path)])?;
        Ok(HashMap::from_iter(table.segments.iter().map(|it| (it.offset, it.blob))))
    })
}

/// Whether each file of `revision` is one of `files`.
fn is_within(revision: &Revision, files: &[FileEntry]) -> bool {
    revision.files().iter().all(|file| {
        let found = files.binary_search_by(|other| other.path.cmp(&file.path)).map(|at| &files[at]);
        found
            .is_ok_and(|found| (found.content, found.executable) == (file.content, file.executable))
    })
}
