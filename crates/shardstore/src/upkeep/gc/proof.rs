//! Decodes the records that will stay, before other records of the same ids are deleted (invariant
//! 9).

use crate::catalog::Catalog;
use crate::format::pack::Entry;
use crate::read::fetch::{Stored, fetch_each};
use crate::read::{decode_plan, decode_steps, name_of};
use crate::{Error, Id, Result};

/// Fails unless each of `ids` decodes from the records that `route` gives for it.
pub(super) fn decode_each(
    catalog: &Catalog,
    ids: Vec<Id>,
    route: impl Fn(&Id) -> Result<Vec<Entry>> + Sync,
) -> Result<()> {
    let decode = |id, stored: Vec<Stored>| {
        if decode_plan(id, &stored, Vec::new())?.is_some() {
            return Ok(());
        }
        // This notes the damage, so that the next plan chooses another survivor.
        if let Err(bad) = decode_steps(&stored, Vec::new())? {
            catalog.damage.note(bad.entry.place());
        }
        Err(Error::damaged(name_of(id), "the copy to keep does not decode; run gc again"))
    };
    fetch_each(catalog.storage(), ids.into_iter().map(Ok), |_| 256 << 10, route, decode, Ok)
}
