//! What was recorded of a release, and a copy of its store to work on.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use shardstore_fixtures::{copy_tree, read_tree};
use tempfile::TempDir;

use crate::sandbox::{Ran, Sandbox};

pub struct Release {
    pub folder: PathBuf,
}

/// A revision, and the files that it must give back.
#[derive(Clone, Deserialize)]
pub struct Stored {
    pub revision: String,
    pub folder: String,
    pub forgotten: bool,
    /// The folder's files that were dropped from the revision.
    pub without: Vec<String>,
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn todays_binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_shardstore"))
}

impl Release {
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir(in_repository("tests/released")).unwrap();
        let folders = entries.map(|entry| entry.unwrap().path());
        let releases = folders.filter(|it| it.join("store").exists()).map(|folder| Self { folder });
        let releases = Vec::from_iter(releases);
        assert!(!releases.is_empty());
        releases
    }

    /// The release that the calling script has built, and its binary.
    pub fn built() -> (Self, PathBuf) {
        let variable = |name| std::env::var(name).expect("run this through scripts/test-releases");
        let folder = in_repository("tests/released").join(variable("SHARDSTORE_RELEASE"));
        (Self { folder }, variable("SHARDSTORE_RELEASE_BIN").into())
    }

    /// A sandbox with the release's store, and the folders that were committed to it.
    pub fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        copy_tree(&self.folder.join("store"), &sandbox.path("store"));
        copy_tree(&self.folder.join("files"), &sandbox.path(""));
        sandbox
    }

    pub fn upgraded_sandbox(&self) -> Sandbox {
        let sandbox = self.sandbox();
        sandbox.ok("upgrade");
        sandbox
    }

    pub fn revisions(&self) -> Vec<Stored> {
        serde_json::from_slice(&fs::read(self.folder.join("revisions.json")).unwrap()).unwrap()
    }
}

/// Like [`Sandbox::command`], for any build of the binary.
pub fn command(sandbox: &Sandbox, binary: &Path, line: &str) -> std::process::Command {
    let mut command = sandbox.surround(std::process::Command::new(binary));
    command.args(line.split_whitespace());
    command
}

/// Asserts that `binary` gives back each revision that is not forgotten, and finds no damage.
#[track_caller]
pub fn assert_whole(sandbox: &Sandbox, binary: &Path, revisions: &[Stored]) {
    for Stored { revision, folder, without, .. } in revisions.iter().filter(|it| !it.forgotten) {
        let copy = TempDir::new_in(sandbox.path("")).unwrap();
        let mut checkout = command(sandbox, binary, &format!("checkout {revision}"));
        Ran::of(checkout.arg(copy.path())).ends_with(0);
        let mut expected = read_tree(&sandbox.path(folder));
        expected.retain(|path, _| !without.contains(path));
        assert!(read_tree(copy.path()) == expected, "{revision} is not {folder}");
    }
    Ran::of(&mut command(sandbox, binary, "verify")).ends_with(0);
}

impl Stored {
    /// From what `commit --json` printed.
    pub fn of(report: &serde_json::Value, folder: &str) -> Self {
        let field = |name: &str| report[name].as_str().unwrap();
        let revision = format!("{}@{}", field("model"), field("revision"));
        Self { revision, folder: folder.into(), forgotten: false, without: Vec::new() }
    }
}
