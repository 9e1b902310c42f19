//! Where a new revision goes in its model's order.

use jiff::Timestamp;

use super::{History, Recent};

/// The room that is left after the latest revision, in nanoseconds, for saves that come late.
const GAP: u64 = 1_000_000;
/// How much of such room one of them takes.
const LATE_GAP: u64 = 1_000;

/// The time of a revision that follows all that the model has, whatever this clock says.
pub(crate) fn last(history: &Recent, now: Timestamp) -> Timestamp {
    let latest = history.last().map_or(0, |slot| slot.time);
    if now > timestamp(latest) { now } else { timestamp(latest.saturating_add(GAP)) }
}

/// The time of a revision that comes just before the one of `time`.
pub(crate) fn before(history: &History, time: u64) -> Timestamp {
    match history.slots.iter().rfind(|slot| slot.time < time) {
        Some(previous) => after(history, previous.time),
        None => timestamp(time.saturating_sub(1_000 * GAP)),
    }
}

/// The time of a revision that comes just after the one of `time`.
pub(crate) fn after(history: &History, time: u64) -> Timestamp {
    let room = history.slots.iter().find(|slot| slot.time > time).map(|next| next.time - time);
    timestamp(time.saturating_add(room.map_or(LATE_GAP, |room| LATE_GAP.min(room / 2))))
}

fn timestamp(nanoseconds: u64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}
