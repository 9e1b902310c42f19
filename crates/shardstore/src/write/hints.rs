//! Names the packs that a revision needs, where the backend gains from that.

use std::sync::Arc;

use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::format::notes;
use crate::history::keys;
use crate::read::Reader;
use crate::{Error, Result, Revision};

pub(crate) fn write(catalog: &Arc<Catalog>, revision: &Revision) -> Result<()> {
    let (storage, reader) = (catalog.storage(), Reader::over(catalog));
    if !storage.costs().gains_from_hints {
        return Ok(());
    }
    let mut packs = Packs::new();
    let mut include = |id| {
        let sized = |pack| Some((pack, catalog.size_of(pack)?));
        // Its other records are for readers who have the revision before at hand.
        let records = [reader.route(id)?, catalog.entries(id)?];
        packs.extend(records.iter().flatten().filter_map(|record| sized(record.pack)));
        Ok::<_, Error>(())
    };
    for (_, map) in reader.layouts_of(revision.files()) {
        let map = map?;
        include(map.table)?;
        for (_, list) in map.parts {
            let list = list?;
            let chunks = list.chunks.iter().map(|chunk| chunk.id);
            list.id.into_iter().chain(chunks).try_for_each(&mut include)?;
        }
    }
    let key = keys::hint(revision.model(), revision.id());
    storage.backend().put(&key, notes::encode(&key, packs), IfPresent::Replace).map(drop)
}
