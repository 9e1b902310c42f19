//! Tells a snapshot that can stand for its model from one that holds only what somebody asked for.
//!
//! Few snapshots have every file of their commit, since loaders skip the weights for other
//! frameworks. So a snapshot counts as partial only where a user would miss what it lacks.

use shardstore::Revision;
use shardstore_folder::is_any_weight_file;

use super::snapshot::Snapshot;
use crate::import::shards::{check_shards, is_shard_index};
use crate::{Error, Result};

const CONFIG: &str = "config.json";

/// What makes `snapshot` partial, as in "it lacks …". `latest` is the revision that it would follow.
pub(super) fn what_it_lacks(
    snapshot: &Snapshot,
    latest: Option<&Revision>,
    wants: impl Fn(&str) -> bool,
) -> Result<Option<String>> {
    let has = |path: &str| snapshot.files.contains_key(path);
    let lacks = |path: &str| wants(path) && !has(path);
    for (path, location) in snapshot.files.iter().filter(|(path, _)| wants(path)) {
        if location.metadata().is_ok_and(|found| is_shard_index(path, found.len())) {
            match check_shards(path, location, has) {
                Err(Error::MissingShards { first, .. }) => return Ok(Some(first)),
                outcome => outcome?,
            }
        }
    }

    let weights = Vec::from_iter(snapshot.files.keys().filter(|path| is_any_weight_file(path)));
    let may_have_others = (snapshot.listing.as_ref())
        .is_none_or(|listing| listing.keys().any(|path| lacks(path) && is_any_weight_file(path)));
    if weights.is_empty() && may_have_others {
        return Ok(Some("the weights".into()));
    }
    let needs_config = weights.iter().any(|path| !path.ends_with(".gguf"));
    if needs_config && lacks(CONFIG) && snapshot.commit_has(CONFIG) == Some(true) {
        return Ok(Some(CONFIG.into()));
    }

    let Some(latest) = latest.filter(|it| it.meta().contains_key("hub.commit")) else {
        return Ok(None);
    };
    let is_missed = |path: &str| match snapshot.commit_has(path) {
        _ if latest.meta()["hub.commit"] == snapshot.commit => true,
        _ if is_for_readers(path) => false,
        Some(is_there) => is_there,
        // The snapshot's own weights may well have replaced the earlier ones.
        None => !is_any_weight_file(path) && !is_shard_index(path, 0),
    };
    let lost = latest.files().iter().find(|file| lacks(&file.path) && is_missed(&file.path));
    Ok(lost.map(|file| format!("{}, which {} has", file.path, latest.reference())))
}

/// Cards, licences and pictures, which no loader asks for.
fn is_for_readers(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    [".git", "license", "notice"].iter().any(|start| name.starts_with(start))
        || [".md", ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".svg"]
            .iter()
            .any(|end| name.ends_with(end))
}
