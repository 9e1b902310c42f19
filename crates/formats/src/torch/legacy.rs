//! What `torch.save` wrote before version 1.6: five pickles, then each storage after its count.

use std::collections::HashMap;

use super::spans::Spans;
use super::view::Storage;
use super::{walk, zero};
use crate::defect::{Defect, Stop};
use crate::layout::{Format, Layout};
use crate::limits;
use crate::pickle::{self, Graph, Item, over};
use crate::source::{Source, number};

/// The number that the first pickle holds.
const MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const COUNT_BYTES: u64 = 8;

pub(crate) fn begins(opening: &[u8]) -> bool {
    // From protocol 4, the header of a frame comes first.
    let ([0x80, 2 | 3, rest @ ..] | [0x80, 4 | 5, 0x95, _, _, _, _, _, _, _, _, rest @ ..]) =
        opening
    else {
        return false;
    };
    !rest.is_empty() && MAGIC.starts_with(&rest[..rest.len().min(MAGIC.len())])
}

pub(crate) fn read(source: &mut Source) -> Result<Layout, Stop> {
    // Nothing says how long the pickles are, so more is read until they fit.
    let mut len = 256 << 10;
    loop {
        let opening = source.read(0..source.len.min(len))?;
        match pickles(&opening) {
            Ok(pickles) => return read_storages(source, &pickles),
            Err(defect) if defect.code != "truncated" || len >= source.len => {
                return Err(defect.into());
            }
            Err(_) if len >= limits::PICKLE_BYTES => return Err(over(len as usize, "bytes").into()),
            Err(_) => len *= 4,
        }
    }
}

fn pickles(mut input: &[u8]) -> Result<[Graph<'_>; 5], Defect> {
    let mut next = || {
        let graph = pickle::parse(input, limits::PICKLE_OPCODES)?;
        input = &input[graph.len..];
        Ok::<_, Defect>(graph)
    };
    Ok([next()?, next()?, next()?, next()?, next()?])
}

fn read_storages(source: &mut Source, pickles: &[Graph; 5]) -> Result<Layout, Stop> {
    let [_magic, _version, _machine, graph, keys] = pickles;
    let storages = graph.persistent_ids().filter_map(|id| Storage::of_id(graph, id));
    let storages: HashMap<_, _> = storages.map(|storage| (storage.key, storage)).collect();
    if storages.values().any(|storage| storage.is_part) {
        return Err(Defect::not_understood("it has storages within storages").into());
    }
    let mut end = pickles.iter().map(|pickle| pickle.len as u64).sum::<u64>();
    let mut places = HashMap::new();
    for &key in keys.elements(keys.root) {
        let damaged = || Defect::malformed("the list of storages disagrees with the tensors");
        let Item::Text(key) = keys.get(key) else {
            return Err(damaged().into());
        };
        let storage = storages.get(key).ok_or_else(damaged)?;
        let bytes = storage.bytes.ok_or_else(damaged)?;
        let count = number(source.peek(end, COUNT_BYTES)?);
        let start = end.saturating_add(COUNT_BYTES);
        end = start.saturating_add(bytes);
        let agrees = start > source.len || count.checked_mul(storage.element_bytes) == Some(bytes);
        if !agrees || places.insert(key, start..end).is_some() {
            return Err(damaged().into());
        }
    }
    if end > source.len {
        return Err(Defect::truncated(end, source.len).into());
    }

    let (views, doubt) = walk::named_views(graph)?;
    let mut spans = Spans::default();
    (spans.doubt, spans.contents.part) = (doubt, zero::part(graph));
    spans.add(views, |key| Ok(places.remove(key)))?;
    spans.note_unnamed(places.values().map(|place| place.end - place.start).sum());
    let mut layout = spans.into_layout(Format::Torch, source.len)?;
    let trailing = source.len - end;
    layout.defects.extend(Defect::unclaimed("trailing-bytes", trailing, "after the last tensor"));
    Ok(layout)
}
