//! Decides which recipes stay when no revision needs their sources any more.
//!
//! Keeping a recipe means keeping its sources, and dropping it means encoding its chunks on their
//! own. A source stays if keeping it is smaller, counting all the recipes and deltas that use it.

use super::mark::{self, size_alone};
use super::routes::{Routes, Wanted};
use crate::catalog::ledger::Ledger;
use crate::catalog::plan;
use crate::format::pack::Entry;
use crate::format::record::SourceChunk;
use crate::format::wire::{Cursor, Put};
use crate::{Id, Result};

/// By round and source, the bytes that recipes save through it.
const SAVINGS: &[u8] = b"v";
const KEPT_RECIPES: &[u8] = b"e";

/// A recipe that some wanted chunk depends on.
struct Leaning {
    recipe: Entry,
    wanted: Wanted,
    /// Its sources that nothing else wants, each with the size of the records that only it needs.
    spare: Vec<(SourceChunk, u64)>,
    /// What coding the chunk alone would add.
    saving: u64,
}

/// Marks the sources of the recipes that stay as wanted. With `thorough`, no source is kept just
/// for a recipe.
pub(super) fn choose_recipes(routes: &Routes, ledger: &Ledger, thorough: bool) -> Result<()> {
    // A source that is kept may itself depend on a recipe, which is decided in the next round.
    for round in 0u8..u8::MAX {
        let savings_of = |source: Id| -> Result<u64> {
            let value = ledger.get(&[SAVINGS, &[round], &source.0])?;
            Ok(value.and_then(|value| Cursor(&value).number()).unwrap_or(0))
        };
        for leaning in undecided(routes, ledger) {
            let Leaning { spare, saving, .. } = leaning?;
            let total: u64 = spare.iter().map(|(_, size)| size).sum();
            for (source, size) in spare {
                let (share, mut value) =
                    (u128::from(saving) * u128::from(size) / u128::from(total), Vec::new());
                value.put_number(savings_of(source.id)? + share as u64);
                ledger.put(&[SAVINGS, &[round], &source.id.0], &value)?;
            }
        }
        let mut has_kept_more = false;
        for leaning in undecided(routes, ledger) {
            let Leaning { recipe, wanted, spare, .. } = leaning?;
            let size: u64 = spare.iter().map(|(_, size)| size).sum();
            let savings = spare
                .iter()
                .map(|(it, _)| Ok(savings_of(it.id)? + mark::saving_as_base(ledger, it.id)?));
            let savings = savings.sum::<Result<u64>>()?;
            // In a near tie the chunks are coded alone, which is faster to read.
            if spare.is_empty() || (!thorough && savings > size + size / 4) {
                ledger.put(&[KEPT_RECIPES, &recipe.header.id.0], &[])?;
                mark::want(routes, ledger, recipe.header.id, wanted)?;
                for (SourceChunk { id, element }, _) in spare {
                    mark::want(routes, ledger, id, Wanted { element, ..wanted })?;
                }
                has_kept_more = true;
            }
        }
        if !has_kept_more {
            break;
        }
    }
    Ok(())
}

/// Whether the recipe that makes `id` stays.
pub(super) fn is_kept(ledger: &Ledger, id: Id) -> Result<bool> {
    Ok(ledger.get(&[KEPT_RECIPES, &id.0])?.is_some())
}

fn undecided<'a>(
    routes: &'a Routes,
    ledger: &'a Ledger,
) -> impl Iterator<Item = Result<Leaning>> + 'a {
    let judge = |id: Id| {
        let (plan, wanted) =
            (routes.route(id)?, mark::wanted(ledger, id)?.ok_or_else(|| ledger.garbled())?);
        let chain = plan::chain(&plan);
        let Some(recipe) = chain.first() else { return Ok(None) };
        if is_kept(ledger, recipe.header.id)? {
            return Ok(None);
        }
        let mut spare = Vec::new();
        for &source in recipe.header.sources.iter().flat_map(|sources| sources.iter()) {
            let mut size = 0;
            for link in plan::chain(&routes.route(source.id)?).iter().rev() {
                if mark::wanted(ledger, link.header.id)?.is_some() {
                    break;
                }
                size += link.header.stored_len();
            }
            spare.extend((size > 0).then_some((source, size)));
        }
        let size: u64 = chain.iter().take(2).map(|link| link.header.stored_len()).sum();
        let saving = size_alone(recipe.header.len, wanted.element).saturating_sub(size);
        Ok(Some(Leaning { recipe: recipe.clone(), wanted, spare, saving }))
    };
    mark::on_recipes(ledger).filter_map(move |id| id.and_then(judge).transpose())
}
