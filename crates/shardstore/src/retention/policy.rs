//! Which revisions the rules of a retention keep.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::history::History;
use crate::{Error, Id, Result};

/// Which revisions of a model to keep. A revision stays if any rule keeps it.
///
/// These are always kept: the latest revision, the one with the highest step, the most recently
/// saved one, every tagged one, and the one that each tag pinned before its last move.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Retention {
    /// Keep this many of the newest revisions.
    pub keep_last: Option<usize>,
    /// Keep the revisions that are at most this much older than the latest. Counting from the
    /// latest means that an idle model loses nothing more.
    pub keep_within: Option<Duration>,
    /// Keep revisions at regular intervals.
    pub keep_every: Option<Spacing>,
}

/// How far apart the revisions are that [`Retention::keep_every`] keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spacing {
    /// Keep the revisions whose `step` metadata is a multiple of this. One without a step counts by
    /// its position: 0 for the model's first revision ever, 1 for the next, and so on.
    Steps(u64),
    /// Keep the first revision in each period of this length.
    Period(Duration),
}

/// What the rules need to know of a revision.
struct Facts {
    id: Id,
    number: u64,
    step: Option<u64>,
    saved: Option<Timestamp>,
    time: Timestamp,
    committed: Timestamp,
}

impl Retention {
    pub(super) fn keeps(&self, history: &History) -> Result<HashSet<Id>> {
        if matches!(self.keep_every, Some(Spacing::Steps(0) | Spacing::Period(Duration::ZERO))) {
            return Err(Error::invalid("spacing", 0, "it must be more than zero"));
        }
        let last = self.keep_last.unwrap_or(0);
        if last == 0 && self.keep_within.is_none() && self.keep_every.is_none() {
            let reason = "it keeps nothing; to forget every revision, name each one";
            return Err(Error::invalid("retention for", &history.model, reason));
        }
        let (live, now, mut all) = (history.live(), history.storage.now(), Vec::new());
        for slots in live.chunks(256) {
            all.extend(history.readable(slots)?.iter().map(|it| Facts {
                id: it.id(),
                number: it.manifest.number,
                step: it.step(),
                saved: it.saved(),
                time: it.time(),
                committed: it.committed(),
            }));
        }
        // A crash while thinning can leave both forms of a revision, which have one time and count as one.
        let newest = all.chunk_by(|a, b| a.time == b.time).rev().take(last.max(1));
        let mut kept: Vec<&Facts> = newest.flatten().collect();
        // Keep both the highest step and the newest save. After a restart from an earlier step they
        // differ.
        kept.extend(all.iter().filter(|it| it.step.is_some()).max_by_key(|it| it.step));
        // A save with a time in the future may come from a wrong clock, or from a file server that
        // is ahead. So keep the newest save both with and without those.
        for latest in [now, Timestamp::MAX] {
            let saves = all.iter().filter(|it| it.saved.is_some_and(|saved| saved <= latest));
            kept.extend(saves.max_by_key(|it| it.saved));
        }
        if let Some(span) = self.keep_within {
            kept.extend(within(&all, span, now));
        }
        match self.keep_every {
            Some(Spacing::Steps(spacing)) => {
                kept.extend(all.iter().filter(|it| it.step.unwrap_or(it.number) % spacing == 0));
            }
            Some(Spacing::Period(length)) => {
                let mut periods = HashSet::new();
                kept.extend(all.iter().filter(|it| {
                    let nanoseconds = it.earliest().as_nanosecond().unsigned_abs();
                    it.earliest() > now || periods.insert(nanoseconds / length.as_nanos())
                }));
            }
            None => {}
        }
        // Nothing is known of a revision that cannot be read, so no rule can let it go.
        let judged: HashSet<Id> = all.iter().map(|it| it.id).collect();
        let unjudged = live.iter().map(|slot| slot.id).filter(|id| !judged.contains(id));
        Ok(kept.into_iter().map(|it| it.id).chain(unjudged).collect())
    }
}

impl Facts {
    /// The earlier of the two times. `time` is too late if an earlier commit came from a fast
    /// clock, and `committed` is too late for an old save that was committed afterwards.
    fn earliest(&self) -> Timestamp {
        self.time.min(self.committed)
    }
}

/// The revisions that may be within `span` of the latest. A revision with a time in the future has
/// no known age, so it is kept, and the span is not counted back from it.
fn within(all: &[Facts], span: Duration, now: Timestamp) -> impl Iterator<Item = &Facts> {
    let latest = all.iter().map(Facts::earliest).filter(|time| *time <= now).max();
    let start = latest.and_then(|it| it.checked_sub(span).ok()).unwrap_or(Timestamp::MIN);
    let is_recent = |it: &Facts| (start..=now).contains(&it.earliest());
    let mut first = all.iter().position(is_recent).unwrap_or(all.len());
    // A revision that claims to be older than the one before it came from a slow clock.
    while let [.., before, doubtful] = &all[..first]
        && before.earliest() <= now
        && doubtful.earliest() < before.earliest()
    {
        first -= 1;
    }
    (all.iter().enumerate())
        .filter(move |(at, it)| *at >= first || it.committed >= start)
        .map(|(_, it)| it)
}
