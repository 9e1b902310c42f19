//! The decode plan of an id: which records to decode, in which order, and at what cost.
//!
//! Every reader of a store, from `checkout` to `gc`, gets its plans here, under the same bounds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use shardstore_codec::DENSE_COST;

use crate::format::pack::Entry;
use crate::format::recipe::MAX_SOURCE_BYTES;
use crate::{Id, Result};

/// Records in decoding order: each comes after the plans of its base or sources, and the last gives
/// the wanted id.
pub(crate) type Plan = Vec<Entry>;

/// A reader's limits. Writers stay far below them, so that a plan is still valid after `gc` has
/// lengthened its chains.
const MAX_DEPTH: usize = 8;
const MAX_RECORDS: usize = 1 << 16;

/// The work of decoding everything that a new record would depend on. Commit, `push` and `gc` all
/// check this against the writer's limits before they store a recipe.
#[derive(Default)]
pub(crate) struct Needs {
    sources: usize,
    /// The size of the chunks that the record takes directly.
    pub bytes: u64,
    records: usize,
    cost: u64,
    depth: usize,
}

impl Needs {
    /// Adds the plan of a base or a source.
    pub fn add(&mut self, plan: &[Entry]) {
        self.sources += 1;
        self.bytes += plan.last().map_or(0, |last| u64::from(last.header.len));
        self.records += plan.len();
        self.cost += cost(plan);
        self.depth = self.depth.max(depth(plan));
    }

    /// Whether one more recipe on top would nest recipes deeper than a writer allows.
    pub fn is_too_deep(&self) -> bool {
        self.depth >= 3
    }

    /// Whether a recipe for `len` bytes may have these sources.
    pub fn suit_a_recipe(&self, len: u64) -> bool {
        // Enough for a save that changes from splitting by rows to splitting by columns among some
        // dozens of ranks.
        const MAX_SLOWDOWN: u64 = 64;
        // A short chunk counts as this long, because its sources seldom are shorter and must be
        // decoded in full.
        const LEAST_COUNTED_LEN: u64 = 512 << 10;
        !self.is_too_deep()
            && self.sources <= 256
            && self.bytes <= 48 << 20
            && self.records <= 2048
            && self.cost <= MAX_SLOWDOWN * len.max(LEAST_COUNTED_LEN) * u64::from(DENSE_COST)
    }
}

/// The time to decode these records, in bytes times their [cost](shardstore_codec::decode_cost).
pub(crate) fn cost(plan: &[Entry]) -> u64 {
    plan.iter().map(|it| u64::from(it.header.decode_cost()) * u64::from(it.header.len.max(1))).sum()
}

/// How deeply recipes are nested in the plan.
pub(crate) fn depth(plan: &[Entry]) -> usize {
    let mut stack = Vec::new();
    for header in plan.iter().map(|entry| &entry.header) {
        let beneath = stack.drain(stack.len().saturating_sub(header.needs().count())..).max();
        stack.push(beneath.unwrap_or(0) + usize::from(header.sources.is_some()));
    }
    stack.pop().unwrap_or(0)
}

/// The end of a plan: a record without a base, which may be a recipe, and the deltas on it.
pub(crate) fn chain(plan: &[Entry]) -> &[Entry] {
    &plan[plan.iter().rposition(|entry| entry.header.base.is_none()).unwrap_or(0)..]
}

/// The plan of the last record of `plans`, which may hold several one after another.
pub(crate) fn last_of<T: AsRef<Entry>>(plans: &[T]) -> &[T] {
    let mut open = 1;
    let first = plans.iter().rposition(|it| {
        open = open - 1 + it.as_ref().header.needs().count();
        open == 0
    });
    &plans[first.unwrap_or(0)..]
}

/// The cheapest whole plan for `id`. It cannot loop (invariant 9).
pub(crate) fn cheapest(
    id: Id,
    entries_of: impl Fn(Id) -> Result<Vec<Entry>>,
    allow: impl Fn(&Entry) -> Result<bool>,
) -> Result<Option<Plan>> {
    let (open, found) = Default::default();
    Search { entries_of: &entries_of, allow: &allow, open, found, looked_at: 0 }.cheapest(id)
}

struct Search<'a> {
    entries_of: &'a dyn Fn(Id) -> Result<Vec<Entry>>,
    allow: &'a dyn Fn(&Entry) -> Result<bool>,
    /// The recipes whose sources are being searched. A source must not depend on one of them, or
    /// the plan would loop.
    open: Vec<Id>,
    /// The plans found for sources so far. Nested recipes share many sources.
    found: HashMap<Id, Plan>,
    looked_at: usize,
}

impl Search<'_> {
    /// Dijkstra's search along the deltas, from `id` towards a record without a base.
    fn cheapest(&mut self, id: Id) -> Result<Option<Plan>> {
        // Each step is a record, the step that has it as its base, and the plans of its sources.
        let mut steps: Vec<(Entry, Option<usize>, Option<Plan>)> = Vec::new();
        let (mut queue, mut visited) = (BinaryHeap::new(), HashSet::new());
        let mut next = Some((id, 0, None));
        loop {
            if let Some((id, so_far, dependant)) =
                next.take().filter(|it| !self.open.contains(&it.0))
            {
                for entry in (self.entries_of)(id)? {
                    if (self.allow)(&entry)? {
                        let total: u64 = so_far + cost(std::slice::from_ref(&entry));
                        queue.push(Reverse((total, entry.place(), steps.len())));
                        steps.push((entry, dependant, None));
                    }
                }
            }
            let Some(Reverse((so_far, place, step))) = queue.pop() else { return Ok(None) };
            let (entry, _, sources) = &mut steps[step];
            if let Some(base) = entry.header.base {
                next = (base.id != id && visited.insert(base.id)).then_some((
                    base.id,
                    so_far,
                    Some(step),
                ));
            } else if entry.header.sources.is_some() && sources.is_none() {
                // The recipe goes back into the queue, now with the cost of its sources.
                *sources = self.sources_of(entry)?;
                queue.extend(sources.as_ref().map(|it| Reverse((so_far + cost(it), place, step))));
            } else {
                let mut plan = sources.take().unwrap_or_default();
                let path = std::iter::successors(Some(step), |&step| steps[step].1);
                plan.extend(path.map(|step| steps[step].0.clone()));
                return Ok(Some(plan));
            }
        }
    }

    fn sources_of(&mut self, recipe: &Entry) -> Result<Option<Plan>> {
        self.looked_at += 1;
        if self.open.len() == MAX_DEPTH || self.looked_at > MAX_RECORDS * MAX_DEPTH {
            return Ok(None);
        }
        self.open.push(recipe.header.id);
        let plans = self.plans_of(recipe);
        self.open.pop();
        plans
    }

    fn plans_of(&mut self, recipe: &Entry) -> Result<Option<Plan>> {
        let (mut plans, mut bytes) = (Plan::new(), 0);
        for id in recipe.header.needs() {
            if !self.found.contains_key(&id) {
                let Some(plan) = self.cheapest(id)? else { return Ok(None) };
                self.found.insert(id, plan);
            }
            let plan = &self.found[&id];
            bytes += u64::from(plan[plan.len() - 1].header.len);
            self.looked_at += plan.len();
            if bytes > MAX_SOURCE_BYTES || self.looked_at > MAX_RECORDS * MAX_DEPTH {
                return Ok(None);
            }
            plans.extend_from_slice(plan);
        }
        Ok(Some(plans).filter(|plans| plans.len() <= MAX_RECORDS))
    }
}

#[cfg(test)]
mod tests {
    use shardstore_codec::{Codec, Element};

    use super::*;
    use crate::format::record::{BaseRef, Header, Kind, SourceChunk};
    use crate::id::PackId;

    /// The offsets of the plan for `wanted`, among records given in order of offset as their id, their
    /// base and their sources.
    fn plan_for(wanted: u8, records: &[(u8, Option<u8>, &[u8])]) -> Option<Vec<u64>> {
        let entries = records.iter().zip(0..).map(|(&(id, base, sources), offset)| {
            let base = base.map(|base| BaseRef { id: Id([base; 32]), distance: 1 });
            let source = |&id: &u8| SourceChunk { id: Id([id; 32]), element: Element::Byte };
            let sources = (!sources.is_empty()).then(|| sources.iter().map(source).collect());
            let (id, kind, codec) = (Id([id; 32]), Kind::Chunk, Codec::Raw);
            let header = Header { id, kind, codec, len: 9, payload_len: 9, base, sources };
            Entry { header, pack: PackId([0; 16]), offset }
        });
        let entries_of = |id| Ok(entries.clone().filter(|entry| entry.header.id == id).collect());
        let plan = cheapest(Id([wanted; 32]), entries_of, |_| Ok(true)).unwrap()?;
        assert_eq!(last_of(&[&plan[..], &plan].concat()), plan);
        Some(plan.iter().map(|entry| entry.offset).collect())
    }

    fn chain_to(wanted: u8, records: &[(u8, Option<u8>)]) -> Option<Vec<u64>> {
        plan_for(wanted, &Vec::from_iter(records.iter().map(|&(id, base)| (id, base, &[][..]))))
    }

    #[test]
    fn a_recipe_follows_its_sources_and_needs_them_all() {
        let mut records: Vec<(u8, _, &[u8])> =
            vec![(1, None, &[]), (2, Some(1), &[]), (3, None, &[2, 5]), (4, Some(3), &[])];
        assert_eq!(plan_for(4, &records), None);
        records.push((5, None, &[4]));
        assert_eq!(plan_for(4, &records), None);
        records.push((5, None, &[]));
        assert_eq!(plan_for(4, &records), Some(vec![0, 1, 5, 2, 3]));
        records.push((3, None, &[]));
        assert_eq!(plan_for(4, &records), Some(vec![6, 3]));
    }

    #[test]
    fn recipes_that_multiply_the_work_are_no_plan() {
        let sources: Vec<[u8; 16]> = (0..7).map(|id| [id; 16]).collect();
        let recipes = sources.iter().zip(1..).map(|(sources, id)| (id, None, &sources[..]));
        let records: Vec<_> = [(0, None, &[][..])].into_iter().chain(recipes).collect();
        assert_eq!(plan_for(2, &records).map(|plan| plan.len()), Some(273));
        assert_eq!(plan_for(7, &records), None);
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
