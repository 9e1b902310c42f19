//! Sets how much parity a store keeps, and makes it for what is stored already.

use serde::Serialize;

use super::coverage::{Pair, each_pair, lost_share, set_share};
use super::vanished::sign_all;
use crate::format::config::Feature;
use crate::format::parity::SHARES;
use crate::lock::{Lock, Mode};
use crate::storage::Storage;
use crate::{Error, Result, parity};

/// What [`Store::protect`](crate::Store::protect) changes. By default that is nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProtectOptions {
    /// The parity to keep, as a share of each pack from 0.001 to 1. Zero deletes all parity.
    pub parity: Option<f64>,
    /// Apply the change only to objects that are written from now on.
    pub new_only: bool,
}

/// How many of a store's packs and revision objects have parity.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ProtectReport {
    /// `false` if some object was too damaged to be given parity.
    pub ok: bool,
    /// The share of parity that new packs get. Zero if they get none.
    pub parity: f64,
    /// How many objects have parity.
    pub protected_objects: u64,
    /// How many objects have no parity.
    pub unprotected_objects: u64,
    /// How many objects had their parity written by this call.
    pub written_objects: u64,
    /// The size of the objects.
    pub stored_bytes: u64,
    /// The size of their parity.
    pub parity_bytes: u64,
    /// The objects that were given none because they are damaged.
    pub damaged_objects: Vec<String>,
}

pub(crate) fn protect(storage: &Storage, options: &ProtectOptions) -> Result<ProtectReport> {
    if let Some(share) = options.parity {
        change_share(storage, share)?;
    }
    // Reading all objects may take days, so no lock is held for it. At worst, parity is left for an
    // object that `gc` has just deleted.
    let is_changing = options.parity.is_some() && !options.new_only;
    let share = storage.reload_config()?.parity;
    let mut report = ProtectReport { parity: share.unwrap_or(0.0), ..ProtectReport::default() };
    if is_changing {
        sign_all(storage)?;
        storage.observer().begin("protecting", 0);
    }
    each_pair(storage, |mut pairs| {
        match share {
            _ if !is_changing => {}
            Some(share) => make_parity(storage, &mut pairs, share, &mut report)?,
            None => delete_parity(storage, &mut pairs)?,
        }
        for pair in pairs {
            report.stored_bytes += pair.size.unwrap_or(0);
            report.parity_bytes += pair.parity_size.unwrap_or(0);
            match pair.size.map(|_| share.and(pair.parity_size)) {
                Some(Some(_)) => report.protected_objects += 1,
                Some(None) => report.unprotected_objects += 1,
                None => {}
            }
        }
        Ok(())
    })?;
    Ok(ProtectReport { ok: report.damaged_objects.is_empty(), ..report })
}

fn change_share(storage: &Storage, share: f64) -> Result<()> {
    if share != 0.0 && !SHARES.contains(&share) {
        let reason = "it must be from 0.1% to 100%, or 0 for none";
        return Err(Error::invalid("parity", format!("{}%", share * 100.0), reason));
    }
    let share = Some(share).filter(|share| *share != 0.0);
    storage.create_if_absent()?;
    let config = storage.reload_config()?;
    if config.parity == share && lost_share(storage)?.is_none() {
        return Ok(());
    }
    if !config.has(Feature::Parity) {
        let reason = format!(
            "an earlier version made it; to keep parity, first run `shardstore upgrade --store {}`",
            crate::shell::shell_word(storage.location())
        );
        return Err(Error::invalid("store", storage.location(), reason));
    }
    // The exclusive lock waits for running writers, which still use the old share.
    let lock = Lock::on_store(storage, Mode::Exclusive, "protect")?;
    lock.check()?;
    set_share(storage, share)
}

fn make_parity(
    storage: &Storage,
    pairs: &mut [Pair],
    share: f64,
    report: &mut ProtectReport,
) -> Result<()> {
    storage.workers.pipeline(
        pairs.iter_mut().filter(|pair| pair.lacks(share)).map(Ok),
        |pair| Ok((pair.protect(storage, share), pair)),
        |(outcome, pair)| {
            storage.observer().advance(pair.size.unwrap_or(0));
            match outcome {
                Ok(Some(size)) => {
                    pair.parity_size = Some(size);
                    report.written_objects += 1;
                }
                Ok(None) => pair.size = None,
                Err(Error::Damaged { object, .. }) => report.damaged_objects.push(object),
                Err(error) if parity::is_unreadable(&error) => {
                    report.damaged_objects.push(pair.key.clone());
                }
                Err(error) => return Err(error),
            }
            Ok(())
        },
    )
}

fn delete_parity(storage: &Storage, pairs: &mut [Pair]) -> Result<()> {
    let keys =
        pairs.iter_mut().filter_map(|it| it.parity_size.take().map(|_| parity::key_of(&it.key)));
    storage.request_each(&Vec::from_iter(keys), |key| storage.backend().delete(key)).map(drop)
}
