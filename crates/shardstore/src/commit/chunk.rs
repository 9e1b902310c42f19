//! Encodes one chunk, on the ancestor that the chain policy allows.

use std::cell::Cell;

use shardstore_codec::{self as codec, Element};

use crate::catalog::plan;
use crate::error::unless_damaged;
use crate::format::pack::Entry;
use crate::format::record::{BaseChunk, BaseRef, Record};
use crate::format::segments::ChunkRef;
use crate::write::Writer;
use crate::write::chain_policy::{self, Hop};
use crate::{Id, Result};

/// The chunk that held the same elements in the base revision.
#[derive(Clone, Copy)]
pub(super) struct Predecessor {
    pub chunk: ChunkRef,
    pub element: Element,
}

/// The chunk's record, and before it any [shortcut](chain_policy::is_worth_a_shortcut) to it.
pub(super) fn encode(
    writer: &Writer,
    id: Id,
    bytes: &[u8],
    element: Element,
    predecessor: Option<Predecessor>,
) -> Result<Vec<Record>> {
    // A record that is there and not known is damaged, and its replacement leans on nothing.
    if let Some(predecessor) = predecessor
        && writer.catalog.entries(id)?.is_empty()
    {
        let predecessor = cast_source(writer, bytes, element, predecessor)?;
        if let Some(plan) = writer.catalog.plan(predecessor.chunk.id)?
            && let Some(records) =
                unless_damaged(in_chain(writer, (id, bytes, element), predecessor, &plan))?
        {
            return Ok(records);
        }
    }
    Ok(vec![Record::of_chunk(id, bytes, element, None)?])
}

/// The stored chunk whose plan holds what [`encode`] will most likely read for `predecessor`.
pub(super) fn likely_base(writer: &Writer, predecessor: Predecessor) -> Result<Option<Id>> {
    let Some(plan) = writer.catalog.plan(predecessor.chunk.id)? else { return Ok(None) };
    let chain = plan::chain(&plan);
    let hops = hops_of(chain);
    let (kept, _) = chain_policy::place(&hops, Hop { cost: likely_cost(&hops), distance: 1 });
    let kept = if chain_policy::has_small_steps(&hops) { hops.len() } else { kept };
    Ok(Some(chain[kept].header.id))
}

fn hops_of(chain: &[Entry]) -> Vec<Hop> {
    chain.iter().filter_map(|link| Hop::of(&link.header)).collect()
}

/// Guesses that the next step costs what the last one did.
fn likely_cost(hops: &[Hop]) -> u32 {
    hops.last().filter(|hop| hop.distance == 1).map_or(1, |hop| hop.cost)
}

/// `plan` is that of the predecessor.
fn in_chain(
    writer: &Writer,
    (id, bytes, element): (Id, &[u8], Element),
    predecessor: Predecessor,
    plan: &[Entry],
) -> Result<Vec<Record>> {
    let chain = plan::chain(plan);
    let hops = hops_of(chain);
    let (step, on_step) = (BaseRef { id: predecessor.chunk.id, distance: 1 }, Cell::new(None));
    let code_on = |link: BaseRef| {
        let base =
            BaseChunk { link, element: predecessor.element, bytes: writer.reader.record(link.id)? };
        let record = Record::of_chunk(id, bytes, element, Some(base))?;
        if link == step {
            on_step.set(Some(record.header.payload_len));
        }
        Ok(record)
    };
    let record = match on_ancestor(chain, &hops, predecessor, code_on)? {
        Some(record) => record,
        None => Record::of_chunk(id, bytes, element, None)?,
    };
    let is_worth =
        |len| chain_policy::is_worth_a_shortcut(len, record.header.payload_len, record.header.len);
    let is_worth_a_try =
        on_step.get().map_or_else(|| chain_policy::has_small_steps(&hops), is_worth);
    let shortcut = is_worth_a_try.then(|| code_on(step)).transpose()?;
    let shortcut =
        shortcut.filter(|it| it.header.base.is_some() && is_worth(it.header.payload_len));
    Ok(shortcut.into_iter().chain([record]).collect())
}

/// If the dtype has changed, the store may hold the very chunk that this one was cast from.
fn cast_source(
    writer: &Writer,
    bytes: &[u8],
    element: Element,
    other: Predecessor,
) -> Result<Predecessor> {
    if element.width() > other.element.width()
        && let Some(cast) = codec::cast(bytes, element, other.element)
    {
        let chunk = ChunkRef { id: Id::of(&cast), len: cast.len() as u32 };
        if writer.catalog.knows(chunk.id)? {
            return Ok(Predecessor { chunk, ..other });
        }
    }
    Ok(other)
}

/// `None` where the chunk had better begin a new chain.
fn on_ancestor(
    chain: &[Entry],
    hops: &[Hop],
    predecessor: Predecessor,
    code_on: impl Fn(BaseRef) -> Result<Record>,
) -> Result<Option<Record>> {
    // A wrong guess is mended below.
    let mut cost = likely_cost(hops);
    let mut limit = hops.len() + 1;
    loop {
        let (kept, distance) = chain_policy::place(hops, Hop { cost, distance: 1 });
        let ancestor = &chain[kept].header;
        // An ancestor of another length is of another dtype, which its record does not name.
        if kept >= limit || ancestor.len != predecessor.chunk.len {
            return Ok(None);
        }
        let record = code_on(BaseRef { id: ancestor.id, distance })?;
        let header = &record.header;
        if header.base.is_none() {
            return Ok(Some(record));
        }
        if kept == 0 {
            let is_due = distance > 1
                && chain_policy::is_due_for_root(
                    header.payload_len,
                    distance,
                    ancestor.payload_len,
                );
            return Ok((!is_due).then_some(record));
        }
        if chain_policy::fits(&hops[..kept], header.decode_cost()) {
            return Ok(Some(record));
        }
        (cost, limit) = (header.decode_cost(), kept);
    }
}
