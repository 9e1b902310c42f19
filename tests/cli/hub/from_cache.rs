//! `import --from-cache`, on a cache laid out as `huggingface_hub` does it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde_json::json;
use shardstore_fixtures::{Tree, read_tree, write_file};

use super::mock::{COMMIT, MockHub, SHARD, assert_no_revision, etag, sandbox_with_repo};
use crate::sandbox::Sandbox;

pub const CACHE: &str = "home/.cache/huggingface/hub";
pub const REPO: &str = "home/.cache/huggingface/hub/models--org--tiny";

/// Caches the folder `repo` as `main`, and gives the snapshot's folder.
pub fn fill_cache(sandbox: &Sandbox) -> PathBuf {
    cache_snapshot(&sandbox.path(REPO), COMMIT, "main", read_tree(&sandbox.path("repo")))
}

pub fn cache_snapshot(repo: &Path, commit: &str, reference: &str, files: Tree) -> PathBuf {
    let snapshot = repo.join("snapshots").join(commit);
    for (path, bytes) in files {
        let (blob, link) = (format!("blobs/{}", etag(&path, &bytes)), snapshot.join(&path));
        write_file(&repo.join(&blob), bytes);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink("../".repeat(2 + path.matches('/').count()) + &blob, link).unwrap();
    }
    write_file(&repo.join("refs").join(reference), commit);
    snapshot
}

#[test]
fn a_snapshot_is_imported_offline_and_spares_the_download() {
    let sandbox = sandbox_with_repo();
    write_file(&fill_cache(&sandbox).join(".DS_Store"), "litter");
    let hub = MockHub::honest(&sandbox);
    let report = hub.import(&sandbox, "org/tiny --from-cache --json").ends_with(0).json();
    assert_eq!(report["commit"], COMMIT);
    sandbox.assert_checks_out("org/tiny", "repo");
    hub.import(&sandbox, "org/tiny --from-cache --revision 0123456").says("already holds");
    hub.import(&sandbox, "org/tiny --from-cache --revision v2").ends_with(2).says(COMMIT);
    hub.import(&sandbox, "org/other --from-cache").ends_with(2).says("no snapshot of org/other");
    assert!(hub.take_requests().is_empty());

    hub.import(&sandbox, "org/tiny").ends_with(0).says("already holds");
    assert_eq!(hub.take_downloads(), [""; 0]);
}

#[test]
fn a_rotten_or_partial_snapshot_is_refused() {
    let sandbox = sandbox_with_repo();
    let (shard, hub) = (fill_cache(&sandbox).join(SHARD), MockHub::honest(&sandbox));
    let import = || hub.import(&sandbox, "org/tiny --from-cache");
    let good = fs::read(&shard).unwrap();
    let mut rotten = good.clone();
    rotten[5000] ^= 1;
    fs::write(&shard, &rotten).unwrap();
    import().ends_with(1).says(SHARD).says("does not match");

    fs::remove_file(shard.canonicalize().unwrap()).unwrap();
    import().ends_with(2).says(SHARD);
    fs::remove_file(&shard).unwrap();
    import().ends_with(1).says(SHARD).says("missing");

    // Where links are not to be had, only the cached listing knows the hash.
    fs::write(&shard, &rotten).unwrap();
    let list = json!({ "files": { SHARD: { "lfs_sha256": etag(SHARD, &good) } } });
    write_file(&sandbox.path(&format!("{REPO}/trees/{COMMIT}.json")), list.to_string());
    import().ends_with(1).says("does not match");
    assert_no_revision(&sandbox);

    fs::write(&shard, &good).unwrap();
    import().ends_with(0);
    sandbox.assert_checks_out("org/tiny", "repo");
}
