//! Finds every id that a live revision needs, and groups the chunks by the root of their chain.

use shardstore_codec::Element;

use crate::format::pack::Place;
use crate::format::segments::element_of;
use crate::format::wire::{Cursor, Put};
use crate::history::History;
use crate::read::maps::FileMap;
use crate::read::{Reader, name_of};
use crate::upkeep::ledger::{Ledger, place_key};
use crate::{Error, Id, Result};

const WANTED: &[u8] = b"w";
const BY_ROOT: &[u8] = b"f";
const WALKED_TABLES: &[u8] = b"t";

/// What is known of a wanted id from the revision that first needed it.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub element: Element,
    /// The model's position among all.
    pub model: u64,
}

pub(super) fn mark(reader: &Reader, ledger: &Ledger, histories: &[History]) -> Result<()> {
    for (history, model) in histories.iter().zip(0..) {
        for slot in history.live() {
            let revision = history.read(slot)?;
            let mut unwalked = Vec::new();
            for file in revision.files() {
                if ledger.get(&[WALKED_TABLES, &file.table.0])?.is_none() {
                    ledger.put(&[WALKED_TABLES, &file.table.0], &[])?;
                    unwalked.push(file);
                }
            }
            let marked = reader.store().pipeline(
                reader.maps(unwalked).map(Ok),
                |(file, map)| {
                    map.and_then(|map| mark_file(reader, ledger, model, map))
                        .map_err(|it| it.reaching(&file.path))
                },
                Ok,
            );
            marked.map_err(|error| error.reaching(revision.reference()))?;
        }
    }
    Ok(())
}

fn mark_file(reader: &Reader, ledger: &Ledger, model: u64, map: FileMap) -> Result<()> {
    let want = |id: Id, dtype: &str| {
        if ledger.get(&[WANTED, &id.0])?.is_some() {
            return Ok(());
        }
        let chain = reader.route(id)?;
        let root = chain
            .first()
            .ok_or_else(|| Error::damaged(name_of(id), "no whole copy of it is left"))?;
        let mut value = Vec::new();
        value.put_number(model);
        value.put_text(dtype);
        ledger.put(&[WANTED, &id.0], &value)?;
        let root = place_key(root.place());
        ledger.put(&[BY_ROOT, &root, &id.0], &[&id.0[..], &root].concat())
    };
    want(map.table, "")?;
    for (segment, list) in map.parts {
        let (list, dtype) = (list?, segment.tensor.as_ref().map_or("", |tensor| &tensor.dtype));
        list.id.into_iter().try_for_each(|id| want(id, ""))?;
        list.chunks.iter().try_for_each(|chunk| want(chunk.id, dtype))?;
    }
    Ok(())
}

pub(super) fn wanted(ledger: &Ledger, id: Id) -> Result<Option<Wanted>> {
    let parse = |value: Vec<u8>| {
        let mut bytes = Cursor(&value);
        Some(Wanted { model: bytes.number()?, element: element_of(&bytes.text()?) })
    };
    ledger
        .get(&[WANTED, &id.0])?
        .map(|value| parse(value).ok_or_else(|| ledger.garbled()))
        .transpose()
}

/// The wanted ids that share a root, family by family, in the order of their roots' places.
pub(super) fn families(ledger: &Ledger) -> impl Iterator<Item = Result<Vec<Id>>> {
    let parse = |value: Vec<u8>| -> Option<(Id, Place)> {
        let mut bytes = Cursor(&value);
        Some((bytes.id()?, (crate::id::PackId(bytes.array()?), u64::from_be_bytes(bytes.array()?))))
    };
    let members =
        ledger.values(&[BY_ROOT]).map(move |value| parse(value?).ok_or_else(|| ledger.garbled()));
    let mut members = members.peekable();
    std::iter::from_fn(move || {
        Some(members.next()?.map(|(first, root)| {
            let mut family = vec![first];
            while let Some(Ok((id, _))) =
                members.next_if(|it| it.as_ref().is_ok_and(|it| it.1 == root))
            {
                family.push(id);
            }
            family
        }))
    })
}
