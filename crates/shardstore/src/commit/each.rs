//! Commits a training run's checkpoints, one revision each.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use shardstore_folder::Listing;

use super::draft::{Twin, check_request};
use super::{CommitOptions, CommitReport};
use crate::tensor_names::natural_key;
use crate::{Error, Result, Store};

impl Store {
    /// Commits each of `sources` in natural order, `checkpoint-5` before `checkpoint-10`, and tells
    /// `on_commit` as each is durable. It stops at the first that fails.
    ///
    /// Each revision gets the metadata `step` and `source_time`. A source that some revision of
    /// the same step already holds makes no new one, so this is safe to run again.
    pub fn commit_each(
        &self,
        sources: &[impl AsRef<Path>],
        model: &str,
        options: &CommitOptions,
        mut on_commit: impl FnMut(&Path, &CommitReport),
    ) -> Result<Vec<CommitReport>> {
        check_request(model, options)?;
        if let ([tag, ..], [_, _, ..]) = (&options.tags[..], sources) {
            return Err(Error::invalid(
                "tag",
                tag,
                "it cannot pin several revisions; tag one afterwards",
            ));
        }
        let mut sources: Vec<PathBuf> =
            sources.iter().map(|it| it.as_ref().components().collect()).collect();
        sources.sort_by_cached_key(|path| (natural_key(&path.to_string_lossy()), path.clone()));
        sources.dedup();
        let (mut base, mut reports) = (options.base.clone(), Vec::new());
        for source in &sources {
            let listing = self.list_source(source, options)?;
            // Only the first takes the given base; each later one is closest to the one before.
            let mut options = CommitOptions { base: base.take(), ..options.clone() };
            let newest = listing.files.iter().map(|file| file.stamp.mtime_ns).max();
            let time = newest.and_then(|time| Timestamp::from_nanosecond(time).ok());
            let found = [
                ("step", step_of(&listing).map(|it| it.to_string())),
                ("source_time", time.map(|it| format!("{it:.0}"))),
            ];
            for (key, value) in found.into_iter().filter_map(|(key, value)| Some((key, value?))) {
                options.meta.entry(key.into()).or_insert(value);
            }
            let folder = if listing.is_lone_file() { source.parent() } else { Some(&**source) };
            let report = (self.commit_listing(listing, model, &options, Twin::OfStep))
                .map_err(|error| located(error, folder.unwrap_or(source)))?;
            on_commit(source, &report);
            reports.push(report);
        }
        Ok(reports)
    }
}

/// Says which of the folders is the broken one.
fn located(mut error: Error, folder: &Path) -> Error {
    if let Error::BrokenModel { findings } = &mut error {
        for finding in findings {
            finding.path = folder.join(&finding.path).components().as_path().display().to_string();
        }
    }
    error
}

/// The step that the Trainer recorded, or else the number in the source's name.
fn step_of(listing: &Listing) -> Option<u64> {
    #[derive(Deserialize)]
    struct TrainerState {
        global_step: u64,
    }
    let state =
        listing.files.iter().find(|file| file.path == "trainer_state.json" && file.size < 1 << 28);
    let state = state.and_then(|file| {
        serde_json::from_slice::<TrainerState>(&std::fs::read(&file.location).ok()?).ok()
    });
    let name =
        if listing.is_lone_file() { listing.root.file_stem() } else { listing.root.file_name() };
    state.map(|state| state.global_step).or_else(|| step_in_name(&name?.to_string_lossy()))
}

/// The number that follows `step`, as in `epoch=2-step=300-loss=0.51`, or else the last one.
fn step_in_name(name: &str) -> Option<u64> {
    let numbers = |text: &str| -> Vec<u64> {
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|run| run.parse().ok()).collect()
    };
    let after_word = name.split_once("step").and_then(|(_, rest)| numbers(rest).first().copied());
    after_word.or_else(|| numbers(name).last().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_step_is_found_in_a_name() {
        assert_eq!(step_in_name("run2-checkpoint-500"), Some(500));
        assert_eq!(step_in_name("epoch=2-step=300-loss=0.51"), Some(300));
        assert_eq!(step_in_name("07-step"), Some(7));
        assert_eq!(step_in_name("final"), None);
    }
}
