//! Finds every id that a revision in scope needs, and groups the chunks by the root of their chain.

use std::collections::HashSet;

use shardstore_codec::Element;

use super::revisions::{self, Revisions};
use super::routes::{Routes, Wanted};
use super::scope::Scope;
use crate::catalog::ledger::{Ledger, place_key};
use crate::catalog::plan;
use crate::format::pack::Place;
use crate::format::record::{SourceChunk, element_byte, element_from};
use crate::format::wire::{Cursor, Put};
use crate::history::keys::Slot;
use crate::parallel::{LOOKUPS_PER_JOB, batches};
use crate::read::layouts::FileLayout;
use crate::read::{Reader, name_of};
use crate::{Error, FileEntry, Id, Result, Revision};

const WANTED: &[u8] = b"w";
const BY_ROOT: &[u8] = b"f";
const ON_RECIPES: &[u8] = b"o";
const WITH_SEVERAL_RECORDS: &[u8] = b"r";
const DELTAS: &[u8] = b"d";
const WALKED_TABLES: &[u8] = b"t";

/// Returns the marks, and the revisions that proved damaged. If there are any, the marks must be
/// discarded.
pub(super) fn mark(
    routes: &Routes,
    revisions: &Revisions,
    scope: &Scope,
) -> Result<(Ledger, Vec<Damaged>)> {
    let (storage, mut damaged) = (routes.catalog.storage(), Vec::new());
    let ledger = Ledger::new(storage)?;
    for some in scope.revisions.chunks(64) {
        let read =
            |&(model, slot): &(usize, Slot)| Ok(revisions::read(&revisions.histories[model], slot));
        for (&(model, slot), revision) in some.iter().zip(storage.request_each(some, read)?) {
            let marked = revision.and_then(|revision| {
                mark_revision(routes, &ledger, model as u64, &revision)
                    .map_err(|error| error.reaching(revision.reference()))
            });
            match marked {
                Err(damage @ Error::Damaged { .. }) => damaged.push(((model, slot), damage)),
                outcome => outcome?,
            }
        }
    }
    Ok((ledger, damaged))
}

/// A revision of the scope, and what is wrong with it.
pub(super) type Damaged = ((usize, Slot), Error);

fn mark_revision(routes: &Routes, ledger: &Ledger, model: u64, revision: &Revision) -> Result<()> {
    let (reader, is_standalone) = (Reader::over(routes.catalog), revision.manifest.standalone);
    let key_of = |table: Id| [WALKED_TABLES, &[is_standalone.into()], &table.0].concat();
    let (mut unwalked, mut tables) = (Vec::new(), HashSet::new());
    for file in revision.files() {
        if tables.insert(file.table) && ledger.get(&[&key_of(file.table)])?.is_none() {
            unwalked.push(file);
        }
    }
    let ids = reader.layouts_of(unwalked.clone()).flat_map(|(file, layout)| {
        let ids = layout.map_or_else(|error| vec![Err(error)], FileLayout::into_ids);
        ids.into_iter().map(move |named| Ok((file, named)))
    });
    let mark = |(file, named): (&FileEntry, Result<(Id, Element)>)| {
        let wanted = |element| Wanted { element, model, is_standalone };
        (named.and_then(|(id, element)| want(routes, ledger, id, wanted(element))))
            .map_err(|error| error.reaching(&file.path))
    };
    let jobs = batches(ids, LOOKUPS_PER_JOB, |_| 1);
    reader.storage().workers.pipeline(jobs, |ids| ids.into_iter().try_for_each(mark), Ok)?;
    unwalked.iter().try_for_each(|file| ledger.put(&[&key_of(file.table)], &[]))
}

/// Notes that `id` must still decode after the `gc`.
pub(super) fn want(routes: &Routes, ledger: &Ledger, id: Id, wanted: Wanted) -> Result<()> {
    if self::wanted(ledger, id)?.is_some_and(|known| known.is_standalone || !wanted.is_standalone) {
        return Ok(());
    }
    let plan = routes.route(id)?;
    let root = plan::chain(&plan)
        .first()
        .ok_or_else(|| Error::damaged(name_of(id), "no whole copy of it is left"))?;
    let mut value = vec![element_byte(wanted.element), wanted.is_standalone.into()];
    value.put_number(wanted.model);
    ledger.put(&[WANTED, &id.0], &value)?;
    if routes.catalog.entries(id)?.len() > 1 {
        ledger.put(&[WITH_SEVERAL_RECORDS, &id.0], &id.0)?;
    }
    if let Some((delta, base)) = plan.last().and_then(|it| Some((&it.header, it.header.base?))) {
        let mut saving = Vec::new();
        saving.put_number(size_alone(delta.len, wanted.element).saturating_sub(delta.stored_len()));
        ledger.put(&[DELTAS, &base.id.0], &saving)?;
    }
    if root.header.sources.is_some() {
        ledger.put(&[ON_RECIPES, &root.header.id.0], &id.0)?;
    }
    // A base or source in a held pack stays anyway. Marking it as wanted avoids encoding chunks
    // again just to get rid of it.
    let chain = plan::chain(&plan);
    if let Some(base) = chain.iter().rev().skip(1).find(|it| routes.held.contains(&it.pack)) {
        want(routes, ledger, base.header.id, Wanted { is_standalone: false, ..wanted })?;
    }
    for &SourceChunk { id, element } in root.header.sources.iter().flat_map(|it| it.iter()) {
        if routes.route(id)?.last().is_some_and(|it| routes.held.contains(&it.pack)) {
            want(routes, ledger, id, Wanted { element, is_standalone: false, ..wanted })?;
        }
    }
    let root = place_key(root.place());
    ledger.put(&[BY_ROOT, &root, &id.0], &[&id.0[..], &root].concat())
}

/// How many bytes a wanted delta saves by having `id` as its base. Only one delta counts, since the
/// others could use that one as their base.
pub(super) fn saving_as_base(ledger: &Ledger, id: Id) -> Result<u64> {
    Ok(ledger.get(&[DELTAS, &id.0])?.and_then(|value| Cursor(&value).number()).unwrap_or(0))
}

/// For each recipe at the root of a wanted chunk's chain, one such chunk.
pub(super) fn on_recipes(ledger: &Ledger) -> impl Iterator<Item = Result<Id>> {
    ids_under(ledger, ON_RECIPES)
}

/// The wanted ids of which the store has more than one record.
pub(super) fn with_several_records(ledger: &Ledger) -> impl Iterator<Item = Result<Id>> {
    ids_under(ledger, WITH_SEVERAL_RECORDS)
}

fn ids_under<'a>(ledger: &'a Ledger, prefix: &[u8]) -> impl Iterator<Item = Result<Id>> + use<'a> {
    ledger.values(&[prefix]).map(|value| Cursor(&value?).id().ok_or_else(|| ledger.garbled()))
}

pub(super) fn wanted(ledger: &Ledger, id: Id) -> Result<Option<Wanted>> {
    let parse = |value: Vec<u8>| {
        let mut bytes = Cursor(&value);
        let (element, is_standalone) = (element_from(bytes.byte()?)?, bytes.byte()? != 0);
        Some(Wanted { element, is_standalone, model: bytes.number()? })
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

/// About how large a chunk of weights is when it is coded alone.
pub(super) fn size_alone(len: u32, element: Element) -> u64 {
    let percent = match element {
        Element::BF16 => 67,
        Element::Byte => 95,
        _ => 85,
    };
    u64::from(len) * percent / 100
}
