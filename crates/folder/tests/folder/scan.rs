//! Listing a folder, and what cannot be listed.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use shardstore_folder::{FolderErrorKind, STAGING_DIR, scan, survey};

use crate::model::{FIRST, Model, SECOND};

fn paths(root: &Path) -> Vec<String> {
    scan(root, &|_| false).unwrap().files.into_iter().map(|file| file.path).collect()
}

/// A scan stops at the entry, and a check lists it as a finding.
#[track_caller]
fn assert_refused(model: &Model, path: &str, kind: FolderErrorKind, advice: &str) {
    let error = scan(&model.root, &|_| false).and_then(|listing| survey(&listing)).unwrap_err();
    assert_eq!(error.kind, kind);
    assert!(error.to_string().contains(advice), "{error}");
    model.expect_one(&format!("error {}", kind.code()), path, advice);
}

#[test]
fn files_are_sorted_and_bookkeeping_is_left_out() {
    let model = Model::empty();
    let staged = format!("{STAGING_DIR}/a");
    for path in ["b", "a/z", "a.txt", ".gitignore", ".cache/other", "logs/1", "logs/2", &staged] {
        model.write(path, "12345");
    }
    model.write(".git/HEAD", "").write("a/.GIT", "").write(".cache/huggingface/a", "");
    fs::set_permissions(model.path("b"), fs::Permissions::from_mode(0o755)).unwrap();

    let listing = scan(&model.root, &|path| path == "logs").unwrap();
    let found: Vec<_> = listing.files.iter().map(|file| &file.path).collect();
    assert_eq!(found, [".cache/other", ".gitignore", "a.txt", "a/z", "b"]);
    assert!(
        listing.files.iter().all(|file| file.size == 5 && file.executable == (file.path == "b"))
    );
    assert_eq!(listing.left_out, [".cache/huggingface", ".git", STAGING_DIR, "a/.GIT", "logs"]);
}

#[test]
fn links_are_followed() {
    let model = Model::empty();
    model.write("../blobs/a", "content");
    symlink("../blobs/a", model.path("file")).unwrap();
    symlink("../blobs", model.path("once")).unwrap();
    symlink("once", model.path("twice")).unwrap();
    assert_eq!(paths(&model.root), ["file", "once/a", "twice/a"]);
    assert_eq!(paths(&model.path("file")), ["file"]);
}

#[test]
fn a_survey_agrees_with_a_check() {
    let model = Model::sharded();
    let listing = scan(&model.remove(FIRST).root, &|_| false).unwrap();
    let (inspections, report) = survey(&listing).unwrap();
    assert_eq!(report, model.check());
    assert!(
        inspections.iter().map(|file| &file.path).eq(listing.files.iter().map(|file| &file.path))
    );
}

#[test]
fn a_missing_folder_is_named() {
    let error = scan(&Model::empty().path("no\u{1b}where"), &|_| false).unwrap_err();
    assert_eq!(error.kind, FolderErrorKind::Missing);
    assert!(
        error.to_string().ends_with(r#"no\u{1b}where": no such file or folder; check the path"#)
    );
}

#[test]
fn a_file_that_shrinks_after_the_scan_has_changed() {
    let model = Model::sharded();
    let listing = scan(&model.root, &|_| false).unwrap();
    model.write(FIRST, "");
    assert_eq!(survey(&listing).unwrap_err().kind, FolderErrorKind::Changed);
}

#[test]
fn a_broken_link_is_refused_unless_it_is_excluded() {
    let model = Model::sharded();
    symlink("gone", model.remove(SECOND).path(SECOND)).unwrap();
    assert_refused(&model, SECOND, FolderErrorKind::BrokenLink, "restore or download");
    assert_eq!(scan(&model.root, &|path| path == SECOND).unwrap().left_out, [SECOND]);
}

#[test]
fn a_link_loop_is_refused() {
    for target in ["loop", "."] {
        let model = Model::sharded();
        symlink(target, model.path("loop")).unwrap();
        assert_refused(&model, "loop", FolderErrorKind::LinkLoop, "remove it");
    }
}

#[test]
fn a_fifo_is_refused_without_being_opened() {
    let model = Model::sharded();
    let made = std::process::Command::new("mkfifo").arg(model.remove(FIRST).path(FIRST)).status();
    assert!(made.unwrap().success());
    assert_refused(&model, FIRST, FolderErrorKind::SpecialFile, "FIFO");
    assert_eq!(
        scan(&model.path(FIRST), &|_| false).unwrap_err().kind,
        FolderErrorKind::SpecialFile
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf8_is_refused() {
    use std::os::unix::ffi::OsStrExt;

    let model = Model::sharded();
    fs::write(model.root.join(std::ffi::OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    assert_refused(&model, "caf\u{fffd}", FolderErrorKind::NameNotUtf8, "rename it");
}

#[cfg(target_os = "linux")]
#[test]
fn an_unreadable_file_or_folder_is_refused() {
    // Root reads anything, so there the test runs on a thread that has given up its rights.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    pool.install(|| {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
        }
        for path in [SECOND, "private"] {
            let model = Model::sharded();
            fs::create_dir(model.path("private")).unwrap();
            let allow =
                |mode| fs::set_permissions(model.path(path), fs::Permissions::from_mode(mode));
            allow(0).unwrap();
            assert_refused(&model, path, FolderErrorKind::Unreadable, "make it readable");
            allow(0o700).unwrap();
        }
    });
}
