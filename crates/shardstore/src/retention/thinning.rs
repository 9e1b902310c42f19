//! Makes the lighter revision that takes another's place.

use serde_json::{Value, json};

use crate::read::Reader;
use crate::storage::Storage;
use crate::weights::Reading;
use crate::{Error, Globs, Result, Revision};

/// `revision` without the files that match, at the same place in its model's order. `None` if it
/// has no such file.
pub(super) fn without_files(
    storage: &Storage,
    revision: &Revision,
    dropped: &Globs,
) -> Result<Option<Revision>> {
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
    let mut has_weights_left = false;
    for set in &reading.sets {
        let paths = || set.files.iter().chain(&set.shard_index);
        let is_touched = paths().any(|path| is_dropped(path));
        // Training state may refer to a file that it shares with the weights, and that stays.
        let is_needed_elsewhere = |path: &String| {
            let others = reading.sets.iter().filter(|other| !other.training_state);
            set.training_state && others.flat_map(|other| &other.files).any(|it| it == path)
        };
        if is_touched && !paths().all(|path| is_dropped(path) || is_needed_elsewhere(path)) {
            return refuse(format!(
                "it would leave a part of the weight set `{}`; --training-state keeps just the weights",
                set.name
            ));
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
        object.insert("replaces".into(), json!(revision.id()));
        object.entry("origin").or_insert(json!(revision.id()));
    });
    lighter.map(Some)
}
