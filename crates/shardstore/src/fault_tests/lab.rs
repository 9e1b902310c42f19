//! Several machines on one simulated bucket, each running one command at a time.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use jiff::SignedDuration;
use shardstore_fixtures::Tree;

use super::network::{Client, Server};
use super::world::{Saved, World, assert_gives};
use crate::storage::Storage;
use crate::{CommitOptions, GcOptions, GcReport, Result, Settings, Store};

pub struct Lab {
    pub server: Arc<Server>,
    /// Has the machines' caches, and a store on its disk from which to push.
    pub world: Arc<World>,
    /// Whether the store keeps a journal however few its packs are.
    pub is_large: bool,
    pub deletes_in_one_step: bool,
}

/// A command that is under way, and goes on only when it is told to.
pub struct Process<T> {
    pub client: Arc<Client>,
    thread: Option<JoinHandle<Result<T>>>,
}

impl<T> Process<T> {
    /// Runs it until it is about to send a request that begins with `start` and contains `part`.
    #[track_caller]
    pub fn pause_before(&self, start: &'static str, part: &'static str) {
        let is_done =
            self.client.run(u64::MAX, move |it| it.starts_with(start) && it.contains(part));
        assert!(!is_done, "it never sent {start} {part}");
    }

    pub fn finish(mut self) -> Result<T> {
        self.client.run(u64::MAX, |_| false);
        self.thread.take().unwrap().join().unwrap()
    }
}

/// Dropping a process kills it.
impl<T> Drop for Process<T> {
    fn drop(&mut self) {
        self.client.kill();
    }
}

impl Lab {
    pub fn new(is_large: bool) -> Self {
        let world = Arc::new(World::new());
        let lab = Self { server: Arc::default(), world, is_large, deletes_in_one_step: false };
        lab.store().storage.create_if_absent().unwrap();
        lab
    }

    /// The store, from a machine that is never held up.
    pub fn store(&self) -> Store {
        self.store_through(0, Client::new(&self.server, u64::MAX))
    }

    fn store_through(&self, machine: usize, client: Arc<Client>) -> Store {
        let cache_dir = Some(self.world.path(&format!("cache-{machine}")));
        let settings = Settings { threads: 1, cache_dir, ..Settings::default() };
        let mut storage = Storage::over("memory".into(), None, client, &settings).unwrap();
        storage.clock_skew = SignedDuration::from_hours([0, 5, -30][machine % 3]);
        storage.packs_worth_listing = if self.is_large { 0 } else { usize::MAX };
        storage.deletes_in_one_step = self.deletes_in_one_step;
        Store { storage }
    }

    pub fn start<T: Send + 'static>(
        &self,
        machine: usize,
        command: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Process<T> {
        struct Finishing(Arc<Client>);
        impl Drop for Finishing {
            fn drop(&mut self) {
                self.0.finish();
            }
        }
        let client = Client::new(&self.server, 0);
        let (store, finishing) =
            (self.store_through(machine, client.clone()), Finishing(client.clone()));
        let thread = std::thread::spawn(move || {
            let _finishing = finishing;
            command(&store)
        });
        Process { client, thread: Some(thread) }
    }

    pub fn start_commit(&self, machine: usize, model: &str, files: &Tree) -> Process<Saved> {
        let (folder, model, files) = (self.world.folder_of(files), model.to_owned(), files.clone());
        self.start(machine, move |store| {
            let id = store.commit(folder, &model, &CommitOptions::default())?.revision;
            Ok(Saved { model, id, files })
        })
    }

    pub fn start_gc(&self, machine: usize) -> Process<GcReport> {
        self.start(machine, |store| store.gc(&GcOptions::default()))
    }

    pub fn commit(&self, model: &str, files: &Tree) -> Saved {
        self.start_commit(0, model, files).finish().unwrap()
    }

    pub fn forget(&self, saved: &Saved) {
        self.store().forget(&[saved.name()], &Default::default()).unwrap();
    }

    pub fn gc(&self) -> GcReport {
        self.store().gc(&GcOptions::default()).unwrap()
    }

    pub fn let_leases_lapse(&self) {
        self.server.let_time_pass(Duration::from_secs(100));
    }

    #[track_caller]
    pub fn assert_sound(&self, revisions: &[Saved]) {
        let store = self.store();
        let report = store.verify(crate::Depth::Full).unwrap();
        assert!(report.ok, "{report:?}");
        revisions.iter().for_each(|it| assert_gives(&store, &it.name(), &it.files));
    }
}
