//! Commits a training run's checkpoints, one revision each.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Deserialize;
use shardstore_folder::Listing;
use shardstore_formats::parse_json;

use super::draft::check_request;
use super::folder::{Surveyed, commit_surveyed, survey_source};
use super::publish::Save;
use super::{CommitOptions, CommitReport, Tally};
use crate::compare::content_by_layout;
use crate::history::History;
use crate::history::traces::{self, Trace};
use crate::read::Reader;
use crate::storage::Storage;
use crate::tensor_names::natural_key;
use crate::{Error, Id, Result, Revision};

pub(crate) fn commit_each(
    storage: &Storage,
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
    let mut steps = Vec::new();
    for source in &sources {
        // Only the first takes the given base; each later one is closest to the one before.
        let options = CommitOptions { base: base.take(), ..options.clone() };
        let folder = if source.is_file() { source.parent() } else { Some(&**source) };
        let report = commit_save(storage, source, model, options, &mut steps)
            .map_err(|error| located(error, folder.unwrap_or(source)))?;
        on_commit(source, &report);
        reports.push(report);
    }
    Ok(reports)
}

fn commit_save(
    storage: &Storage,
    source: &Path,
    model: &str,
    mut options: CommitOptions,
    steps_so_far: &mut Vec<u64>,
) -> Result<CommitReport> {
    let surveyed = survey_source(storage, source, &options)?;
    let Surveyed { listing, check, .. } = &surveyed;
    let written = |wanted: &dyn Fn(&String) -> bool| {
        let files = listing.files.iter().filter(|file| wanted(&file.path));
        Timestamp::from_nanosecond(files.map(|file| file.stamp.mtime_ns).max()?).ok()
    };
    let newest = written(&|_| true);
    let found = [
        ("step", step_of(listing).map(|it| it.to_string())),
        ("source_time", newest.map(|it| format!("{it:.0}"))),
    ];
    for (key, value) in found.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        options.meta.entry(key.into()).or_insert(value);
    }
    // Evaluations and notes are added to a folder later, so the weights say when it was saved.
    let models = check.weight_sets.iter().filter(|set| !set.training_state);
    let of_sets: Vec<_> =
        models.filter_map(|set| written(&|path| set.files.binary_search(path).is_ok())).collect();
    let step = options.meta.get("step");
    let mut save = Save {
        step: step.and_then(|step| step.parse().ok()),
        written: of_sets.iter().max().copied().or(newest).unwrap_or_default(),
        follows: None,
        steps_beside: steps_so_far.clone(),
    };
    steps_so_far.extend(save.step);
    let history = match History::load(storage, model) {
        Err(Error::NoStore { .. }) => None,
        history => Some(history?),
    };
    if let Some(history) = history
        && let Some((trace, contents)) = forgotten_within(&history, step, &surveyed)?
    {
        let is_live = |it: &Revision| {
            it.meta().get("step") == step
                && it.files().iter().map(|it| it.content).eq(contents.iter().copied())
        };
        // A tag asks for the files to be there.
        if trace.file_count() == contents.len()
            && options.tags.is_empty()
            && history.newest(is_live)?.is_none()
            && let Some(report) = report_on_forgotten(&history, &trace, &surveyed)?
        {
            return Ok(report);
        }
        save.follows = Some(trace.time);
        save.written = of_sets.iter().min().copied().unwrap_or(save.written);
    }
    commit_surveyed(storage, surveyed, model, &options, Some(save))
}

/// The fullest forgotten revision of this step whose files are all in the folder, and the content
/// ids of the folder's files.
fn forgotten_within(
    history: &History,
    step: Option<&String>,
    surveyed: &Surveyed,
) -> Result<Option<(Trace, Vec<Id>)>> {
    let (workers, files) = (&history.storage.workers, &surveyed.listing.files);
    let mut traces = traces::of_step(history, step.map(String::as_str))?;
    traces.retain(|trace| {
        files.iter().filter(|it| trace.may_have_had(&it.path, it.size)).count()
            == trace.file_count()
    });
    if traces.is_empty() {
        return Ok(None);
    }
    let contents = (files.iter().zip(&surveyed.inspections))
        .map(|(file, it)| content_by_layout(workers, &file.location, &it.layout, file.size));
    let contents = contents.collect::<Result<Vec<Id>>>()?;
    traces.retain(|trace| {
        let had = files.iter().zip(&contents).filter(|(it, id)| trace.had(&it.path, it.size, **id));
        had.count() == trace.file_count()
    });
    Ok(traces.into_iter().max_by_key(Trace::file_count).map(|trace| (trace, contents)))
}

/// `None` if what was kept of the folder is damaged, so that the folder is needed after all.
fn report_on_forgotten(
    history: &History,
    trace: &Trace,
    surveyed: &Surveyed,
) -> Result<Option<CommitReport>> {
    let mut kin = history.live();
    kin.retain(|slot| slot.time == trace.time);
    let lighter = history.readable(&kin)?.into_iter().find(|it| it.is_thinned_from(trace.revision));
    let files = lighter.as_ref().map_or(&[][..], Revision::files);
    if let Some(lighter) = &lighter {
        let reader = Reader::for_revision(&history.storage, lighter)?;
        if !files
            .iter()
            .try_fold(true, |so_far, file| reader.knows_file(file).map(|it| it && so_far))?
        {
            return Ok(None);
        }
    }
    let paths = surveyed.listing.files.iter().map(|file| &file.path);
    let dropped =
        paths.filter(|path| lighter.as_ref().is_some_and(|it| it.find_file(path).is_none()));
    let bytes = files.iter().map(|file| file.size).sum();
    Ok(Some(CommitReport {
        model: history.model.clone(),
        revision: lighter.as_ref().map_or(trace.revision, Revision::id),
        forgotten: lighter.is_none(),
        thinned: lighter.is_some(),
        files: files.len(),
        bytes,
        reused_bytes: bytes,
        left_out: dropped.chain(&surveyed.listing.left_out).cloned().collect(),
        ..CommitReport::of(Tally::default(), &surveyed.check)
    }))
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
        let json = std::fs::read(&file.location).ok()?;
        parse_json(&json, |json| serde_json::from_slice::<TrainerState>(json)).ok()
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
