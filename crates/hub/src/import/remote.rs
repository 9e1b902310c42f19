//! An import over the network: the listing, then the shard indexes, then the rest side by side.

use std::path::Path;
use std::sync::mpsc;

use parking_lot::Mutex;
use shardstore::Draft;

use super::client::Client;
use super::download::download;
use super::listing::{Listing, RemoteFile, list};
use super::shards::{check_shards, is_shard_index};
use super::spool::Spool;
use super::{ImportReport, Job, add_hashed, held};
use crate::{HubSettings, Result};

const DEFAULT_DOWNLOADS: usize = 4;
/// How much may be stored and not yet durable, which is what a killed import loses.
const FLUSH_EVERY: u64 = 256 << 20;

pub(super) fn import(job: &Job, hub: &HubSettings) -> Result<ImportReport> {
    let client = Client::new(job, hub)?;
    job.observer.begin("listing", 0);
    let Listing { commit, files, left_out } = match job.options.listing.clone() {
        Some(listing) => listing,
        None => list(&client, job.repo, job.revision, |path| job.wants(path))?,
    };
    let spool = Spool::new(job.options.download_dir.as_deref(), job.repo)?;
    let mut draft = job.draft(&commit, files.iter().map(|file| file.size))?;
    let missing = held::reuse(job, &mut draft, &files, &spool.noted())?;
    let downloaded_bytes = missing.iter().map(|file| file.size).fold(0, u64::saturating_add);
    job.observer.begin("downloading", downloaded_bytes);

    let mut intake =
        Intake { client: &client, commit: &commit, spool: &spool, draft, unflushed: 0 };
    let (indexes, rest): (Vec<_>, Vec<_>) =
        missing.into_iter().partition(|it| is_shard_index(&it.path, it.size));
    let will_have = |path: &str| files.binary_search_by(|it| it.path.as_str().cmp(path)).is_ok();
    let outcome =
        (intake.fetch(job, &indexes, |index, location| match job.options.commit.allow_broken {
            true => Ok(()),
            false => check_shards(&index.path, location, will_have),
        }))
        .and_then(|()| intake.fetch(job, &rest, |_, _| Ok(())));
    let mut draft = intake.draft;
    if let Err(error) = outcome {
        // Flush, so that the next run can reuse the files that this one stored.
        _ = draft.flush();
        return Err(error);
    }
    let report = job.finish(draft, commit, left_out)?;
    spool.forget_notes();
    Ok(ImportReport { downloaded_bytes, ..report })
}

struct Intake<'a> {
    client: &'a Client,
    commit: &'a str,
    spool: &'a Spool,
    draft: Draft,
    unflushed: u64,
}

impl Intake<'_> {
    /// Downloads `files`, and stores each one that `accept` allows. A thread waits until its file
    /// has been taken, so the disk holds at most one file per thread, plus one.
    fn fetch(
        &mut self,
        job: &Job,
        files: &[&RemoteFile],
        accept: impl Fn(&RemoteFile, &Path) -> Result<()>,
    ) -> Result<()> {
        let (client, commit, folder) = (self.client, self.commit, self.spool.folder());
        let threads = Some(job.options.downloads).filter(|it| *it > 0).unwrap_or(DEFAULT_DOWNLOADS);
        let queue = Mutex::new(files.iter().copied());
        let next = || queue.lock().next();
        std::thread::scope(|scope| {
            let (sender, arrivals) = mpsc::sync_channel(0);
            for _ in 0..threads.min(files.len()) {
                let sender = sender.clone();
                scope.spawn(move || {
                    while let Some(file) = next()
                        && sender.send((file, download(client, commit, file, folder))).is_ok()
                    {
                    }
                });
            }
            drop(sender);
            let outcome = arrivals.into_iter().try_for_each(|(file, location)| {
                let location = location?;
                accept(file, &location)?;
                self.store(file, &location)
            });
            outcome.inspect_err(|_| client.stop())
        })
    }

    fn store(&mut self, file: &RemoteFile, location: &Path) -> Result<()> {
        add_hashed(&mut self.draft, &file.path, location, &file.digest)?;
        // Shard indexes are not noted, so that every run downloads and checks them first.
        if let Some(entry) =
            self.draft.file(&file.path).filter(|_| !is_shard_index(&file.path, file.size))
        {
            self.spool.note(entry);
        }
        self.unflushed += file.size;
        if self.unflushed >= FLUSH_EVERY {
            self.draft.flush()?;
            self.unflushed = 0;
        }
        Ok(())
    }
}
