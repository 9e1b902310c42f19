//! Finds every id that a live revision needs, and groups the chunks by the root of their chain.

use std::sync::Arc;

use shardstore_codec::Element;

use crate::catalog::{Catalog, plan};
use crate::format::pack::Place;
use crate::format::record::{element_byte, element_from};
use crate::format::wire::{Cursor, Put};
use crate::history::History;
use crate::read::layouts::FileLayout;
use crate::read::{Reader, name_of};
use crate::upkeep::ledger::{Ledger, place_key};
use crate::{Error, Id, Result};

const WANTED: &[u8] = b"w";
const BY_ROOT: &[u8] = b"f";
const ON_RECIPES: &[u8] = b"o";
const WALKED_TABLES: &[u8] = b"t";

/// What is known of a wanted id from the revision that first needed it.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub element: Element,
    /// The model's position among all.
    pub model: u64,
}

pub(super) fn mark(catalog: &Arc<Catalog>, ledger: &Ledger, histories: &[History]) -> Result<()> {
    for (history, model) in histories.iter().zip(0..) {
        for slot in history.live() {
            let (revision, reader) = (history.read(slot)?, Reader::over(catalog));
            let mut unwalked = Vec::new();
            for file in revision.files() {
                if ledger.get(&[WALKED_TABLES, &file.table.0])?.is_none() {
                    ledger.put(&[WALKED_TABLES, &file.table.0], &[])?;
                    unwalked.push(file);
                }
            }
            let marked = catalog.storage().workers.pipeline(
                reader.layouts_of(unwalked).map(Ok),
                |(file, map)| {
                    map.and_then(|map| mark_file(catalog, ledger, model, map))
                        .map_err(|it| it.reaching(&file.path))
                },
                Ok,
            );
            marked.map_err(|error| error.reaching(revision.reference()))?;
        }
    }
    Ok(())
}

fn mark_file(catalog: &Arc<Catalog>, ledger: &Ledger, model: u64, map: FileLayout) -> Result<()> {
    let want = |id, element| want(catalog, ledger, id, Wanted { element, model });
    want(map.table, Element::Byte)?;
    for (segment, list) in map.parts {
        let list = list?;
        list.id.into_iter().try_for_each(|id| want(id, Element::Byte))?;
        list.chunks.iter().try_for_each(|chunk| want(chunk.id, segment.element()))?;
    }
    Ok(())
}

/// Notes that `id` must still decode after the `gc`.
pub(super) fn want(catalog: &Catalog, ledger: &Ledger, id: Id, wanted: Wanted) -> Result<()> {
    if ledger.get(&[WANTED, &id.0])?.is_some() {
        return Ok(());
    }
    let plan = catalog.route(id)?;
    let root = plan::chain(&plan)
        .first()
        .ok_or_else(|| Error::damaged(name_of(id), "no whole copy of it is left"))?;
    let mut value = vec![element_byte(wanted.element)];
    value.put_number(wanted.model);
    ledger.put(&[WANTED, &id.0], &value)?;
    if root.header.sources.is_some() {
        ledger.put(&[ON_RECIPES, &root.header.id.0], &id.0)?;
    }
    let root = place_key(root.place());
    ledger.put(&[BY_ROOT, &root, &id.0], &[&id.0[..], &root].concat())
}

/// For each recipe at the root of a wanted chunk's chain, one such chunk.
pub(super) fn on_recipes(ledger: &Ledger) -> impl Iterator<Item = Result<Id>> {
    ledger.values(&[ON_RECIPES]).map(|value| Cursor(&value?).id().ok_or_else(|| ledger.garbled()))
}

pub(super) fn wanted(ledger: &Ledger, id: Id) -> Result<Option<Wanted>> {
    let parse = |value: Vec<u8>| {
        let mut bytes = Cursor(&value);
        Some(Wanted { element: element_from(bytes.byte()?)?, model: bytes.number()? })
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
