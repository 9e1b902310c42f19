//! The records that must be decoded, one on another, to get a chunk.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use crate::format::pack::Entry;
use crate::{Id, Result};

/// A record without a base, then the deltas that lead from it to the wanted id. Never empty.
pub(crate) type Chain = Vec<Entry>;

/// Dijkstra's search from `id` towards a record without a base. It cannot loop (invariant 9).
pub(super) fn cheapest(
    id: Id,
    entries_of: impl Fn(Id) -> Result<Vec<Entry>>,
    allow: impl Fn(&Entry) -> Result<bool>,
) -> Result<Option<Chain>> {
    // Each step is a record and the step that has it as its base.
    let mut steps: Vec<(Entry, Option<usize>)> = Vec::new();
    let (mut open, mut visited) = (BinaryHeap::new(), HashSet::new());
    let mut next = Some((id, 0, None));
    loop {
        if let Some((id, cost, dependant)) = next {
            for entry in entries_of(id)? {
                if allow(&entry)? {
                    let cost: u64 = cost + u64::from(entry.header.decode_cost());
                    open.push(Reverse((cost, entry.place(), steps.len())));
                    steps.push((entry, dependant));
                }
            }
        }
        let Some(Reverse((cost, _, step))) = open.pop() else { return Ok(None) };
        let Some(base) = steps[step].0.header.base else {
            let path = std::iter::successors(Some(step), |&step| steps[step].1);
            return Ok(Some(path.map(|step| steps[step].0).collect()));
        };
        next = (base.id != id && visited.insert(base.id)).then_some((base.id, cost, Some(step)));
    }
}

#[cfg(test)]
mod tests {
    use shardstore_codec::Codec;

    use super::*;
    use crate::format::record::{BaseRef, Header, Kind};
    use crate::id::PackId;

    /// The offsets of the chain to `wanted`, among records given as (id, base) in order of offset.
    fn chain_to(wanted: u8, records: &[(u8, Option<u8>)]) -> Option<Vec<u64>> {
        let entries = records.iter().zip(0..).map(|(&(id, base), offset)| {
            let base = base.map(|base| BaseRef { id: Id([base; 32]), distance: 1 });
            let (id, kind, codec) = (Id([id; 32]), Kind::Chunk, Codec::Raw);
            let header = Header { id, kind, codec, len: 9, payload_len: 9, base };
            Entry { header, pack: PackId([0; 16]), offset }
        });
        let entries_of = |id| Ok(entries.clone().filter(|entry| entry.header.id == id).collect());
        let chain = cheapest(Id([wanted; 32]), entries_of, |_| Ok(true)).unwrap()?;
        Some(chain.iter().map(|entry| entry.offset).collect())
    }

    #[test]
    fn the_shortest_whole_chain_wins() {
        let records = [(1, None), (2, Some(1)), (3, Some(2)), (3, Some(9)), (3, Some(1))];
        assert_eq!(chain_to(3, &records), Some(vec![0, 4]));
    }

    #[test]
    fn a_loop_is_no_chain_and_hides_none() {
        assert_eq!(chain_to(1, &[(1, Some(2)), (2, Some(1)), (2, Some(2))]), None);
        assert_eq!(chain_to(1, &[(1, Some(2)), (2, Some(1)), (2, None)]), Some(vec![2, 0]));
    }
}
