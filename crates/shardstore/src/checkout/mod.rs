//! Makes a folder hold the exact files of a revision.

mod plan;
mod survey;

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::plan::Plan;
use crate::error::IoContext;
use crate::files;
use crate::placing::{Found, LocalChunks, NewFile, Switch, Target, WhenBusy, set_executable};
use crate::read::Reader;
use crate::signing::{self, PublicKey, SignatureCheck};
use crate::storage::Storage;
use crate::{Error, FileEntry, Globs, Id, Result, Revision, names};

/// Which files to check out, and which existing files may be replaced.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckoutOptions {
    /// If not empty, check out only the files that match.
    pub include: Globs,
    /// Leave out the files that match.
    pub exclude: Globs,
    /// Also replace or remove files in the way that no revision of the model holds.
    pub force: bool,
    /// Leave out the files that are damaged in the store, and list them in the report.
    pub skip_damaged: bool,
    /// The revision that the caller last checked out into this folder. Giving it saves a search of
    /// the history, and lets its files be replaced even if it has been forgotten since.
    pub previous: Option<Revision>,
    /// Fail, and change nothing, unless this key has signed every file that the folder would hold.
    /// Files that the signature explicitly leaves out are allowed, and are named in the report.
    pub signed_by: Option<PublicKey>,
}

/// What a checkout did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckoutReport {
    /// The model's name.
    pub model: String,
    /// The revision that the folder now holds.
    pub revision: Id,
    /// Whether anything in the folder had to change.
    pub changed: bool,
    /// The number of files asked for.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// How many of them were written; the others were already right.
    pub written_files: usize,
    /// The bytes that were written, not counting those that an interrupted run had left.
    pub written_bytes: u64,
    /// The bytes of new files that were not written, since the filesystem shares their blocks with
    /// the files that they replace.
    pub shared_bytes: u64,
    /// Paths that were removed and not replaced.
    pub removed: Vec<String>,
    /// With [`CheckoutOptions::skip_damaged`], the paths that were left out.
    pub damaged: Vec<String>,
    /// Files that were in the way, and that may be the last good copy because the store is damaged.
    /// They were renamed to end in `.shardstore-kept`, and not deleted.
    pub set_aside: Vec<String>,
    /// With [`CheckoutOptions::signed_by`], the signature that the files matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<SignatureCheck>,
}

pub(crate) fn checkout(
    storage: &Storage,
    revision: &Revision,
    folder: impl AsRef<Path>,
    options: &CheckoutOptions,
) -> Result<CheckoutReport> {
    let wanted = options.select(revision)?;
    let folder = files::resolved(folder.as_ref())?;
    let nested =
        |root: &Path| Err(Error::Nested { store: root.to_owned(), folder: folder.clone() });
    if let Some(root) = storage.root() {
        let overlaps = |path: PathBuf| path.starts_with(root) || root.starts_with(path);
        if revision.files().iter().any(|file| overlaps(folder.join(&file.path))) {
            return nested(root);
        }
    }
    let reader = Reader::for_revision(storage, revision)?;
    let accept = |key| signing::accept(&reader, revision, key);
    let signed = options.signed_by.as_ref().map(accept).transpose()?;
    let workers = &storage.workers;
    let target = Target::lock(workers, &folder, WhenBusy::Wait)?;
    let mut plan = match target.is_new() {
        true => Plan::for_new_folder(wanted.clone()),
        false => Plan::for_folder(&reader, &folder, revision, wanted.clone(), options)?,
    };
    if let Some(root) = storage
        .root()
        .filter(|root| plan.outgoing.iter().any(|(it, _)| it.location.starts_with(root)))
    {
        return nested(root);
    }
    if let Some(signed) = &signed {
        signed.refuse_strangers(&target, plan.outgoing.iter().map(|(found, _)| found))?;
    }
    let admit = |switch: &Switch| signed.as_ref().map(|it| it.admit(&target, switch)).transpose();
    let signature;

    let mut changed = plan.moves_files() || target.is_new();
    let mut shared_bytes = 0;
    let (mut written_bytes, mut damaged, mut set_aside) = (0, Vec::new(), Vec::new());
    if changed {
        let mut incoming: Vec<NewFile> = plan.incoming.iter().map(|&file| file.into()).collect();
        // With `skip_damaged`, read everything from the store. Local bases would hide damage, and
        // we must know of that before deleting files that may be the last copy.
        let local = match options.skip_damaged {
            true => LocalChunks::default(),
            false => plan.local_chunks(&reader)?,
        };
        let staged = target.stage(storage, &incoming, |staging, writer| {
            workers.observer().begin("checking out", incoming.iter().map(|file| file.size).sum());
            staging.check_case(wanted.iter().map(|file| file.path.as_str()))?;
            staging.fill(writer, &reader, &plan.incoming, &local, options.skip_damaged)
        })?;
        (written_bytes, shared_bytes, damaged) =
            (staged.written_bytes, staged.shared_bytes, staged.damaged);
        plan.incoming.retain(|file| !damaged.contains(&file.path));
        incoming.retain(|file| !damaged.iter().any(|path| path == file.path));
        if !damaged.is_empty() || (options.skip_damaged && plan.has_file_of_damaged_revision) {
            set_aside = plan.take_irreplaceable(&reader)?;
        }
        workers.go_on()?;
        let switch = Switch {
            incoming,
            kept: plan.kept.iter().map(|(file, found)| ((*file).into(), found)).collect(),
            outgoing: plan.outgoing.iter().map(|(found, _)| found).collect(),
            set_aside: set_aside.iter().collect(),
        };
        signature = admit(&switch)?;
        target.switch(&switch)?;
    } else {
        signature = admit(&Switch::default())?;
        target.clear_staging()?;
    }
    for (file, found) in
        plan.kept.iter().filter(|(file, found)| file.executable != found.is_executable())
    {
        set_executable(
            &File::open(&found.location).at("read", &found.location)?,
            &found.location,
            file.executable,
        )?;
        changed = true;
    }
    let is_replaced =
        |path: &str| plan.incoming.binary_search_by(|file| file.path.as_str().cmp(path)).is_ok();
    Ok(CheckoutReport {
        model: revision.model().to_owned(),
        revision: revision.id(),
        changed,
        files: wanted.len(),
        bytes: wanted.iter().map(|file| file.size).sum(),
        written_files: plan.incoming.len(),
        written_bytes,
        shared_bytes,
        removed: plan
            .outgoing
            .iter()
            .map(|(it, _)| it.path.clone())
            .filter(|it| !is_replaced(it))
            .collect(),
        damaged,
        set_aside: set_aside.into_iter().map(|found: Found| found.path).collect(),
        signature,
    })
}

impl CheckoutOptions {
    fn select<'a>(&self, revision: &'a Revision) -> Result<Vec<&'a FileEntry>> {
        let is_included = |path: &str| self.include.is_empty() || self.include.matches_path(path);
        let files = revision.files().iter();
        let wanted: Vec<_> = files
            .filter(|it| is_included(&it.path) && !self.exclude.matches_path(&it.path))
            .collect();
        if !wanted.is_empty() || revision.files().is_empty() {
            return Ok(wanted);
        }
        if self.include.is_empty() {
            return Err(Error::invalid("pattern", &self.exclude, "it excludes every file"));
        }
        let paths = revision.files().iter().map(|file| file.path.as_str());
        Err(Error::UnknownFile {
            near: names::nearest(&self.include.to_string(), paths),
            path: self.include.to_string(),
        })
    }
}
