//! For a revision in a bucket, the packs that it needs, so that a new machine reads only their
//! tables. A hint that is missing or out of date costs time and nothing else.

use std::sync::Arc;

use super::Reader;
use super::small_packs::SmallPacks;
use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::format::notes;
use crate::history::keys;
use crate::{Result, Revision, Store};

pub(super) fn catalog(store: &Store, revision: &Revision) -> Result<Catalog> {
    if !store.backend().is_remote() {
        return Catalog::open(store);
    }
    let small_packs = Arc::new(SmallPacks::over(store.backend().clone()));
    Catalog::hinted(&store.through(small_packs.clone()), || {
        let key = keys::hint(revision.model(), revision.id());
        let hint = store.backend().read(&key, None)?;
        let packs = hint.and_then(|bytes| notes::parse(&key, &bytes)).map(Packs::from_iter);
        Ok(packs.inspect(|packs| small_packs.choose_from(packs)))
    })
}

pub(crate) fn write(reader: &Reader, revision: &Revision) -> Result<()> {
    let store = reader.store();
    if !store.backend().is_remote() {
        return Ok(());
    }
    let mut packs = Packs::new();
    let mut include = |id| {
        let sized = |pack| Some((pack, reader.catalog.size_of(pack)?));
        reader.route(id).map(|chain| packs.extend(chain.iter().filter_map(|link| sized(link.pack))))
    };
    for (_, map) in reader.maps(revision.files()) {
        let map = map?;
        include(map.table)?;
        for (_, list) in map.parts {
            let list = list?;
            let chunks = list.chunks.iter().map(|chunk| chunk.id);
            list.id.into_iter().chain(chunks).try_for_each(&mut include)?;
        }
    }
    let key = keys::hint(revision.model(), revision.id());
    store.backend().put(&key, notes::encode(&key, packs), IfPresent::Replace).map(drop)
}
