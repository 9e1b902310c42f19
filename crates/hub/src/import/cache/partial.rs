//! Tells a snapshot that is usable as its model from one that holds only a few requested files.
//!
//! Few snapshots have every file of their commit, since loaders skip the weights for other
//! frameworks. So a snapshot counts as partial only where a user would miss what it lacks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;

use serde::de::IgnoredAny;
use shardstore::Revision;
use shardstore_folder::{is_any_weight_file, is_training_state};

use super::snapshot::Snapshot;
use crate::import::shards::{check_shards, is_shard_index};
use crate::{Error, Result};

const CONFIG: &str = "config.json";
/// Names the parts of a diffusers pipeline, each of which has a folder.
const PIPELINE: &str = "model_index.json";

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

    let weights = Vec::from_iter(snapshot.files.keys().filter(|path| is_weights(path)));
    let may_have_others = (snapshot.listing.as_ref())
        .is_none_or(|listing| listing.keys().any(|path| lacks(path) && is_weights(path)));
    if weights.is_empty() && may_have_others {
        return Ok(Some("the weights".into()));
    }
    let needs_config = weights.iter().any(|path| !path.ends_with(".gguf"));
    let is_lost = |path: &&str| lacks(path) && snapshot.commit_has(path) == Some(true);
    if let Some(config) = [CONFIG, PIPELINE].into_iter().find(is_lost).filter(|_| needs_config) {
        return Ok(Some(config.into()));
    }
    if needs_config && may_have_others && snapshot.files.keys().all(|path| path.contains('/')) {
        return Ok(Some("the files in the repo's top folder".into()));
    }
    if let Some(part) = part_without_weights(snapshot, &wants) {
        return Ok(Some(format!("the weights in {part}")));
    }

    let Some(latest) = latest else { return Ok(None) };
    let is_missed = |path: &str| match snapshot.commit_has(path) {
        _ if latest.meta().get("hub.commit") == Some(&snapshot.commit) => true,
        _ if is_for_readers(path) => false,
        Some(is_there) => is_there,
        // Missing weights do not count, since the snapshot's own weights may have replaced them.
        None => !is_any_weight_file(path) && !is_shard_index(path, 0),
    };
    let lost = latest.files().iter().find(|file| lacks(&file.path) && is_missed(&file.path));
    Ok(lost.map(|file| format!("{}, which {} has", file.path, latest.reference())))
}

fn is_weights(path: &str) -> bool {
    is_any_weight_file(path) && !is_training_state(path)
}

/// The folder of a pipeline's part whose weights the listing names, and none of which is cached.
fn part_without_weights(snapshot: &Snapshot, wants: impl Fn(&str) -> bool) -> Option<String> {
    let (listing, index) =
        (snapshot.listing.as_ref()?, File::open(snapshot.files.get(PIPELINE)?).ok()?);
    let parts: BTreeMap<String, IgnoredAny> =
        serde_json::from_reader(BufReader::new(index)).ok()?;
    parts.into_keys().map(|part| format!("{part}/")).find(|folder| {
        let is_its = |path: &String| path.starts_with(folder) && is_weights(path) && wants(path);
        listing.keys().any(is_its) && !snapshot.files.keys().any(is_its)
    })
}

/// Cards, licences and pictures, which no loader asks for.
fn is_for_readers(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    [".git", "license", "notice"].iter().any(|start| name.starts_with(start))
        || [".md", ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".svg"]
            .iter()
            .any(|end| name.ends_with(end))
}
