//! A revision in the making.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use shardstore_folder::{CheckReport, Inspection, Stamp, inspect, inspect_reader, scan};

use super::base::Bases;
use super::ingest::{Support, ingest};
use super::kin::{Kin, history_beside, stages};
use super::likely::Form;
use super::publish::{Publication, Sameness};
use super::search::{Loaded, Search};
use super::source::{NamedPiece, Source, form_of};
use super::window::is_stored;
use super::{CommitOptions, CommitReport, Tally, closest, remembering};
use crate::error::{IoContext, unless_damaged};
use crate::format::revision::is_safe_path;
use crate::history::resolve;
use crate::source::{Joined, MadeFile, Origin, Seekable};
use crate::storage::Storage;
use crate::weights::assess_stored;
use crate::write::{PackWriter, Writer};
use crate::{Error, FileEntry, Result, Revision, RevisionRef, names};

/// A revision that is put together one file at a time, for files that are never all on disk.
///
/// It holds the store's lock shared until it is finished or dropped. Once a call has failed, every
/// later one fails too.
pub struct Draft {
    /// Before `writer`, so that it is dropped while the lock is held.
    packs: PackWriter,
    pub(crate) writer: Writer,
    model: String,
    options: CommitOptions,
    kin: Kin,
    /// Whether sources are sought, which they are unless the base is fixed.
    may_derive: bool,
    derived_from: Vec<RevisionRef>,
    /// `None` until the first tensors come.
    bases: Option<Option<Bases>>,
    /// The base that was used, here or by a rank.
    pub(super) base: Option<RevisionRef>,
    pub(super) files: BTreeMap<String, FileEntry>,
    pub(super) inspections: BTreeMap<String, Inspection>,
    pub(super) tally: Tally,
    /// The size of the packs that ranks wrote.
    pub(super) written_by_others: u64,
    failure: Option<Error>,
}

/// A file that is on no disk.
pub(crate) struct MadeSource<'a> {
    pub path: &'a str,
    pub size: u64,
    pub bytes: &'a dyn MadeFile,
}

pub(crate) fn draft(
    storage: &Storage,
    model: &str,
    options: &CommitOptions,
    expected_bytes: u64,
) -> Result<Draft> {
    Draft::begin(storage, model, options, expected_bytes, |storage| {
        Writer::begin(storage, "commit")
    })
}

pub(super) fn check_request(model: &str, options: &CommitOptions) -> Result<()> {
    names::check_model(model)?;
    options.tags.iter().try_for_each(|tag| names::check_tag(tag))?;
    if let Some(base) = options.base.as_ref().filter(|_| options.standalone) {
        return Err(Error::invalid("base", base, "a standalone revision has none"));
    }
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
    pub(crate) fn begin(
        storage: &Storage,
        model: &str,
        options: &CommitOptions,
        expected_bytes: u64,
        open: impl FnOnce(&Storage) -> Result<Writer>,
    ) -> Result<Self> {
        check_request(model, options)?;
        let storage = &remembering::over(storage);
        let named_base = options.base.as_deref().map(|base| resolve(storage, base)).transpose()?;
        let (writer, history) = history_beside(storage, model, || open(storage))?;
        let kin = Kin::new(history, named_base, options, expected_bytes)?;
        Ok(Self {
            packs: PackWriter::new(storage),
            writer,
            model: model.to_owned(),
            options: options.clone(),
            kin,
            may_derive: !options.standalone,
            derived_from: Vec::new(),
            bases: options.standalone.then_some(None),
            base: None,
            files: BTreeMap::new(),
            inspections: BTreeMap::new(),
            tally: Tally::default(),
            written_by_others: 0,
            failure: None,
        })
    }

    /// Codes what follows on `base`, or on nothing, whatever the options say.
    pub(crate) fn use_base(&mut self, base: Option<Revision>) -> Result<()> {
        self.may_derive = false;
        self.load_bases(base)
    }

    fn load_bases(&mut self, base: Option<Revision>) -> Result<()> {
        self.base = base.as_ref().map(Revision::reference);
        self.bases = Some(base.map(|base| Bases::load(&self.writer.reader, base)).transpose()?);
        Ok(())
    }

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
        let set = set_of_lone_file(path);
        self.store_files(&[Source { set, ..Source::on_disk(&file, &inspection) }])?;
        self.files.entry(path.to_owned()).and_modify(|entry| entry.source_digest = source_digest);
        self.inspections.insert(path.to_owned(), inspection);
        Ok(())
    }

    /// Stores `parts`, one after another, as the file `path`. They must not change during the call.
    pub fn add_bytes(&mut self, path: &str, parts: &[&[u8]]) -> Result<()> {
        let bytes = &Joined::new(parts.iter().map(|part| (part.len() as u64, *part)));
        self.add_made(&[MadeSource { path, size: bytes.size(), bytes }], Vec::new())
    }

    /// `pieces` are those of the first file.
    pub(crate) fn add_made(
        &mut self,
        files: &[MadeSource],
        mut pieces: Vec<NamedPiece>,
    ) -> Result<()> {
        let inspect = |&MadeSource { path, size, bytes }: &MadeSource| {
            check_path(path)?;
            Seekable::parse((path, size, bytes), |it| inspect_reader(path, size, it))
        };
        let inspections = files.iter().map(inspect).collect::<Result<Vec<_>>>()?;
        let sources = files.iter().zip(&inspections).map(|(file, inspection)| Source {
            path: file.path,
            size: file.size,
            executable: false,
            origin: Origin::Made(file.path, file.bytes),
            stamp: None,
            layout: &inspection.layout,
            set: set_of_lone_file(file.path),
            is_training_state: false,
            pieces: std::mem::take(&mut pieces),
        });
        self.store_files(&Vec::from_iter(sources))?;
        self.inspections.extend(inspections.into_iter().map(|it| (it.path.clone(), it)));
        Ok(())
    }

    /// Takes `file`, of any revision in this store, under `path`. Gives `false`, and takes nothing,
    /// if the store no longer has all of it, or if the draft is standalone and the file is not.
    pub fn reuse_file(
        &mut self,
        path: &str,
        file: &FileEntry,
        source_digest: Option<String>,
    ) -> Result<bool> {
        check_path(path)?;
        let reader = &self.writer.reader;
        if !reader.knows_file(file)? || (self.options.standalone && !self.stands_alone(file)?) {
            return Ok(false);
        }
        let Some(inspection) = unless_damaged(reader.inspect(path, file))? else {
            return Ok(false);
        };
        self.kin.add(path, form_of(path, &inspection.layout), set_of_lone_file(path));
        self.tally.reused_tensors += inspection.layout.tensors.len() as u64;
        self.inspections.insert(path.to_owned(), inspection);
        self.files.insert(
            path.to_owned(),
            FileEntry { path: path.to_owned(), source_digest, ..file.clone() },
        );
        Ok(true)
    }

    fn stands_alone(&self, file: &FileEntry) -> Result<bool> {
        for (_, layout) in self.writer.reader.layouts_of([file]) {
            for placed in layout?.into_chunks()? {
                if !is_stored(&self.writer, placed.chunk.id, true)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The file that was added or reused under `path`.
    pub fn file(&self, path: &str) -> Option<&FileEntry> {
        self.files.get(path)
    }

    /// Makes the files so far durable. Should this draft never be finished, another can
    /// [reuse](Self::reuse_file) them, until the next `gc`.
    pub fn flush(&mut self) -> Result<()> {
        self.attempt(|draft| draft.writer.flush(&mut draft.packs))
    }

    /// Checks the files as a model, and publishes the revision.
    pub fn finish(mut self) -> Result<CommitReport> {
        let (_, check) = self.assess()?;
        refuse_broken(&check, &self.options)?;
        self.prepare(&check, Sameness::AsLatest)?.publish(None)
    }

    /// Makes the files durable, and judges them as one folder.
    pub(crate) fn assess(&mut self) -> Result<(Vec<FileEntry>, CheckReport)> {
        self.flush()?;
        let inspections: Vec<Inspection> =
            std::mem::take(&mut self.inspections).into_values().collect();
        let files: Vec<FileEntry> = self.files.values().cloned().collect();
        assess_stored(&self.writer.reader, &files, &inspections).map(|check| (files, check))
    }

    /// The size of the packs that were written for it.
    pub(super) fn written_bytes(&self) -> u64 {
        self.packs.written_bytes() + self.written_by_others
    }

    pub(super) fn prepare(
        &mut self,
        check: &CheckReport,
        sameness: Sameness,
    ) -> Result<Publication<'_>> {
        self.flush()?;
        let report = CommitReport {
            model: self.model.clone(),
            stored_bytes: self.written_bytes(),
            base: self.base.clone(),
            derived_from: self.derived_from.clone(),
            ..CommitReport::of(self.tally, check)
        };
        let files = std::mem::take(&mut self.files).into_values().collect();
        Publication::new(&self.writer, &self.options, (files, check), sameness, report)
    }

    pub(super) fn attempt(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        // After a failure, ids may be claimed whose records never reached a pack.
        self.failure.clone().map_or(Ok(()), Err)?;
        step(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    pub(super) fn store_files(&mut self, sources: &[Source]) -> Result<()> {
        self.attempt(|draft| {
            draft.choose_base(sources)?;
            stages(sources).iter().try_for_each(|(form, sources)| draft.store_stage(*form, sources))
        })
    }

    fn store_stage(&mut self, form: Option<Form>, sources: &[&Source]) -> Result<()> {
        let Self { writer, packs, bases, tally, kin, files, .. } = self;
        let form = form.filter(|_| self.may_derive);
        // A recipe may lean only on chunks that are in the index.
        if form.is_some_and(|form| kin.has_own_sources(form)) {
            writer.flush(packs)?;
        }
        let (bases, loaded) = (bases.as_ref().and_then(Option::as_ref), Loaded::default());
        let (writer, base) = (&*writer, bases.map(Bases::revision));
        let offer = form.map(|form| {
            let (kin, files) = (&*kin, &*files);
            move || kin.offer(&writer.reader, (form, sources), files, base)
        });
        let search = form.zip(offer.as_ref()).map(|(form, offer)| {
            let is_training_step = kin.is_training_step && !form.is_exported();
            let (loaded, progress) = (&loaded, Default::default());
            Search { writer, sources, offer, is_training_step, loaded, progress }
        });
        let support =
            Support { bases, search: search.as_ref(), standalone: self.options.standalone };
        let counted = (tally.new_tensors, tally.reused_tensors);
        let stored = writer.until_no_new_damage(packs, |packs| {
            (tally.new_tensors, tally.reused_tensors) = counted;
            ingest(writer, packs, support, sources, tally)
        })?;
        for revision in search.map(|it| it.progress.into_inner().revisions).unwrap_or_default() {
            if !kin.is_own(&revision)? && !self.derived_from.contains(&revision) {
                self.derived_from.push(revision);
            }
        }
        for (source, stored) in sources.iter().zip(stored) {
            if let Origin::Disk(location) = source.origin
                && Some(Stamp::of(&fs::metadata(location).at("read", location)?)) != source.stamp
            {
                return Err(source.origin.changed());
            }
            kin.add(source.path, source.form(), source.set);
            let (path, size, executable) = (source.path.to_owned(), source.size, source.executable);
            let (content, table) = (stored.content, stored.table);
            files.insert(
                path.clone(),
                FileEntry { path, size, executable, content, table, source_digest: None },
            );
        }
        Ok(())
    }

    fn choose_base(&mut self, sources: &[Source]) -> Result<()> {
        if self.bases.is_none() && sources.iter().any(|source| !source.layout.tensors.is_empty()) {
            let (reader, kin) = (&self.writer.reader, &self.kin);
            let base = match kin.given_base()? {
                None => closest::find(reader, kin.ends()?, sources, kin.model_bytes())?,
                given => given,
            };
            self.load_bases(base)?;
        }
        Ok(())
    }
}

/// Stands for the name of a file's weight set before the check has named it. Shards share it.
fn set_of_lone_file(path: &str) -> &str {
    let numbered = path.rsplit_once("-of-").map(|(start, _)| start);
    numbered.map_or(path, |start| start.trim_end_matches(|c: char| c.is_ascii_digit()))
}

pub(super) fn refuse_broken(check: &CheckReport, options: &CommitOptions) -> Result<()> {
    match check.ok || options.allow_broken {
        true => Ok(()),
        false => Err(Error::BrokenModel { findings: check.findings.clone() }),
    }
}
