//! Retention. Forgetting only marks a revision, and can be undone until `gc` (invariant 10).

mod policy;
mod thinning;
mod weights_only;

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

pub use self::policy::{Retention, Spacing};
use self::thinning::without_files;
use self::weights_only::{keep_weights_only, training_state_of};
use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::error::unless_damaged;
use crate::history::keys::{self, Slot};
use crate::history::tags::Tag;
use crate::history::{History, model_of};
use crate::lock::{Lock, Mode, is_doubted};
use crate::storage::Storage;
use crate::write::{Writer, hints};
use crate::{Error, Globs, Id, Result, Revision, RevisionRef};

/// How to forget.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ForgetOptions {
    /// If not empty, drop only these files: each revision is replaced by one without them.
    pub files: Globs,
    /// Drop only the training state. Weights that share their files with it are written anew, as
    /// safetensors.
    pub training_state: bool,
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
    /// If only some files were dropped, the revision that replaces this one.
    pub replaced_by: Option<Id>,
    /// The files that were dropped, and the sets of training state that were removed from files
    /// that also hold weights.
    pub dropped: Vec<String>,
}

impl Forgotten {
    fn new(history: &History, slot: Slot, lighter: Option<&Revision>) -> Self {
        let time = Timestamp::from_nanosecond(slot.time.into()).unwrap_or_default();
        Self {
            model: history.model.clone(),
            revision: slot.id,
            time,
            replaced_by: lighter.map(Revision::id),
            dropped: Vec::new(),
        }
    }
}

pub(crate) fn forget(
    storage: &Storage,
    selectors: &[impl AsRef<str>],
    options: &ForgetOptions,
) -> Result<ForgetReport> {
    // All are found first, as forgetting `model~1` changes what `model~2` means.
    let mut chosen: Vec<(History, Vec<Slot>)> = Vec::new();
    for selector in selectors.iter().map(AsRef::as_ref) {
        let model = model_of(selector);
        if model == selector {
            let reason = format!(
                "name a revision, such as `{model}~0` for the latest, or say which ones to keep"
            );
            return Err(Error::invalid("revision to forget", selector, reason));
        }
        let at =
            chosen.iter().position(|(history, _)| history.model == model).unwrap_or(chosen.len());
        if at == chosen.len() {
            chosen.push((History::of_known(storage, model)?, Vec::new()));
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
    forget_slots(storage, &chosen, options)
}

pub(crate) fn retain(
    storage: &Storage,
    model: &str,
    retention: &Retention,
    options: &ForgetOptions,
) -> Result<ForgetReport> {
    let history = History::of_known(storage, model)?;
    let mut kept = retention.keeps(&history)?;
    kept.extend(pins(&history)?.into_iter().map(|(_, slot)| slot.id));
    let previous = |name: &String| Tag::load(storage, model, name)?.previous_targets();
    kept.extend(storage.request_each(&history.tag_names, previous)?.into_iter().flatten());
    let mut slots = history.live();
    slots.retain(|slot| !kept.contains(&slot.id));
    forget_slots(storage, &[(history, slots)], options)
}

pub(crate) fn unforget(
    storage: &Storage,
    selector: &str,
    dry_run: bool,
) -> Result<Vec<RevisionRef>> {
    let lock = (!dry_run).then(|| Lock::on_store(storage, Mode::Shared, "forget --undo"));
    let lock = lock.transpose()?;
    let history = History::of_known(storage, model_of(selector))?;
    let mut slots = match history.model == selector {
        true => history.slots.clone(),
        false => vec![history.select(selector)?],
    };
    let lighter = replacements(&history, &slots)?;
    slots.retain(|slot| history.marked.contains(&slot.id) && !lighter.contains(&slot.id));
    let mut needless = replacements(&history, &slots)?;
    history.tags()?.iter().flat_map(|(_, id)| id).for_each(|id| _ = needless.remove(id));
    if let Some(lock) = lock {
        make_marks_durable(storage, &history)?;
        slots.iter().try_for_each(|slot| lock.refuse_retired(&history.model, slot.id))?;
        for slot in &slots {
            lock.check()?;
            // A late request may have restored the revision object after `gc` deleted its records.
            if is_doubted(storage, slot.id)? && !is_known(&history.read(*slot)?, storage, &lock)? {
                return Err(Error::BeingCollected { model: history.model, revision: slot.id });
            }
            storage.backend().delete(&keys::forgotten(&history.model, slot.id))?;
        }
        lock.check()?;
        for id in needless {
            storage.backend().put(&keys::forgotten(&history.model, id), "", IfPresent::Replace)?;
        }
    }
    Ok(slots
        .iter()
        .map(|slot| RevisionRef { model: history.model.clone(), revision: slot.id })
        .collect())
}

fn is_known(revision: &Revision, storage: &Storage, lock: &Lock) -> Result<bool> {
    let catalog = Catalog::open(storage)?;
    catalog.avoid(lock.retired().packs.iter().copied());
    Ok(unless_damaged(hints::needs_of(&catalog, revision))?.is_some_and(|it| it.unmet.is_empty()))
}

fn forget_slots(
    storage: &Storage,
    chosen: &[(History, Vec<Slot>)],
    options: &ForgetOptions,
) -> Result<ForgetReport> {
    if options.training_state {
        return drop_training_state(storage, chosen, options);
    }
    let mut planned = Vec::new();
    let mut report = ForgetReport { dry_run: options.dry_run, ..Default::default() };
    for (history, slots) in chosen {
        report.kept += history.live().len();
        for &slot in slots {
            if options.files.is_empty() {
                planned.push((history, slot, None));
            } else if let Some(lighter) =
                without_files(storage, &history.read(slot)?, &options.files)?
            {
                planned.push((history, slot, Some(lighter)));
            }
        }
    }
    report.kept = report.kept.saturating_sub(planned.len());
    if !options.dry_run {
        chosen.iter().try_for_each(|(history, _)| make_marks_durable(storage, history))?;
        // A mark needs no index, and so works on a full disk.
        let (_lock, writer) = match options.files.is_empty() {
            true => (Some(Lock::on_store(storage, Mode::Shared, "forget")?), None),
            false => (None, Some(Writer::begin(storage, "forget")?)),
        };
        for (history, slot, lighter) in &planned {
            storage.workers.go_on()?;
            let mark = |id| keys::forgotten(&history.model, id);
            if let Some((writer, (lighter, _))) = writer.as_ref().zip(lighter.as_ref()) {
                // Check that it still exists: another `forget` and a `gc` may have run before we
                // got the lock.
                history.read(*slot)?;
                writer.publish(lighter)?;
                storage.backend().delete(&mark(lighter.id()))?;
                // If the lease has lapsed, `gc` may have deleted the replacement while it still had
                // a mark.
                writer.lock()?.check()?;
            }
            storage.backend().put(&mark(slot.id), "", IfPresent::Replace)?;
        }
    }
    for (history, slot, thinned) in &planned {
        let (lighter, dropped) = thinned.clone().unzip();
        report.forgotten.push(Forgotten {
            dropped: dropped.unwrap_or_default(),
            ..Forgotten::new(history, *slot, lighter.as_ref())
        });
    }
    Ok(report)
}

fn drop_training_state(
    storage: &Storage,
    chosen: &[(History, Vec<Slot>)],
    options: &ForgetOptions,
) -> Result<ForgetReport> {
    if !options.files.is_empty() {
        return Err(Error::invalid(
            "pattern",
            &options.files,
            "drop files and training state one after the other",
        ));
    }
    let mut report = ForgetReport { dry_run: options.dry_run, ..Default::default() };
    // Every revision is judged before any is changed, so that a refusal changes nothing.
    let mut planned = Vec::new();
    for (history, slots) in chosen {
        report.kept += history.live().len();
        for &slot in slots {
            let dropped = training_state_of(storage, &history.read(slot)?)?;
            planned.extend((!dropped.is_empty()).then_some((history, slot, dropped)));
        }
    }
    report.kept -= planned.len();
    if !options.dry_run {
        chosen.iter().try_for_each(|(history, _)| make_marks_durable(storage, history))?;
    }
    for (history, slot, dropped) in planned {
        let lighter = (!options.dry_run).then(|| keep_weights_only(storage, &history.model, slot));
        report.forgotten.push(Forgotten {
            dropped,
            ..Forgotten::new(history, slot, lighter.transpose()?.as_ref())
        });
    }
    Ok(report)
}

/// An earlier run may have died before its marks were durable. This run would see them, and write
/// nothing.
fn make_marks_durable(storage: &Storage, history: &History) -> Result<()> {
    storage.backend().make_durable(&keys::forgotten(&history.model, Id::of(&[])))
}

/// Each tag with what it pins. Fails if a tag is damaged, since it may have pinned any revision.
fn pins(history: &History) -> Result<Vec<(String, Slot)>> {
    let pin = |name: &String| Ok(history.tagged(name)?.map(|slot| (name.clone(), slot)));
    Ok(history.storage.request_each(&history.tag_names, pin)?.into_iter().flatten().collect())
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
