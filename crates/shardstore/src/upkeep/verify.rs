//! Finds damage, and names the revisions, files and tensors that it reaches.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;
use shardstore_folder::scan;

use super::reach::{assess_revisions, lost_tensors};
use super::scrub::{Scrubbed, scrub};
use crate::catalog::packs::Packs;
use crate::checkout::compare::missing_pieces;
use crate::error::unless_damaged;
use crate::format::segments::ChunkRef;
use crate::history::{History, keys};
use crate::parallel::flatten;
use crate::read::Reader;
use crate::{Error, FileEntry, Id, Result, Revision, Store};

/// How much to read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Depth {
    /// Decode everything.
    #[default]
    Full,
    /// Check all metadata, and decode a random share, between 0 and 1, of the rest.
    Sample(f64),
    /// Check that every revision, table and list is whole and that every chunk has its records.
    Metadata,
}

/// What is damaged, if anything.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// Whether nothing was found.
    pub ok: bool,
    /// How many revisions were looked at.
    pub revisions: usize,
    /// The bytes that were checked: of packs for a whole store, of files for one revision.
    pub checked_bytes: u64,
    /// What cannot be given back.
    pub damaged: Vec<Damaged>,
    /// Packs in which new damage was found, and tags that pin nothing.
    pub damaged_objects: Vec<String>,
    /// Packs whose damage was known before. It fails no report unless it reaches a revision.
    pub awaiting_repair: Vec<String>,
    /// After [`Store::verify_against`], the folder's files that the revision does not hold.
    pub not_stored: Vec<NotStored>,
    /// After [`Store::verify_against`], what the folder has that commits leave out, such as `.git`.
    pub left_out: Vec<String>,
}

/// A part of a revision that damage reaches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Damaged {
    /// The model's name.
    pub model: String,
    /// The revision's id.
    pub revision: Id,
    /// The file. `None` if the revision's own object is damaged.
    pub path: Option<String>,
    /// The tensor. `None` if the damage lies outside the file's tensors, or hides them all.
    pub tensor: Option<String>,
}

/// A local file that would be lost if it were deleted.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NotStored {
    /// Relative to the folder.
    pub path: String,
    /// `absent` from the revision, `different` in it, or `damaged` in the store.
    pub reason: &'static str,
}

impl Store {
    /// Checks the whole store. Each record is decoded once, however many revisions share it.
    ///
    /// Damage is noted in the store, so that committing a good copy of the files heals it.
    pub fn verify(&self, depth: Depth) -> Result<VerifyReport> {
        // Revisions are listed first, so that every pack they need is in the reader's view.
        let histories = History::of_all_models(self)?;
        let reader = Reader::open(self)?;
        let found = scrub_store(&reader, depth)?;
        if !found.cleared.is_empty() {
            // As with writing a note, a reader may lack the right to.
            let _ = reader.catalog.damage.rewrite(|place| !found.cleared.contains(&place));
        }
        let mut report = assess_revisions(&reader, &histories)?;
        report.checked_bytes = found.bytes;
        let (damage, listed) = (&reader.catalog.damage, reader.catalog.view().packs.clone());
        let news = damage.news();
        report.damaged_objects.extend(news.iter().map(|pack| pack.key()));
        let known = listed.into_keys().filter(|it| damage.was_found_in(*it) && !news.contains(it));
        report.awaiting_repair = known.map(|pack| pack.key()).collect();
        Ok(report.concluded())
    }

    /// Checks that one revision can be given back.
    pub fn verify_revision(&self, revision: &Revision, depth: Depth) -> Result<VerifyReport> {
        verify_files(&Reader::for_revision(self, revision)?, revision, depth)
    }

    /// Checks that every file of `folder` is in `revision`, byte for byte, and decodes from the
    /// store. If the report is ok, deleting those files loses nothing.
    pub fn verify_against(
        &self,
        revision: &Revision,
        folder: impl AsRef<Path>,
    ) -> Result<VerifyReport> {
        let listing = scan(folder.as_ref(), &|_| false)?;
        let reader = Reader::for_revision(self, revision)?;
        let mut report = verify_files(&reader, revision, Depth::Full)?;
        self.observer.begin("comparing", listing.files.iter().map(|file| file.size).sum());
        for local in &listing.files {
            let differs = |stored: &FileEntry| -> Result<bool> {
                let pieces =
                    reader.maps([stored]).map(|(_, map)| map?.into_pieces()).next().transpose()?;
                Ok(stored.size != local.size
                    || !missing_pieces(self, &local.location, pieces.unwrap_or_default())?
                        .is_empty())
            };
            let reason = match revision.find_file(&local.path) {
                None => "absent",
                Some(_)
                    if report.damaged.iter().any(|it| it.path.as_ref() == Some(&local.path)) =>
                {
                    "damaged"
                }
                Some(stored) if differs(stored)? => "different",
                Some(_) => continue,
            };
            report.not_stored.push(NotStored { path: local.path.clone(), reason });
        }
        if scan(folder.as_ref(), &|_| false)?.files != listing.files {
            return Err(Error::SourceChanged { path: listing.root });
        }
        // The commit may have died before its revision was durable, or `forget` have come since.
        self.backend().settle(&keys::revision(revision.model(), revision.into()))?;
        self.resolve(&format!("{}@{}", revision.model(), revision.id()))?;
        report.left_out = listing.left_out;
        Ok(report.concluded())
    }
}

impl VerifyReport {
    pub(super) fn concluded(self) -> Self {
        Self {
            ok: self.damaged.is_empty()
                && self.damaged_objects.is_empty()
                && self.not_stored.is_empty(),
            ..self
        }
    }

    pub(super) fn add(
        &mut self,
        revision: &Revision,
        file: &FileEntry,
        tensors: &[Option<String>],
    ) {
        self.damaged.extend(tensors.iter().map(|tensor| Damaged {
            model: revision.model().to_owned(),
            revision: revision.id(),
            path: Some(file.path.clone()),
            tensor: tensor.clone(),
        }));
    }
}

impl Depth {
    fn share(self) -> Result<f64> {
        match self {
            Self::Full => Ok(1.0),
            Self::Metadata => Ok(0.0),
            Self::Sample(share) if share > 0.0 && share <= 1.0 => Ok(share),
            Self::Sample(share) => {
                Err(Error::invalid("sample", share, "it must be above 0 and at most 1"))
            }
        }
    }
}

fn scrub_store(reader: &Reader, depth: Depth) -> Result<Scrubbed> {
    let (share, mut found) = (depth.share()?, Scrubbed::default());
    let mut done = Packs::new();
    loop {
        let mut waiting = Vec::from_iter(reader.catalog.view().packs.clone());
        waiting.retain(|(pack, _)| !done.contains_key(pack));
        done.extend(waiting.iter().copied());
        fastrand::shuffle(&mut waiting);
        let (chosen, others) = waiting.split_at((waiting.len() as f64 * share).ceil() as usize);
        let packs = |packs: &[_]| packs.iter().copied().collect();
        scrub(reader, &packs(chosen), &packs(others), &mut found)?;
        if !std::mem::take(&mut found.has_moved) {
            return Ok(found);
        }
        reader.catalog.refresh()?;
    }
}

fn verify_files(reader: &Reader, revision: &Revision, depth: Depth) -> Result<VerifyReport> {
    let (store, share) = (reader.store(), depth.share()?);
    let mut report = VerifyReport { revisions: 1, ..VerifyReport::default() };
    store.observer.begin("verifying", (revision.bytes() as f64 * share) as u64);
    let chunks = reader.maps(revision.files()).map(|(_, map)| {
        let mut chunks: Vec<(ChunkRef, Id)> = Vec::new();
        for (_, list) in unless_damaged(map)?.into_iter().flat_map(|map| map.parts) {
            let listed = unless_damaged(list)?.into_iter().flat_map(|list| list.chunks);
            chunks
                .extend(listed.filter(|_| fastrand::f64() < share).map(|chunk| (chunk, chunk.id)));
        }
        Ok(chunks)
    });
    let mut failed = HashSet::new();
    reader.read_each(
        flatten(chunks),
        |id, bytes| Ok((id, unless_damaged(bytes)?.map(|bytes| bytes.len() as u64))),
        |(id, len)| {
            failed.extend(len.is_none().then_some(id));
            report.checked_bytes += len.unwrap_or(0);
            store.observer.advance(len.unwrap_or(0));
            Ok(())
        },
    )?;
    // A chunk without a chain gets a last try.
    let is_lost = |id| {
        Ok(failed.contains(&id)
            || (!reader.catalog.knows(id)? && unless_damaged(reader.record(id))?.is_none()))
    };
    for (file, map) in reader.maps(revision.files()) {
        report.add(revision, file, &lost_tensors(unless_damaged(map)?, is_lost)?);
    }
    Ok(report.concluded())
}
