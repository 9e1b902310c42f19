//! Finds the revision that a selector such as `model@tag` names.

use super::keys::Slot;
use super::tags::{self, Tag};
use super::{History, Recent};
use crate::storage::Storage;
use crate::{Error, Result, Revision, names};

pub(crate) fn resolve(storage: &Storage, selector: &str) -> Result<Revision> {
    if let Some(revision) = by_tag(storage, selector)? {
        return Ok(revision);
    }
    let history = Recent::of_known(storage, model_of(selector))?;
    let slot = history.select(selector)?;
    if history.is_forgotten(slot.id) {
        return Err(Error::Forgotten { model: history.model().into(), revision: slot.id });
    }
    history.read(slot)
}

/// The revision of `model@tag`, with no listing. `None` for any other selector, and if it is not found.
fn by_tag(storage: &Storage, selector: &str) -> Result<Option<Revision>> {
    let is_tag = |(model, name): &(&str, &str)| {
        names::check_model(model).and(names::check_tag(name)).is_ok()
    };
    let Some((model, name)) = selector.split_once('@').filter(is_tag) else { return Ok(None) };
    let slot = match Tag::look_up(storage, model, name)? {
        Some(pin) if pin.slot.is_none() => Recent::load(storage, model)?.find(pin.id)?,
        pin => pin.and_then(|pin| pin.slot),
    };
    match slot.map(|slot| History::empty(storage, model).read(slot)) {
        Some(Err(Error::UnknownRevision { .. })) => Ok(None),
        outcome => outcome.transpose(),
    }
}

/// Like [`resolve`], but an id may name a revision that is forgotten or damaged.
#[cfg(test)]
pub(crate) fn select(storage: &Storage, selector: &str) -> Result<(History, Slot)> {
    let history = History::of_known(storage, model_of(selector))?;
    history.select(selector).map(|slot| (history, slot))
}

pub(crate) fn model_of(selector: &str) -> &str {
    selector.split(['@', '~']).next().unwrap_or(selector)
}

impl History {
    /// An id may name a revision that is forgotten or damaged.
    pub fn select(&self, selector: &str) -> Result<Slot> {
        let unknown = |near| Error::UnknownRevision { selector: selector.to_owned(), near };
        let rest = &selector[self.model.len()..];
        if let Some((key, value)) = rest.strip_prefix('@').and_then(|rest| rest.split_once('=')) {
            let has_value = |it: &Revision| it.meta().get(key).is_some_and(|found| found == value);
            return match self.newest(has_value)? {
                Some(revision) => Ok(Slot::from(&revision)),
                None => Err(unknown(self.near_values(key, value)?)),
            };
        }
        let (start, steps_back) = match rest.split_once('~') {
            Some((start, count)) => {
                let reason =
                    format!("`~` must be followed by a number, as in `{}{start}~1`", self.model);
                (start, count.parse().map_err(|_| Error::invalid("revision", selector, reason))?)
            }
            None => (rest, 0usize),
        };
        let live = self.live();
        let start = match start.strip_prefix('@') {
            Some(name) => self.select_by_name(selector, name)?,
            None => *live.last().ok_or_else(|| unknown(self.recent(&self.slots)))?,
        };
        let mut earlier = live.iter().rev().filter(|slot| **slot < start);
        match steps_back.checked_sub(1) {
            None => Ok(start),
            Some(skipped) => earlier.nth(skipped).copied().ok_or_else(|| {
                unknown(vec![format!("{}~{}", self.model, live.len().saturating_sub(1))])
            }),
        }
    }

    fn select_by_name(&self, selector: &str, name: &str) -> Result<Slot> {
        let digits = name.to_ascii_lowercase();
        let begins = |slot: &&Slot| !name.is_empty() && slot.id.to_string().starts_with(&digits);
        let candidates: Vec<Slot> = self.slots.iter().filter(begins).copied().collect();
        if names::looks_like_id(name) && !candidates.is_empty() {
            let in_full = |slot: &Slot| format!("{}@{}", self.model, slot.id);
            return match candidates[..] {
                [only] => Ok(only),
                _ => Err(Error::AmbiguousRevision {
                    selector: selector.to_owned(),
                    near: candidates.iter().map(in_full).collect(),
                }),
            };
        }
        if names::check_tag(name).is_ok()
            && let Some(slot) =
                self.find_pinned(name, || tags::read(&self.storage, &self.model, name))?
        {
            return Ok(slot);
        }
        let ids: Vec<String> = self.live().iter().map(|slot| slot.id.short()).collect();
        let tags = self.tags()?;
        let known = tags.iter().map(|(tag, _)| tag).chain(&ids).map(String::as_str);
        let alike =
            names::nearest(name, known).into_iter().map(|it| format!("{}@{it}", self.model));
        let choices = [self.recent(&candidates), alike.collect(), self.recent(&self.live())];
        let near = choices.into_iter().find(|near| !near.is_empty()).unwrap_or_default();
        Err(Error::UnknownRevision { selector: selector.to_owned(), near })
    }

    fn recent(&self, slots: &[Slot]) -> Vec<String> {
        slots.iter().rev().take(3).map(|slot| self.name_of(slot.id)).collect()
    }

    fn near_values(&self, key: &str, value: &str) -> Result<Vec<String>> {
        let revisions = self.readable(&self.live())?;
        let pairs = revisions.iter().rev().flat_map(|revision| revision.meta());
        let mut pairs: Vec<String> = pairs.map(|(key, value)| format!("{key}={value}")).collect();
        pairs.sort();
        pairs.dedup();
        let near = names::nearest(&format!("{key}={value}"), pairs.iter().map(String::as_str));
        Ok(near.iter().map(|pair| format!("{}@{pair}", self.model)).collect())
    }
}
