//! Retention. Forgetting only marks a revision, and can be undone until `gc` (invariant 10).

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::History;
use super::keys::{self, Slot};
use super::selector::model_of;
use crate::backend::IfPresent;
use crate::format::revision::Manifest;
use crate::lock::{Lock, Mode};
use crate::write::Intake;
use crate::{Error, Globs, Id, Result, Revision, RevisionRef, Store};

/// Which revisions of a model to keep. One that any rule keeps stays, as does every tagged one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Retention {
    /// The newest so many.
    pub keep_last: Option<usize>,
    /// Those no older than this, counted back from the latest, so that an idle model keeps them.
    pub keep_within: Option<Duration>,
    /// A thinned-out series, and the latest.
    pub keep_every: Option<Spacing>,
}

/// How far apart the revisions are that [`Retention::keep_every`] keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spacing {
    /// Those whose `step` metadata is a multiple of this. A revision that has no step goes by
    /// its number: 0 for the model's first ever, 1 for the next.
    Steps(u64),
    /// The first of each period of this length.
    Period(Duration),
}

/// How to forget.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ForgetOptions {
    /// If not empty, drop only these files: each revision is replaced by one without them.
    pub files: Globs,
    /// Change nothing, and say what would be done.
    pub dry_run: bool,
}

/// What was forgotten.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ForgetReport {
    /// Oldest first.
    pub forgotten: Vec<Forgotten>,
    /// How many revisions of the models concerned are left as they were.
    pub kept: usize,
    /// Whether nothing was changed.
    pub dry_run: bool,
}

/// One revision that was forgotten.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Forgotten {
    /// The model's name.
    pub model: String,
    /// The revision's id.
    pub revision: Id,
    /// When it was committed.
    pub time: Timestamp,
    /// The revision that stands in its place without the dropped files.
    pub replaced_by: Option<Id>,
}

impl Store {
    /// Forgets the revisions that `selectors` name. Nothing changes if one is unknown or tagged.
    pub fn forget(
        &self,
        selectors: &[impl AsRef<str>],
        options: &ForgetOptions,
    ) -> Result<ForgetReport> {
        // All are found first, as forgetting `model~1` changes what `model~2` means.
        let mut chosen: Vec<(History, Vec<Slot>)> = Vec::new();
        for selector in selectors.iter().map(AsRef::as_ref) {
            let model = model_of(selector);
            if model == selector {
                let reason = "name a revision, as in `model~0`, or say which ones to keep";
                return Err(Error::invalid("revision to forget", selector, reason));
            }
            let at = chosen
                .iter()
                .position(|(history, _)| history.model == model)
                .unwrap_or(chosen.len());
            if at == chosen.len() {
                chosen.push((History::of_known(self, model)?, Vec::new()));
            }
            let (history, slots) = &mut chosen[at];
            slots.push(history.select(selector)?);
        }
        for (history, slots) in &mut chosen {
            slots.sort();
            slots.dedup();
            slots.retain(|slot| !history.is_forgotten(slot.id));
            if let Some((tag, slot)) = pins(history)?.into_iter().find(|it| slots.contains(&it.1)) {
                return Err(Error::Tagged { model: history.model.clone(), revision: slot.id, tag });
            }
        }
        self.forget_slots(&chosen, options)
    }

    /// Forgets the revisions of `model` that `retention` does not keep.
    pub fn retain(
        &self,
        model: &str,
        retention: &Retention,
        options: &ForgetOptions,
    ) -> Result<ForgetReport> {
        let history = History::of_known(self, model)?;
        let mut kept = retention.keeps(&history)?;
        kept.extend(pins(&history)?.into_iter().map(|(_, slot)| slot.id));
        let mut slots = history.live();
        slots.retain(|slot| !kept.contains(&slot.id));
        self.forget_slots(&[(history, slots)], options)
    }

    /// Undoes the forgetting of `model@id`, or of every revision of `model`, if `gc` has not run.
    ///
    /// A revision that was made from one of them by dropping files is forgotten, unless it is tagged.
    pub fn unforget(&self, selector: &str, dry_run: bool) -> Result<Vec<RevisionRef>> {
        let lock = (!dry_run).then(|| Lock::on_store(self, Mode::Shared, "forget --undo"));
        let lock = lock.transpose()?;
        let history = History::of_known(self, model_of(selector))?;
        let mut slots = match history.model == selector {
            true => history.slots.clone(),
            false => vec![history.select(selector)?],
        };
        let lighter = replacements(&history, &slots)?;
        slots.retain(|slot| history.marked.contains(&slot.id) && !lighter.contains(&slot.id));
        let mut needless = replacements(&history, &slots)?;
        history.tags()?.iter().flat_map(|(_, id)| id).for_each(|id| _ = needless.remove(id));
        if let Some(lock) = lock {
            self.settle_marks(&history)?;
            for slot in &slots {
                lock.check()?;
                self.backend().delete(&keys::forgotten(&history.model, slot.id))?;
            }
            for id in needless {
                self.backend().put(&keys::forgotten(&history.model, id), "", IfPresent::Replace)?;
            }
        }
        Ok(slots
            .iter()
            .map(|slot| RevisionRef { model: history.model.clone(), revision: slot.id })
            .collect())
    }

    fn forget_slots(
        &self,
        chosen: &[(History, Vec<Slot>)],
        options: &ForgetOptions,
    ) -> Result<ForgetReport> {
        let mut planned = Vec::new();
        let mut report = ForgetReport { dry_run: options.dry_run, ..Default::default() };
        for (history, slots) in chosen {
            report.kept += history.live().len();
            for &slot in slots {
                if options.files.is_empty() {
                    planned.push((history, slot, None));
                } else if let Some(lighter) = without_files(&history.read(slot)?, &options.files)? {
                    planned.push((history, slot, Some(lighter)));
                }
            }
        }
        report.kept = report.kept.saturating_sub(planned.len());
        if !options.dry_run {
            chosen.iter().try_for_each(|(history, _)| self.settle_marks(history))?;
            // A mark needs no index, and so works on a full disk.
            let (_lock, intake) = match options.files.is_empty() {
                true => (Some(Lock::on_store(self, Mode::Shared, "forget")?), None),
                false => (None, Some(Intake::begin(self, "forget")?)),
            };
            for (history, slot, lighter) in &planned {
                self.go_on()?;
                let mark = |id| keys::forgotten(&history.model, id);
                if let Some((intake, lighter)) = intake.as_ref().zip(lighter.as_ref()) {
                    // Before the lock was held, another `forget` and a `gc` may have taken it.
                    history.read(*slot)?;
                    intake.publish(lighter)?;
                    self.backend().delete(&mark(lighter.id()))?;
                }
                self.backend().put(&mark(slot.id), "", IfPresent::Replace)?;
            }
        }
        report.forgotten.extend(planned.iter().map(|(history, slot, lighter)| Forgotten {
            model: history.model.clone(),
            revision: slot.id,
            time: Timestamp::from_nanosecond(slot.time.into()).unwrap_or_default(),
            replaced_by: lighter.as_ref().map(Revision::id),
        }));
        Ok(report)
    }

    /// An earlier run may have died before its marks were durable, and leave this one nothing to do.
    fn settle_marks(&self, history: &History) -> Result<()> {
        self.backend().settle(&keys::forgotten(&history.model, Id::of(&[])))
    }
}

/// Each tag with what it pins. A damaged one fails this, as it may have pinned any revision.
fn pins(history: &History) -> Result<Vec<(String, Slot)>> {
    let pin = |name: &String| Ok(history.tagged(name)?.map(|slot| (name.clone(), slot)));
    Ok(history.store.request_each(&history.tag_names, pin)?.into_iter().flatten().collect())
}

impl Retention {
    fn keeps(&self, history: &History) -> Result<HashSet<Id>> {
        let live = history.live();
        let Some(latest) = live.last() else { return Ok(HashSet::new()) };
        let mut kept: Vec<&Slot> = live.iter().rev().take(self.keep_last.unwrap_or(0)).collect();
        if let Some(span) = self.keep_within {
            kept.extend(
                live.iter().filter(|slot| u128::from(latest.time - slot.time) <= span.as_nanos()),
            );
        }
        match self.keep_every {
            Some(Spacing::Steps(0) | Spacing::Period(Duration::ZERO)) => {
                return Err(Error::invalid("spacing", 0, "it must be more than zero"));
            }
            Some(Spacing::Steps(spacing)) => {
                for slot in &live {
                    let revision = history.read(*slot)?;
                    let step = revision.meta().get("step").and_then(|step| step.parse().ok());
                    kept.extend(
                        (step.unwrap_or(revision.manifest.number) % spacing == 0).then_some(slot),
                    );
                }
            }
            Some(Spacing::Period(length)) => {
                let period = |slot: &Slot| u128::from(slot.time) / length.as_nanos();
                kept.extend(live.chunk_by(|a, b| period(a) == period(b)).map(|slots| &slots[0]));
            }
            None if kept.is_empty() => {
                let reason = "it keeps nothing; to forget every revision, name them";
                return Err(Error::invalid("retention for", &history.model, reason));
            }
            None => {}
        }
        Ok(kept.into_iter().chain([latest]).map(|slot| slot.id).collect())
    }
}

/// The revisions that were made from `originals`, or from one another, by dropping files.
fn replacements(history: &History, originals: &[Slot]) -> Result<HashSet<Id>> {
    let (mut found, mut pending) = (HashSet::new(), originals.to_vec());
    while let Some(original) = pending.pop() {
        // A replacement keeps the time of what it replaces.
        let others = history.slots.iter().filter(|it| it.time == original.time && **it != original);
        for revision in history.readable(&Vec::from_iter(others.copied()))? {
            if revision.replaces() == Some(original.id) && found.insert(revision.id()) {
                pending.push(Slot::from(&revision));
            }
        }
    }
    Ok(found)
}

/// `revision` without the files that match, at the same place in its model's order. `None` if it
/// has no such file.
fn without_files(revision: &Revision, dropped: &Globs) -> Result<Option<Revision>> {
    let mut manifest = Manifest::clone(&revision.manifest);
    manifest.files.retain(|file| !dropped.matches_path(&file.path));
    if manifest.files.len() == revision.files().len() {
        return Ok(None);
    }
    let refuse = |reason: String| Err(Error::invalid("pattern", dropped, reason));
    if manifest.files.is_empty() {
        return refuse(format!("it matches every file of {}", revision.reference()));
    }
    for set in &mut manifest.weight_sets {
        let shards = set.files.len();
        set.files.retain(|path| !dropped.matches_path(path));
        let keeps_index = set.shard_index.as_ref().map(|path| !dropped.matches_path(path));
        let is_whole = set.files.len() == shards && keeps_index != Some(false);
        if !is_whole && (!set.files.is_empty() || keeps_index == Some(true)) {
            return refuse(format!("it would leave a part of the weight set `{}`", set.name));
        }
    }
    manifest.weight_sets.retain(|set| !set.files.is_empty());
    manifest.findings.retain(|finding| finding.path == "." || !dropped.matches_path(&finding.path));
    manifest.replaces = Some(revision.id());
    Revision::new(revision.model(), &manifest).map(Some)
}
