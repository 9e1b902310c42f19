//! Makes the lighter revision that takes another's place.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::read::{Reader, StoredFiles};
use crate::storage::Storage;
use crate::weights::{Reading, assess_stored};
use crate::{CheckReport, Error, FileEntry, Globs, Result, Revision, WeightSet};

/// `revision` without the files that match, at the same place in its model's order, and the paths
/// of those files. `None` if there are none.
pub(super) fn without_files(
    storage: &Storage,
    revision: &Revision,
    dropped: &Globs,
) -> Result<Option<(Revision, Vec<String>)>> {
    let is_dropped = |path: &str| dropped.matches_path(path);
    let refuse = |reason: String| Err(Error::invalid("pattern", dropped, reason));
    match revision.files().iter().filter(|file| is_dropped(&file.path)).count() {
        0 => return Ok(None),
        all if all == revision.files().len() => {
            return refuse(format!("it matches every file of {}", revision.reference()));
        }
        _ => {}
    }
    let reading = Reading::without_tensors(revision, || Reader::for_revision(storage, revision))?;
    let (mut has_weights_left, mut reassessed) = (false, None);
    for set in &reading.sets {
        let paths = || set.files.iter().chain(&set.shard_index);
        let is_touched = paths().any(|path| is_dropped(path));
        if is_touched && !paths().all(|path| is_dropped(path)) && reassessed.is_none() {
            let check =
                set.shard_index.is_none().then(|| if_same_weights(storage, revision, &is_dropped));
            let Some(check) = check.transpose()?.flatten() else {
                return refuse(format!(
                    "it would leave only a part of the weight set `{}`; --training-state keeps just the weights",
                    set.name
                ));
            };
            reassessed = Some(check);
        }
        let is_read = !reading.unread.iter().any(|it| set.files.contains(&it.path));
        has_weights_left |= !set.training_state && !is_touched && is_read;
    }
    let is_held = |path: &str| revision.find_file(path).is_some();
    let mut unread = reading.unread.iter().filter(|it| is_dropped(&it.path) && is_held(&it.path));
    if let Some(unread) = unread.next().filter(|_| !has_weights_left && !reading.sets.is_empty()) {
        return refuse(format!("{} may hold the only weights, as {}", unread.path, unread.reason));
    }
    let is_kept = |path: &Value| path.as_str().is_none_or(|it| it == "." || !is_dropped(it));
    let lighter = revision.edited(|object| {
        let retain = |list: Option<&mut Value>, keep: &dyn Fn(&Value) -> bool| {
            list.and_then(Value::as_array_mut).into_iter().for_each(|list| list.retain(keep));
        };
        retain(object.get_mut("files"), &|file| is_kept(&file["path"]));
        retain(object.get_mut("findings"), &|finding| is_kept(&finding["path"]));
        retain(object.get_mut("weight_sets"), &|set| {
            set["files"].as_array().is_some_and(|files| files.iter().all(is_kept))
        });
        let unread = object.get_mut("reading").and_then(|it| it.get_mut("unread"));
        retain(unread, &|unread| is_kept(&unread["path"]));
        if let Some(check) = &reassessed {
            let sets: Vec<WeightSet> = check.weight_sets.iter().map(WeightSet::from).collect();
            object.insert("weight_sets".into(), json!(sets));
            object.remove("reading");
        }
        object.insert("replaces".into(), json!(revision.id()));
        object.entry("origin").or_insert(json!(revision.id()));
    });
    let paths = revision.files().iter().map(|file| file.path.clone());
    Ok(Some((lighter?, paths.filter(|path| is_dropped(path)).collect())))
}

/// The check of the remaining files, if they still hold all the weights in full. That is the case
/// if the dropped files held only training state, as DeepSpeed's optimiser files do before stage 3.
fn if_same_weights(
    storage: &Storage,
    revision: &Revision,
    is_dropped: &dyn Fn(&str) -> bool,
) -> Result<Option<CheckReport>> {
    let reader = Reader::for_revision(storage, revision)?;
    let kept: Vec<FileEntry> =
        revision.files().iter().filter(|it| !is_dropped(&it.path)).cloned().collect();
    let inspections = storage.request_each(&kept, |file| reader.inspect(&file.path, file))?;
    let check = assess_stored(&reader, &kept, &inspections)?;
    let files = StoredFiles::new(reader.clone(), revision.clone());
    let weights = |reading: Reading| -> Result<BTreeSet<_>> {
        let weights = reading.outline(&files)?.into_iter().filter(|it| !it.training_state);
        Ok(weights.map(|it| (it.file, it.offset, it.bytes)).collect())
    };
    let (before, after) = (Reading::of_revision(&reader, revision)?, Reading::of_check(&check));
    let is_whole = after.unread.iter().all(|unread| before.unread.contains(unread)) && check.ok;
    Ok((is_whole && weights(before)? == weights(after)?).then_some(check))
}
