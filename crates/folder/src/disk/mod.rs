//! What only the disk can tell.

mod compare;
mod contents;
mod digest;
mod holes;
mod hub_download;
mod hub_records;
mod regions;
mod tally;

pub(crate) use compare::Comparer;
pub(crate) use contents::read_contents;
pub(crate) use holes::find_holes;
pub(crate) use hub_download::HubDownload;
