//! What an OMS signature says: an in-toto statement that lists a folder's files and their digests.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::bundle::Bundle;
use super::digests::{Algorithm, Part, PartHasher};
use crate::Result;
use crate::format::revision::folders_of;

/// The name under which a folder carries its own signature.
pub(crate) const SIGNATURE_FILE: &str = "model.sig";

/// `model_signing verify` skips these by default, and fails on a statement that lists one.
const ALWAYS_IGNORED: [&str; 5] =
    [".git", ".gitattributes", ".github", ".gitignore", SIGNATURE_FILE];
/// These are ignored only as files. Ignoring a folder of such a name would give an attacker a place
/// to hide files.
const NEVER_FOLDERS: [&str; 3] = [".gitattributes", ".gitignore", SIGNATURE_FILE];

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "https://model_signing/signature/v1.0";

pub(crate) struct Statement {
    algorithm: Algorithm,
    files: BTreeMap<String, Vec<Part>>,
    ignored: HashSet<String>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "_type")]
    kind: String,
    #[serde(rename = "predicateType")]
    predicate_type: String,
    subject: [Subject; 1],
    predicate: Predicate,
}

#[derive(Deserialize)]
struct Subject {
    name: String,
    digest: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Predicate {
    serialization: Method,
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Method {
    method: String,
    hash_type: String,
    #[serde(default)]
    ignore_paths: Vec<String>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    digest: String,
}

impl Statement {
    /// Whether a new statement lists the file at `path`.
    pub(super) fn would_cover(path: &str) -> bool {
        !names_for(path).any(|name| ALWAYS_IGNORED.contains(&name))
    }

    /// The JSON of a statement on `files`, each a path and its SHA-256.
    pub(super) fn write(model: &str, mut files: Vec<(&str, [u8; 32])>) -> String {
        files.sort_by(|a, b| a.0.split('/').cmp(b.0.split('/')));
        let root = files.iter().fold(Sha256::new(), |root, (_, digest)| root.chain_update(digest));
        let resources = files.iter().map(|(path, digest)| {
            json!({ "name": path, "algorithm": "sha256", "digest": hex::encode(digest) })
        });
        let statement = json!({
            "_type": STATEMENT_TYPE,
            "subject": [{ "name": model, "digest": { "sha256": hex::encode(root.finalize()) } }],
            "predicateType": PREDICATE_TYPE,
            "predicate": {
                "serialization": {
                    "method": "files",
                    "hash_type": "sha256",
                    "allow_symlinks": false,
                    "ignore_paths": ALWAYS_IGNORED,
                },
                "resources": Vec::from_iter(resources),
            },
        });
        statement.to_string()
    }

    /// What a bundle says, whoever may have signed it. `None` if that cannot be read.
    pub fn unchecked(bundle: &[u8]) -> Option<Self> {
        Self::parse(&Bundle::parse(bundle).ok()?.payload).ok()
    }

    pub(super) fn parse(payload: &[u8]) -> Result<Self, String> {
        let foreign = |cause: &dyn std::fmt::Display| format!("is no OMS 1.0 statement ({cause})");
        let document: Document = serde_json::from_slice(payload).map_err(|it| foreign(&it))?;
        if document.kind != STATEMENT_TYPE || document.predicate_type != PREDICATE_TYPE {
            return Err(foreign(&document.predicate_type));
        }
        let ([subject], method) = (document.subject, document.predicate.serialization);
        let algorithm = match method.hash_type.as_str() {
            "sha256" => Algorithm::Sha256,
            "blake3" => Algorithm::Blake3,
            other => return Err(format!("hashes with {other}, and not with sha256 or blake3")),
        };
        let is_in_parts = match method.method.as_str() {
            "files" => false,
            "shards" => true,
            other => return Err(foreign(&format_args!("its method is {other}"))),
        };
        let (mut root, mut files) = (Sha256::new(), BTreeMap::<_, Vec<_>>::new());
        for resource in &document.predicate.resources {
            let (path, part) = resource.part(is_in_parts).ok_or_else(|| foreign(&resource.name))?;
            root.update(part.digest);
            // If a single file was signed, and not a folder, its name is that of the subject.
            let path = if path == "." { &subject.name } else { path };
            files.entry(path.to_owned()).or_default().push(part);
        }
        if subject.digest.get("sha256") != Some(&hex::encode(root.finalize())) {
            return Err(foreign(&"its digests contradict each other"));
        }
        files.values_mut().for_each(|parts| parts.sort());
        let ignored = method.ignore_paths.into_iter().chain(ALWAYS_IGNORED.map(String::from));
        Ok(Self { algorithm, files, ignored: ignored.collect() })
    }

    pub fn covers(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// Fails unless the file is signed, or is one that the signer left out. A statement that lists
    /// files in parts cannot list an empty file. Such a file is refused all the same, because
    /// loaders act on a file's mere presence.
    pub(super) fn allows(&self, path: &str) -> Result<(), String> {
        let is_ignored = names_for(path).any(|it| self.ignored.contains(it));
        match self.covers(path) || is_ignored {
            true => Ok(()),
            false => Err(format!("{path} is not among the signed files")),
        }
    }

    /// Fails unless these paths are those of the folder that was signed.
    pub fn check_paths<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
        let present = paths.into_iter().map(|path| self.allows(path).map(|()| path));
        let present: HashSet<&str> = present.collect::<Result<_, _>>()?;
        match self.files.keys().find(|path| !present.contains(path.as_str())) {
            Some(path) => Err(format!("the signed file {path} is missing")),
            None => Ok(()),
        }
    }

    /// Whether the bytes that `read` gives are those that were signed as `path`.
    pub fn matches(
        &self,
        path: &str,
        read: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<bool> {
        let Some(signed) = self.files.get(path) else { return Ok(false) };
        let mut hasher = PartHasher::like(self.algorithm, signed);
        read(&mut hasher)?;
        Ok(hasher.finish() == *signed)
    }
}

/// The names under which the file at `path` can be ignored.
fn names_for(path: &str) -> impl Iterator<Item = &str> {
    folders_of(path).filter(|folder| !NEVER_FOLDERS.contains(folder)).chain([path])
}

impl Resource {
    /// The name of a part is `path:start:end`.
    fn part(&self, is_in_parts: bool) -> Option<(&str, Part)> {
        let (path, start) = match is_in_parts {
            true => self.name.rsplit_once(':')?.0.rsplit_once(':')?,
            false => (self.name.as_str(), "0"),
        };
        let digest = hex::decode(&self.digest).ok()?.try_into().ok()?;
        Some((path, Part { start: start.parse().ok()?, digest }))
    }
}
