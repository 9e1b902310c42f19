//! An import's temporary files: downloads that wait to be stored, and a note of those that have
//! been.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use shardstore::FileEntry;
use tempfile::TempDir;

use crate::Result;
use crate::error::IoContext;

const PREFIX: &str = "shardstore-import-";
const LOCK: &str = "lock";

pub(crate) struct Spool {
    folder: TempDir,
    _lock: File,
    /// Outlives an import that fails, so that the next one knows what the packs already hold.
    journal: PathBuf,
}

impl Spool {
    pub fn new(parent: Option<&Path>, repo: &str) -> Result<Self> {
        let parent = parent.map_or_else(std::env::temp_dir, Path::to_owned);
        let journal = parent.join(format!("{PREFIX}{}.jsonl", repo.replace('/', "=")));
        fs::create_dir_all(&parent).at("create", &parent)?;
        remove_abandoned(&parent);
        let folder = TempDir::with_prefix_in(PREFIX, &parent).at("write in", &parent)?;
        let lock = tempfile::NamedTempFile::new_in(&folder).at("write in", &parent)?;
        // The lock file gets its name only once it is locked, so that no other import takes this
        // folder for abandoned. On a filesystem without locks it never gets the name.
        let lock = match lock.as_file().try_lock() {
            Ok(()) => lock.persist(folder.path().join(LOCK)).map_err(Into::into),
            Err(_) => Ok(lock.into_file()),
        };
        Ok(Self { _lock: lock.at("write in", &parent)?, folder, journal })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The files that unfinished imports of this repo put into some store.
    pub fn noted(&self) -> Vec<FileEntry> {
        let text = self.is_journal_own().then(|| fs::read_to_string(&self.journal).ok());
        let text = text.flatten().unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// A note that is lost only costs a download.
    pub fn note(&self, file: &FileEntry) {
        _ = File::options().write(true).create_new(true).mode(0o600).open(&self.journal);
        if self.is_journal_own()
            && let Ok(mut journal) = File::options().append(true).open(&self.journal)
            && let Ok(line) = serde_json::to_string(file)
        {
            _ = journal.write_all(format!("{line}\n").as_bytes());
        }
    }

    pub fn forget_notes(&self) {
        _ = fs::remove_file(&self.journal);
    }

    /// Whether we own the journal. Its hashes are trusted, and it may lie in a folder where other
    /// users can write.
    fn is_journal_own(&self) -> bool {
        let owner = |path: &Path| fs::symlink_metadata(path).ok().map(|found| found.uid());
        owner(&self.journal) == owner(self.folder())
    }
}

/// Deletes the downloads of imports that were killed.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
