//! A scratch folder with a store on a [`FaultyDisk`], and the means to fill and to damage it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::SignedDuration;
use shardstore_fixtures::{Model, Tree, copy_tree, noise, write_file};
use tempfile::TempDir;

use super::disk::{FaultyBackend, FaultyDisk};
use crate::catalog::{Catalog, packs};
use crate::format::pack::Entry;
use crate::format::record::Kind;
use crate::id::PackId;
use crate::storage::Storage;
use crate::{CommitOptions, Depth, GcOptions, GcReport, Id, Result, Settings, Store, VerifyReport};

pub const WEIGHTS: &str = "model.safetensors";
pub const EXTRA: &str = "extra.dat";

pub struct World {
    folder: TempDir,
    pub disk: Arc<FaultyDisk>,
}

/// A revision that was acknowledged, and the files that it must give back.
#[derive(Clone)]
pub struct Saved {
    pub model: String,
    pub id: Id,
    pub files: Tree,
}

impl Saved {
    pub fn name(&self) -> String {
        format!("{}@{}", self.model, self.id)
    }
}

pub fn files_of(model: &Model) -> Tree {
    Tree::from([(WEIGHTS.into(), model.to_safetensors()), ("config.json".into(), b"{}".into())])
}

/// With a file that is long enough to have a chunk list.
pub fn with_extra(mut files: Tree, seed: u64) -> Tree {
    files.insert(EXTRA.into(), noise(seed, 150_000));
    files
}

/// `first`, and the dense steps that follow it.
pub fn steps(first: Model, count: u64) -> Vec<Model> {
    let mut series = vec![first];
    (1..count).for_each(|step| series.push(series[series.len() - 1].stepped(1.0, step)));
    series
}

impl World {
    pub fn new() -> Self {
        // RocksDB's own syncs would take most of the time on a disk.
        let has_room = |it: rustix::fs::StatVfs| it.f_bavail * it.f_frsize > 1 << 30;
        let in_memory = rustix::fs::statvfs("/dev/shm").is_ok_and(has_room);
        let folder = in_memory.then(|| TempDir::new_in("/dev/shm").ok()).flatten();
        Self { folder: folder.unwrap_or_else(|| TempDir::new().unwrap()), disk: Arc::default() }
    }

    pub fn copy(&self) -> Self {
        let copy = Self::new();
        if self.path("store").exists() {
            copy_tree(&self.path("store"), &copy.path("store"));
        }
        copy
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(relative)
    }

    pub fn object(&self, key: &str) -> PathBuf {
        self.path("store").join(key)
    }

    /// The store, as a new process would see it.
    pub fn store(&self) -> Store {
        let root = self.path("store");
        let cache_dir = Some(self.path("cache"));
        let settings = Settings { threads: 2, cache_dir, ..Settings::default() };
        let backend = Arc::new(FaultyBackend::new(root.clone(), self.disk.clone()));
        Store {
            storage: Storage::over(root.display().to_string(), Some(root), backend, &settings)
                .unwrap(),
        }
    }

    /// The store, as a machine whose clock is so far ahead would see it.
    pub fn store_ahead_by(&self, skew: SignedDuration) -> Store {
        let mut store = self.store();
        store.storage.clock_skew = skew;
        store
    }

    pub fn folder_of(&self, files: &Tree) -> TempDir {
        let folder = TempDir::new_in(self.folder.path()).unwrap();
        files.iter().for_each(|(path, bytes)| write_file(&folder.path().join(path), bytes));
        folder
    }

    pub fn try_commit(&self, model: &str, files: &Tree, options: &CommitOptions) -> Result<Saved> {
        let report = self.store().commit(self.folder_of(files), model, options)?;
        Ok(Saved { model: model.into(), id: report.revision, files: files.clone() })
    }

    pub fn commit(&self, model: &str, files: &Tree) -> Saved {
        self.try_commit(model, files, &CommitOptions::default()).unwrap()
    }

    pub fn commit_all(&self, model: &str, series: &[Model]) -> Vec<Saved> {
        series.iter().map(|step| self.commit(model, &files_of(step))).collect()
    }

    pub fn forget(&self, revisions: &[Saved]) {
        let names: Vec<String> = revisions.iter().map(Saved::name).collect();
        self.store().forget(&names, &Default::default()).unwrap();
    }

    pub fn tag(&self, saved: &Saved, name: &str) {
        let store = self.store();
        store.tag(&store.resolve(&saved.name()).unwrap(), name, &Default::default()).unwrap();
    }

    pub fn gc(&self) -> Result<GcReport> {
        self.store().gc(&GcOptions::default())
    }

    #[track_caller]
    pub fn verify(&self) -> VerifyReport {
        self.store().verify(Depth::Full).unwrap()
    }

    #[track_caller]
    pub fn assert_holds(&self, revisions: &[Saved]) {
        let store = self.store();
        revisions.iter().for_each(|it| assert_gives(&store, &it.name(), &it.files));
    }

    #[track_caller]
    pub fn assert_sound(&self, revisions: &[Saved]) {
        let report = self.verify();
        assert!(report.ok, "{report:?}");
        self.assert_holds(revisions);
    }

    pub fn packs(&self) -> packs::Packs {
        packs::list(&self.store().storage).unwrap()
    }

    pub fn records(&self) -> Vec<Entry> {
        let (store, listed) = (self.store(), Vec::from_iter(self.packs()));
        packs::read_directories(&store.storage, &listed)
            .flat_map(|it| it.unwrap().entries)
            .collect()
    }

    /// The packs of tables and lists.
    pub fn metadata_packs(&self) -> Vec<PackId> {
        let records = self.records().into_iter().filter(|it| it.header.kind != Kind::Chunk);
        let mut packs: Vec<PackId> = records.map(|it| it.pack).collect();
        packs.dedup();
        packs
    }

    /// The record that a reader takes for a chunk with these bytes.
    pub fn record_of(&self, bytes: &[u8]) -> Entry {
        let catalog = Catalog::open(&self.store().storage).unwrap();
        catalog.plan(Id::of(bytes)).unwrap().unwrap().pop().unwrap()
    }

    /// Flips a bit in the middle of the record's payload.
    pub fn damage(&self, record: Entry) {
        let offset = record.range().end - 4 - u64::from(record.header.payload_len).div_ceil(2);
        edit(&self.object(&record.pack.key()), |bytes| bytes[offset as usize] ^= 0x10);
    }
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn read(store: &Store, selector: &str) -> Result<Tree> {
    let (snapshot, mut files) = (store.snapshot(&store.resolve(selector)?)?, Tree::new());
    for file in snapshot.revision().files() {
        snapshot.read_file(&file.path, .., files.entry(file.path.clone()).or_default())?;
    }
    Ok(files)
}

#[track_caller]
pub fn assert_gives(store: &Store, selector: &str, files: &Tree) {
    match read(store, selector) {
        Ok(found) => assert!(found == *files, "{selector} gives other bytes"),
        Err(error) => panic!("{selector}: {error}"),
    }
}
