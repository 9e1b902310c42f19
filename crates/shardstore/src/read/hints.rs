//! Reads a revision's hint, which names the packs that it needs. With it, a new machine reads only
//! the directories of those packs. A missing or outdated hint costs a reader only time.

use std::sync::Arc;

use super::small_packs::SmallPacks;
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::format::notes;
use crate::history::keys;
use crate::storage::Storage;
use crate::{Id, Result, Revision};

pub(crate) fn catalog(storage: &Storage, revision: &Revision) -> Result<Arc<Catalog>> {
    if !storage.costs().gains_from_hints {
        return Catalog::current(storage);
    }
    let small_packs = Arc::new(SmallPacks::over(storage.backend().clone()));
    Catalog::hinted(&storage.through(small_packs.clone()), || {
        let packs = read(storage, revision.model(), revision.id())?;
        Ok(packs.inspect(|packs| small_packs.choose_from(packs)))
    })
}

/// `None` if the revision has no hint that can be read.
pub(crate) fn read(storage: &Storage, model: &str, revision: Id) -> Result<Option<Packs>> {
    let key = keys::hint(model, revision);
    let hint = storage.backend().read(&key, None)?;
    Ok(hint.and_then(|bytes| notes::parse(&key, &bytes)).map(Packs::from_iter))
}
