//! Decides which chunks of a family to encode again, and against which bases. A family is the
//! wanted chunks whose chains share a root.

use std::collections::HashMap;

use shardstore_codec::DENSE_COST;

use super::mark::size_alone;
use super::routes::Wanted;
use crate::catalog::{Plan, plan};
use crate::format::pack::{Entry, Place};
use crate::format::record::BaseRef;
use crate::write::chain_policy::{self, Hop};
use crate::{Id, Result};

/// Encoding again must free more than it writes, by at least one part in this many.
const LEAST_GAIN: u64 = 32;

pub(super) struct Member {
    pub wanted: Wanted,
    /// Its chain as it is now.
    chain: Vec<Entry>,
    /// If the chain begins with a recipe that will be deleted, the records that the recipe needs.
    beneath_lost_recipe: Option<Vec<Entry>>,
}

impl Member {
    pub fn new(
        wanted: Wanted,
        mut plan: Plan,
        is_recipe_kept: impl FnOnce(Id) -> Result<bool>,
    ) -> Result<Self> {
        let chain = plan.split_off(plan.len() - plan::chain(&plan).len());
        let is_lost = chain[0].header.sources.is_some() && !is_recipe_kept(chain[0].header.id)?;
        Ok(Self { wanted, chain, beneath_lost_recipe: is_lost.then_some(plan) })
    }

    fn own(&self) -> &Entry {
        &self.chain[self.chain.len() - 1]
    }

    /// Versions since the root.
    fn version(&self) -> u32 {
        let distances =
            self.chain.iter().filter_map(|link| link.header.base).map(|base| base.distance);
        distances.fold(0, u32::saturating_add)
    }
}

/// A chunk to code again.
pub(super) struct Recoding {
    pub id: Id,
    pub base: Option<BaseRef>,
    pub estimated_len: u64,
}

pub(super) struct Verdict {
    /// Bases come before what is coded on them.
    pub recodings: Vec<Recoding>,
    pub kept: Vec<Entry>,
    /// Records that may go once the recodings are stored.
    pub dropped: Vec<Entry>,
}

/// A member's chain as it will be: the ids from its root to itself, and the hops between them.
#[derive(Clone, Default)]
struct Future {
    ids: Vec<Id>,
    hops: Vec<Hop>,
}

pub(super) fn judge(mut members: Vec<Member>, thorough: bool) -> Verdict {
    // Depth first, nearer versions first: the order in which a series was committed.
    members.sort_by_cached_key(|member| {
        let step = |link: &Entry| (link.header.base.map(|base| base.distance), link.header.id);
        member.chain.iter().map(step).collect::<Vec<_>>()
    });
    let mut records: HashMap<Place, Entry> =
        members.iter().flat_map(|it| &it.chain).map(|it| (it.place(), it.clone())).collect();
    let everything: Vec<Entry> = records.values().cloned().collect();
    let (mut recodings, mut kept) = (Vec::new(), Vec::new());
    let mut done: HashMap<Id, (&Member, Future)> = HashMap::new();
    let (mut previous, lost_recipe) =
        (None, members.iter().find_map(|it| it.beneath_lost_recipe.as_ref()));
    for member in &members {
        let own = member.own();
        let future = match unchanged(own, &done)
            .filter(|_| own.header.sources.is_none() || lost_recipe.is_none())
        {
            Some(future) => {
                kept.extend(records.remove(&own.place()));
                future
            }
            None => {
                let (recoding, future) = recode(member, previous, &done);
                recodings.push(recoding);
                future
            }
        };
        done.insert(own.header.id, (member, future));
        previous = Some(own.header.id);
    }
    let freed: u64 = records.values().map(|record| record.header.stored_len()).sum();
    let written: u64 = recodings.iter().map(|recoding| recoding.estimated_len).sum();
    // If a recipe is dropped, its sources may be deleted, so the family must be encoded again
    // whatever that costs.
    let dropped = records.into_values().chain(lost_recipe.into_iter().flatten().cloned()).collect();
    match thorough || lost_recipe.is_some() || freed > written + written / LEAST_GAIN {
        true => Verdict { recodings, kept, dropped },
        false => Verdict { recodings: Vec::new(), kept: everything, dropped: Vec::new() },
    }
}

/// The chain that `own` will have if it can stay as it is.
fn unchanged(own: &Entry, done: &HashMap<Id, (&Member, Future)>) -> Option<Future> {
    let mut future = Future::default();
    if let Some((base, hop)) = own.header.base.zip(Hop::of(&own.header)) {
        let (member, beneath) = done.get(&base.id)?;
        let was: Vec<Hop> = member.chain.iter().filter_map(|link| Hop::of(&link.header)).collect();
        if beneath.hops != was && !chain_policy::fits(&beneath.hops, hop.cost) {
            return None;
        }
        future = beneath.clone();
        future.hops.push(hop);
    }
    future.ids.push(own.header.id);
    Some(future)
}

fn recode(
    member: &Member,
    previous: Option<Id>,
    done: &HashMap<Id, (&Member, Future)>,
) -> (Recoding, Future) {
    let id = member.own().header.id;
    let ancestor = member.chain.iter().rev().find_map(|link| done.get(&link.header.id));
    let previous = previous.map(|id| &done[&id]);
    // In a series of steps, the previous member is the best base. Among fine-tunes, their common
    // ancestor is.
    let in_series = previous.filter(|(it, _)| {
        it.wanted.model == member.wanted.model && it.version() < member.version()
    });
    let root = &member.chain[0].header;
    let root_len = match root.sources {
        Some(_) => size_alone(root.len, member.wanted.element),
        None => root.stored_len(),
    };
    let Some((nearest, beneath)) = in_series.or(ancestor).or(previous) else {
        return (
            Recoding { id, base: None, estimated_len: root_len },
            Future { ids: vec![id], hops: Vec::new() },
        );
    };
    let distance = member.version().abs_diff(nearest.version()).max(1);
    let own = &member.own().header;
    let spans = distance.div_ceil(own.base.map_or(1, |base| base.distance.max(1)));
    let cost = own.decode_cost().saturating_mul(spans).min(DENSE_COST);
    let (kept, distance) = chain_policy::place(&beneath.hops, Hop { cost, distance });

    // Sparse deltas add up, while a dense delta grows only slowly with the distance.
    let growth = if own.decode_cost() < DENSE_COST / 2 { u64::from(spans) * 10 } else { 11 };
    let estimated_len = (own.stored_len() * growth / 10).min(root_len.max(own.stored_len()));
    let mut future =
        Future { ids: beneath.ids[..=kept].to_vec(), hops: beneath.hops[..kept].to_vec() };
    let base = Some(BaseRef { id: future.ids[kept], distance });
    future.ids.push(id);
    future
        .hops
        .push(Hop { cost: if kept == beneath.hops.len() { cost } else { DENSE_COST }, distance });
    (Recoding { id, base, estimated_len }, future)
}
