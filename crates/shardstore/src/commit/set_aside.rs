//! Keeps the large records that have a shortcut from lying between the deltas of a step.
//!
//! A reader of a bucket reads across short gaps, and would so fetch what the shortcuts are to spare it.

use crate::Result;
use crate::format::record::Record;
use crate::write::PackWriter;

/// Far more than any gap that a reader reads across.
const RUN_LEN: u64 = 8 << 20;

#[derive(Default)]
pub(crate) struct SetAside {
    records: Vec<Record>,
    bytes: u64,
}

impl SetAside {
    /// Passes `records` on, but for each that follows another of its id.
    pub fn push(&mut self, records: Vec<Record>, packs: &mut PackWriter) -> Result<()> {
        let mut previous = None;
        for record in records {
            if previous.replace(record.header.id) == Some(record.header.id) {
                self.bytes += record.header.stored_len();
                self.records.push(record);
            } else {
                packs.push(record)?;
            }
        }
        if self.bytes >= RUN_LEN { self.release(packs) } else { Ok(()) }
    }

    pub fn release(&mut self, packs: &mut PackWriter) -> Result<()> {
        std::mem::take(self).records.into_iter().try_for_each(|record| packs.push(record))
    }
}
