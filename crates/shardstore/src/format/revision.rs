//! A revision object: JSON, named by its hash.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use shardstore_folder::{CHECKOUT_MARKER, Finding, STAGING_DIR, Unread, WeightSet as CheckedSet};

use crate::{Error, Id, Result, names};

const MAX_PATH_LEN: usize = 4096;

/// One file of a revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileEntry {
    /// Relative, with `/` between its parts.
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// Whether a checkout makes it executable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
    /// The id of the file's content. Equal ids mean equal bytes. It is a hash of the hashes of the
    /// file's parts, so it differs from the BLAKE3 of the whole file.
    pub content: Id,
    pub(crate) table: Id,
    /// The digest that the file had where it came from, as `sha256:HEX` or `git-sha1:HEX`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_digest: Option<String>,
}

/// The files that a loader reads together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WeightSet {
    /// Unique in the revision, and the same after re-sharding.
    pub name: String,
    /// The paths of its shards.
    pub files: Vec<String>,
    /// The path of the shard index that lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_index: Option<String>,
    /// Whether it holds optimiser state or the like, and not the model's weights.
    #[serde(default)]
    pub training_state: bool,
}

impl From<&CheckedSet> for WeightSet {
    fn from(set: &CheckedSet) -> Self {
        let (name, files, shard_index) =
            (set.name.clone(), set.files.clone(), set.shard_index.clone());
        Self { name, files, shard_index, training_state: set.training_state }
    }
}

/// A revision of some model. It prints as a selector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RevisionRef {
    /// The model's name.
    pub model: String,
    /// The revision's id.
    pub revision: Id,
}

impl std::fmt::Display for RevisionRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}", self.model, self.revision.short())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub time: Timestamp,
    /// One more than its parent's, so that thinning by count picks the same revisions every time.
    pub number: u64,
    pub parent: Option<Id>,
    pub base: Option<RevisionRef>,
    pub replaces: Option<Id>,
    pub author: String,
    pub message: String,
    pub meta: BTreeMap<String, String>,
    pub files: Vec<FileEntry>,
    pub weight_sets: Vec<WeightSet>,
    pub findings: Vec<Finding>,
    /// What the committing machine's clock showed, if `time` had to be another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed: Option<Timestamp>,
    /// When a training run wrote the weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<Timestamp>,
    /// The first of the revisions that this one was thinned from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Id>,
    /// Whether each of its chunks must keep a record that has no base or sources.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standalone: bool,
    /// Absent if the files have to be read again, to learn what their tensors are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reading: Option<RecordedReading>,
}

/// What the check learned of the weights, beyond the weight sets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RecordedReading {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<Unread>,
    /// The hash of the tensor map, if some tensors are not simply the segments of their files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map: Option<Id>,
}

/// One version of a model: its files, and what was recorded with them. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Revision {
    model: String,
    id: Id,
    pub(crate) manifest: Arc<Manifest>,
    /// The object as stored. Copies use these exact bytes, so the id is the same in every store.
    pub(crate) object: Bytes,
}

impl Revision {
    pub(crate) fn new(model: &str, manifest: &Manifest) -> Result<Self> {
        let object = serde_json::to_vec(manifest).expect("a manifest is plain data");
        Self::of_new_object(model, object)
    }

    /// The revision that `edit` makes of this one's JSON. Fields that a later version wrote stay.
    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Map<String, Value>)) -> Result<Self> {
        let mut object = serde_json::from_slice(&self.object)
            .map_err(|cause| Error::damaged(self.reference(), cause))?;
        edit(&mut object);
        Self::of_new_object(&self.model, Value::Object(object).to_string().into())
    }

    /// Parses the new object, so that nothing is written which a reader would refuse.
    fn of_new_object(model: &str, object: Vec<u8>) -> Result<Self> {
        Self::parse(model, object.into())
            .map_err(|reason| Error::invalid("the new revision of", model, reason))
    }

    pub(crate) fn parse(model: &str, object: Bytes) -> Result<Self, String> {
        let manifest: Manifest = serde_json::from_slice(&object).map_err(|e| e.to_string())?;
        check_files(&manifest.files)?;
        u64::try_from(manifest.time.as_nanosecond()).map_err(|_| "its time is out of range")?;
        let (model, id) = (model.to_owned(), Id::of(&object));
        Ok(Self { model, id, manifest: Arc::new(manifest), object })
    }

    /// The name of its model.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// Its id. This hash covers every byte of every file, and is the same in every store.
    pub fn id(&self) -> Id {
        self.id
    }

    /// Its model and id.
    pub fn reference(&self) -> RevisionRef {
        RevisionRef { model: self.model.clone(), revision: self.id }
    }

    /// When it was committed. A model's revisions are ordered by this time, so it is adjusted if a
    /// clock was wrong or an old save was committed late. See also [`Self::committed`].
    pub fn time(&self) -> Timestamp {
        self.manifest.time
    }

    /// The time that the committing machine's clock showed.
    pub fn committed(&self) -> Timestamp {
        self.manifest.committed.unwrap_or(self.manifest.time)
    }

    pub(crate) fn step(&self) -> Option<u64> {
        self.meta().get("step")?.parse().ok()
    }

    /// When a training run wrote its weights, if that is known.
    pub(crate) fn saved(&self) -> Option<Timestamp> {
        let to_the_second = || self.meta().get("source_time")?.parse().ok();
        self.manifest.saved.or_else(to_the_second)
    }

    /// Whether it was thinned from the revision `id`, in one step or several.
    pub(crate) fn is_thinned_from(&self, id: Id) -> bool {
        [self.replaces(), self.manifest.origin].contains(&Some(id))
    }

    /// Whether `lighter` is this revision with less in it.
    pub(crate) fn was_thinned_to(&self, lighter: &Self) -> bool {
        let is_own = |file: &FileEntry| self.find_file(&file.path) == Some(file);
        self.id != lighter.id
            && self.time() == lighter.time()
            && (lighter.is_thinned_from(self.id)
                || (lighter.replaces().is_some() && lighter.files().iter().all(is_own)))
    }

    /// The model's latest revision when this one was published. It may be gone by now.
    pub fn parent(&self) -> Option<Id> {
        self.manifest.parent
    }

    /// The revision that its changed tensors were coded against. It may be gone by now.
    pub fn base(&self) -> Option<&RevisionRef> {
        self.manifest.base.as_ref()
    }

    /// The revision that this one was made from by dropping files.
    pub fn replaces(&self) -> Option<Id> {
        self.manifest.replaces
    }

    /// Who committed it.
    pub fn author(&self) -> &str {
        &self.manifest.author
    }

    /// Its message, which may be empty.
    pub fn message(&self) -> &str {
        &self.manifest.message
    }

    /// Its metadata.
    pub fn meta(&self) -> &BTreeMap<String, String> {
        &self.manifest.meta
    }

    /// Its files, sorted by path.
    pub fn files(&self) -> &[FileEntry] {
        &self.manifest.files
    }

    /// The file at `path`.
    pub fn file(&self, path: &str) -> Result<&FileEntry> {
        self.find_file(path).ok_or_else(|| Error::UnknownFile {
            path: path.to_owned(),
            near: names::nearest(path, self.files().iter().map(|file| file.path.as_str())),
        })
    }

    pub(crate) fn find_file(&self, path: &str) -> Option<&FileEntry> {
        let files = self.files();
        files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|at| &files[at])
    }

    /// Its weight sets.
    pub fn weight_sets(&self) -> &[WeightSet] {
        &self.manifest.weight_sets
    }

    /// What the check found when it was committed.
    pub fn findings(&self) -> &[Finding] {
        &self.manifest.findings
    }

    /// The size of all its files.
    pub fn bytes(&self) -> u64 {
        self.files().iter().map(|file| file.size).sum()
    }
}

/// Whether `path` stays inside a checkout's folder, and avoids `.git` and the checkout's own files.
pub(crate) fn is_safe_path(path: &str) -> bool {
    let is_bad = |part: &str| matches!(part, "" | "." | "..") || part.eq_ignore_ascii_case(".git");
    let top = path.split('/').next().unwrap_or(path);
    path.len() <= MAX_PATH_LEN
        && !path.contains('\0')
        && !path.split('/').any(is_bad)
        && ![STAGING_DIR, CHECKOUT_MARKER].iter().any(|own| top.eq_ignore_ascii_case(own))
}

/// The folders above `path`, outermost first.
pub(crate) fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

fn check_files(files: &[FileEntry]) -> Result<(), String> {
    if let Some(file) = files.iter().find(|file| !is_safe_path(&file.path)) {
        return Err(format!("the path `{}` is not allowed", file.path));
    }
    if let Some(pair) = files.windows(2).find(|pair| pair[0].path >= pair[1].path) {
        return Err(format!("`{}` is out of order or there twice", pair[1].path));
    }
    let folders: HashSet<_> = files.iter().flat_map(|file| folders_of(&file.path)).collect();
    if let Some(file) = files.iter().find(|file| folders.contains(file.path.as_str())) {
        return Err(format!("`{}` is both a file and a folder", file.path));
    }
    match files.iter().try_fold(0u64, |total, file| total.checked_add(file.size)) {
        Some(total) if total < 1 << 60 => Ok(()),
        _ => Err("its files are impossibly large".into()),
    }
}
