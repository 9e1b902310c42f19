//! Damage notes and pack hints. Each is a sealed list of packs with one number apiece: the offset
//! of a damaged record, or the size of a pack that a revision needs.

use super::wire::{Cursor, Put, seal, unseal};
use crate::id::PackId;

pub(crate) fn encode(key: &str, items: impl IntoIterator<Item = (PackId, u64)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (pack, number) in items {
        bytes.extend(pack.0);
        bytes.put_number(number);
    }
    seal(key, bytes)
}

pub(crate) fn parse(key: &str, sealed: &[u8]) -> Option<Vec<(PackId, u64)>> {
    Cursor(unseal(key, sealed)?).rest(|bytes| Some((PackId(bytes.array()?), bytes.number()?)))
}
