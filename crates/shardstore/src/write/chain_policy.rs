//! How long chains may grow, and which ancestor to code on when one is full.
//!
//! When a chain is full, the next delta skips back to an earlier ancestor, and so spans several
//! versions. Most versions pay for one step and a few pay for many, and a late version decodes as
//! fast as an early one. `docs/design.md` has an example.

use shardstore_codec::DENSE_COST;

use crate::format::record::Header;

/// The most that the deltas of one chain may cost to decode.
const BUDGET: u32 = 3 * DENSE_COST;
const MAX_HOPS: usize = 16;

/// One delta of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hop {
    pub cost: u32,
    /// The versions that it spans.
    pub distance: u32,
}

impl Hop {
    pub fn of(header: &Header) -> Option<Self> {
        Some(Self { cost: header.decode_cost(), distance: header.base?.distance })
    }
}

/// Whether one more delta of this `cost` may follow `hops`.
pub(crate) fn fits(hops: &[Hop], cost: u32) -> bool {
    hops.len() < MAX_HOPS && hops.iter().map(|hop| hop.cost).sum::<u32>() + cost <= BUDGET
}

/// Chooses the base of a new version, which is `step` after the end of the chain `hops`. Returns
/// how many of the hops stay below it, and how many versions its delta spans.
pub(crate) fn place(hops: &[Hop], step: Hop) -> (usize, u32) {
    let (mut kept, mut distance) = (hops.len(), step.distance);
    if fits(hops, step.cost) {
        return (kept, distance);
    }
    // A delta over several sparse steps is budgeted as a dense one, and must leave room for another
    // sparse step.
    let room = DENSE_COST + if step.cost < DENSE_COST / 2 { step.cost } else { 0 };
    while kept > 0 {
        kept -= 1;
        distance = distance.saturating_add(hops[kept].distance);
        let beneath = &hops[..kept];
        if fits(beneath, room) && beneath.last().is_some_and(|last| distance <= last.distance) {
            break;
        }
    }
    (kept, distance)
}

/// Whether a series has drifted so far from its root that a new root costs less in the long run.
pub(crate) fn is_due_for_root(delta_len: u32, distance: u32, root_len: u32) -> bool {
    // Every later delta on the root would be about as large as this one. Such deltas get rarer as
    // the distance grows.
    u64::from(delta_len) * u64::from(distance) / 12 > u64::from(root_len.saturating_sub(delta_len))
}

/// Whether a version that is encoded against an older one should also get a delta on the previous
/// version. With this *shortcut*, a reader that has the previous version need not fetch the larger
/// record.
pub(crate) fn is_worth_a_shortcut(step_len: u32, record_len: u32, chunk_len: u32) -> bool {
    // A sparse step may be only a little smaller than the record, but it also saves fetching that
    // record's base.
    let is_sparse = u64::from(step_len) * 32 < u64::from(chunk_len) && step_len < record_len;
    is_sparse || u64::from(step_len) * 3 < u64::from(record_len)
}

/// Whether the next step may be small enough for a shortcut, judged by the last one.
pub(crate) fn has_small_steps(hops: &[Hop]) -> bool {
    hops.iter().rfind(|hop| hop.distance == 1).is_none_or(|hop| hop.cost < DENSE_COST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparse_step_gets_a_shortcut_though_its_record_is_small_too() {
        // In a random walk, 17 sparse steps together take only 2.5 times the bytes of one.
        assert!(is_worth_a_shortcut(540, 1_370, 100_000));
        assert!(!is_worth_a_shortcut(540, 540, 100_000));
        assert!(!is_worth_a_shortcut(12_000, 20_000, 100_000));
    }

    fn series(step_cost: u32, versions: usize) -> Vec<Vec<Hop>> {
        let mut hops = Vec::new();
        let next = |_| {
            let (kept, distance) = place(&hops, Hop { cost: step_cost, distance: 1 });
            hops.truncate(kept);
            hops.push(Hop { cost: (step_cost * distance).min(DENSE_COST), distance });
            hops.clone()
        };
        (0..versions).map(next).collect()
    }

    #[test]
    fn dense_steps_carry_like_a_counter() {
        let distances = |hops: &Vec<Hop>| hops.iter().map(|hop| hop.distance).collect::<Vec<_>>();
        let chains: Vec<_> = series(DENSE_COST, 8).iter().map(distances).collect();
        let expected: [&[u32]; 8] =
            [&[1], &[1, 1], &[1, 1, 1], &[4], &[4, 1], &[4, 1, 1], &[4, 3], &[4, 3, 1]];
        assert_eq!(chains, expected);
    }

    #[test]
    fn no_chain_ever_passes_the_bounds() {
        for step_cost in [1, 12, 40, 70, DENSE_COST] {
            for (hops, version) in series(step_cost, 1000).iter().zip(1..) {
                assert!(hops.len() <= MAX_HOPS);
                assert!(hops.iter().map(|hop| hop.cost).sum::<u32>() <= BUDGET);
                assert_eq!(hops.iter().map(|hop| hop.distance).sum::<u32>(), version);
            }
        }
    }
}
