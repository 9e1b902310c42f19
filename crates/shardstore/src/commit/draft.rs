//! A revision in the making.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use jiff::Timestamp;
use shardstore_folder::{CheckReport, Inspection, Stamp, assess, inspect, inspect_reader, scan};

use super::base::Bases;
use super::ingest::ingest;
use super::{CommitOptions, CommitReport, Source, Tally, closest};
use crate::error::IoContext;
use crate::format::revision::{Manifest, is_safe_path};
use crate::history::{History, keys, tags};
use crate::read::SeekableFile;
use crate::write::{Intake, PackWriter};
use crate::{Error, FileEntry, Result, Revision, Store, WeightSet, names};

/// A revision that is put together one file at a time, for files that are never all on disk.
///
/// It holds the store's lock shared until it is finished or dropped. Once a call has failed, every
/// later one fails too.
pub struct Draft {
    /// Before `intake`, so that it is dropped while the lock is held.
    packs: PackWriter,
    intake: Intake,
    model: String,
    options: CommitOptions,
    model_bytes: u64,
    /// The base that was asked for or is the parent. Without one, the closest is sought.
    given_base: Option<Revision>,
    /// `None` until the first tensors come.
    bases: Option<Option<Bases>>,
    files: BTreeMap<String, FileEntry>,
    inspections: BTreeMap<String, Inspection>,
    tally: Tally,
    failure: Option<Error>,
}

/// Which existing revision makes a new one needless, if it has the same files.
#[derive(Clone, Copy)]
pub(super) enum Twin {
    Latest,
    /// Any revision of the same step.
    OfStep,
}

impl Store {
    /// Begins a revision of `model`. Its `expected_bytes` only help to find a base.
    pub fn draft(
        &self,
        model: &str,
        options: &CommitOptions,
        expected_bytes: u64,
    ) -> Result<Draft> {
        check_request(model, options)?;
        let named_base = options.base.as_deref().map(|base| self.resolve(base)).transpose()?;
        let intake = Intake::begin(self, "commit")?;
        let parent = History::load(self, model)?.newest(|_| true)?;
        let with_tensors = parent.filter(|parent| !parent.weight_sets().is_empty());
        Ok(Draft {
            packs: PackWriter::new(self),
            intake,
            model: model.to_owned(),
            options: options.clone(),
            model_bytes: expected_bytes,
            given_base: named_base.or(with_tensors),
            bases: None,
            files: BTreeMap::new(),
            inspections: BTreeMap::new(),
            tally: Tally::default(),
            failure: None,
        })
    }
}

pub(super) fn check_request(model: &str, options: &CommitOptions) -> Result<()> {
    names::check_model(model)?;
    options.tags.iter().try_for_each(|tag| names::check_tag(tag))?;
    match options.meta.keys().find(|key| key.is_empty() || key.contains('=')) {
        Some(key) => Err(Error::invalid("metadata key", key, "it must not be empty or hold `=`")),
        None => Ok(()),
    }
}

pub(super) fn check_path(path: &str) -> Result<()> {
    let reason = "it must be relative, without `..` or `.git`, and not a checkout's own file";
    if is_safe_path(path) { Ok(()) } else { Err(Error::invalid("path", path, reason)) }
}

impl Draft {
    /// Stores the local file `source` under `path`. The file may be deleted afterwards, but it is
    /// safe only once the draft is finished. For `source_digest` see [`FileEntry::source_digest`].
    pub fn add_file(
        &mut self,
        path: &str,
        source: &Path,
        source_digest: Option<String>,
    ) -> Result<()> {
        check_path(path)?;
        let listing = scan(source, &|_| false)?;
        if !listing.is_lone_file() {
            return Err(Error::invalid("file", source.display(), "it is not a file"));
        }
        let mut file = listing.files[0].clone();
        file.path = path.to_owned();
        let inspection = inspect(&file)?;
        self.store_files(&[Source { file: &file, layout: &inspection.layout }])?;
        self.files.entry(path.to_owned()).and_modify(|entry| entry.source_digest = source_digest);
        self.inspections.insert(path.to_owned(), inspection);
        Ok(())
    }

    /// Takes `file`, of any revision in this store, under `path`. Gives `false`, and takes nothing,
    /// if the store no longer has all of it.
    pub fn reuse_file(
        &mut self,
        path: &str,
        file: &FileEntry,
        source_digest: Option<String>,
    ) -> Result<bool> {
        check_path(path)?;
        let reader = &self.intake.reader;
        if !reader.knows_file(file)? {
            return Ok(false);
        }
        let inspection =
            match SeekableFile::parse(reader, file, |it| inspect_reader(path, file.size, it)) {
                Err(Error::Damaged { .. }) => return Ok(false),
                outcome => outcome?,
            };
        self.tally.reused_tensors += inspection.layout.tensors.len() as u64;
        self.inspections.insert(path.to_owned(), inspection);
        self.files.insert(
            path.to_owned(),
            FileEntry { path: path.to_owned(), source_digest, ..file.clone() },
        );
        Ok(true)
    }

    /// The file that was added or reused under `path`.
    pub fn file(&self, path: &str) -> Option<&FileEntry> {
        self.files.get(path)
    }

    /// Makes the files so far durable. Should this draft never be finished, another can
    /// [reuse](Self::reuse_file) them, until the next `gc`.
    pub fn flush(&mut self) -> Result<()> {
        self.attempt(|draft| draft.intake.settle(&mut draft.packs))
    }

    /// Checks the files as a model, and publishes the revision.
    pub fn finish(mut self) -> Result<CommitReport> {
        self.flush()?;
        let inspections: Vec<Inspection> =
            std::mem::take(&mut self.inspections).into_values().collect();
        let (mut tables, mut failure) = (BTreeMap::new(), None);
        let mut blob_of = |path: &str, offset: u64| {
            let segments = tables.entry(path.to_owned()).or_insert_with(|| {
                let table = self.intake.reader.table(&self.files[path]);
                table
                    .map(|table| table.segments)
                    .map_err(|error| failure = Some(error))
                    .unwrap_or_default()
            });
            let after = segments.partition_point(|segment| segment.offset <= offset);
            segments[..after].last().map(|segment| segment.blob.id)
        };
        let report = assess(&inspections, &mut |(a, in_a), (b, in_b)| {
            in_a.len == in_b.len
                && (in_a.len == 0 || blob_of(&a.path, in_a.offset) == blob_of(&b.path, in_b.offset))
        });
        failure.map_or(Ok(()), Err)?;
        refuse_broken(&report, &self.options)?;
        self.publish(report, Twin::Latest)
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        // After a failure, ids may be claimed whose records never reached a pack.
        self.failure.clone().map_or(Ok(()), Err)?;
        step(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    pub(super) fn store_files(&mut self, sources: &[Source]) -> Result<()> {
        self.attempt(|draft| {
            draft.choose_base(sources)?;
            let Self { intake, packs, bases, tally, .. } = draft;
            let counted = (tally.new_tensors, tally.reused_tensors);
            let stored = intake.until_no_new_damage(packs, |packs| {
                (tally.new_tensors, tally.reused_tensors) = counted;
                ingest(intake, packs, bases.as_ref().and_then(Option::as_ref), sources, tally)
            })?;
            for (Source { file, .. }, stored) in sources.iter().zip(stored) {
                if Stamp::of(&fs::metadata(&file.location).at("read", &file.location)?)
                    != file.stamp
                {
                    return Err(Error::SourceChanged { path: file.location.clone() });
                }
                let (path, size, executable) = (file.path.clone(), file.size, file.executable);
                let (content, table) = (stored.content, stored.table);
                draft.files.insert(
                    path.clone(),
                    FileEntry { path, size, executable, content, table, source_digest: None },
                );
            }
            Ok(())
        })
    }

    fn choose_base(&mut self, sources: &[Source]) -> Result<()> {
        if self.bases.is_none() && sources.iter().any(|source| !source.layout.tensors.is_empty()) {
            let reader = &self.intake.reader;
            let base = match self.given_base.clone() {
                None => closest::find(reader, sources, self.model_bytes)?,
                given => given,
            };
            self.bases = Some(base.map(|base| Bases::load(reader, base)).transpose()?);
        }
        Ok(())
    }

    pub(super) fn publish(mut self, check: CheckReport, twin: Twin) -> Result<CommitReport> {
        self.flush()?;
        let (store, reader) = (self.intake.store(), &self.intake.reader);
        let files: Vec<FileEntry> = std::mem::take(&mut self.files).into_values().collect();
        if files.is_empty() {
            return Err(Error::NothingToCommit { path: self.model.into() });
        }
        if reader.catalog.damage.found_count() > 0 {
            for file in &files {
                if !reader.knows_file(file)? {
                    return Err(Error::damaged(
                        &file.path,
                        "its stored copy proved damaged; run this again",
                    ));
                }
            }
        }
        let history = History::load(store, &self.model)?;
        let existing = self.twin_of(&history, &files, twin)?;
        let created = existing.is_none();
        let dropped =
            |file: &&FileEntry| existing.iter().any(|it| it.find_file(&file.path).is_none());
        let left_out = files.iter().filter(dropped).map(|file| file.path.clone()).collect();
        let revision = existing.map_or_else(|| self.new_revision(&history, files, &check), Ok)?;
        for tag in &self.options.tags {
            if let Some(pinned) =
                tags::read(store, &self.model, tag)?.filter(|id| *id != revision.id())
            {
                return Err(Error::TagExists {
                    model: self.model.clone(),
                    tag: tag.clone(),
                    pinned,
                });
            }
        }
        match created {
            true => self.intake.publish(&revision)?,
            false => store.backend().settle(&keys::revision(&self.model, (&revision).into()))?,
        }
        for tag in &self.options.tags {
            tags::create(store, &self.model, tag, revision.id())?;
        }
        let Tally { new_bytes, delta_bytes, new_tensors, reused_tensors } = self.tally;
        Ok(CommitReport {
            revision: revision.id(),
            created,
            files: revision.files().len(),
            bytes: revision.bytes(),
            stored_bytes: self.packs.written_bytes()
                + if created { revision.object.len() as u64 } else { 0 },
            new_bytes,
            delta_bytes,
            reused_bytes: revision.bytes().saturating_sub(new_bytes + delta_bytes),
            new_tensors,
            reused_tensors,
            base: revision.base().cloned(),
            tags: self.options.tags.clone(),
            left_out,
            findings: check.findings,
            model: self.model.clone(),
        })
    }

    fn twin_of(
        &self,
        history: &History,
        files: &[FileEntry],
        twin: Twin,
    ) -> Result<Option<Revision>> {
        let is_among = |file: &FileEntry| {
            let found =
                files.binary_search_by(|other| other.path.cmp(&file.path)).map(|at| &files[at]);
            found.is_ok_and(|found| {
                (found.content, found.executable) == (file.content, file.executable)
            })
        };
        let has_files =
            |it: &Revision| it.files().len() == files.len() && it.files().iter().all(is_among);
        let CommitOptions { message, meta, .. } = &self.options;
        match twin {
            Twin::Latest => Ok(history.newest(|_| true)?.filter(|latest| {
                has_files(latest)
                    && (message.is_empty() || message == latest.message())
                    && meta.iter().all(|(key, value)| latest.meta().get(key) == Some(value))
            })),
            Twin::OfStep => history.newest(|it| {
                // Files that `forget --files` dropped must not return as the model's latest.
                let is_lighter = || it.replaces().is_some() && it.files().iter().all(is_among);
                it.meta().get("step") == meta.get("step") && (has_files(it) || is_lighter())
            }),
        }
    }

    fn new_revision(
        &self,
        history: &History,
        files: Vec<FileEntry>,
        check: &CheckReport,
    ) -> Result<Revision> {
        let parent = history.newest(|_| true)?;
        let after_latest = history.slots.last().map_or(0, |latest| i128::from(latest.time) + 1);
        let weight_sets = check.weight_sets.iter().map(|set| WeightSet {
            name: set.name.clone(),
            files: set.files.clone(),
            shard_index: set.shard_index.clone(),
            training_state: set.training_state,
        });
        let manifest = Manifest {
            time: Timestamp::now()
                .max(Timestamp::from_nanosecond(after_latest).unwrap_or_default()),
            number: parent.as_ref().map_or(0, |parent| parent.manifest.number.saturating_add(1)),
            parent: parent.as_ref().map(Revision::id),
            base: self.bases.iter().flatten().map(|bases| bases.revision.reference()).next(),
            replaces: None,
            author: self.intake.store().settings().author.clone(),
            message: self.options.message.clone(),
            meta: self.options.meta.clone(),
            files,
            weight_sets: weight_sets.collect(),
            findings: check.findings.clone(),
        };
        Revision::new(&self.model, &manifest)
    }
}

pub(super) fn refuse_broken(check: &CheckReport, options: &CommitOptions) -> Result<()> {
    match check.ok || options.allow_broken {
        true => Ok(()),
        false => Err(Error::BrokenModel { findings: check.findings.clone() }),
    }
}
