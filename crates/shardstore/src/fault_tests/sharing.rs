//! One store, used by several processes or users at once.

use std::fs;
use std::sync::{Arc, mpsc};
use std::thread;

use shardstore_fixtures::Model;

use super::world::{WEIGHTS, World, files_of, steps};
use crate::lock::{Lock, Mode};
use crate::{Error, Notice, Observer, Store};

struct Waits(mpsc::Sender<String>);

impl Observer for Waits {
    fn notice(&self, notice: &Notice) {
        if matches!(notice, Notice::Waiting(_)) {
            self.0.send(notice.to_string()).unwrap();
        }
    }
}

/// Starts `operation`, and gives what it says that it waits for. Fails if it ends without waiting.
fn until_it_waits<T: Send + 'static>(
    world: &World,
    operation: impl FnOnce(Store) -> T + Send + 'static,
) -> (String, thread::JoinHandle<T>) {
    let (sender, notices) = mpsc::channel();
    let store = world.store().with_observer(Arc::new(Waits(sender)));
    let running = thread::spawn(move || operation(store));
    (notices.recv().expect("it did not wait"), running)
}

#[test]
fn gc_waits_for_a_commit_that_counts_on_forgotten_chunks() {
    let world = World::new();
    let saved = world.commit("m", &files_of(&Model::new(1, 1, 32)));
    world.forget(std::slice::from_ref(&saved));
    let (folder, store) = (world.folder_of(&saved.files), world.store());
    let mut draft = store.draft("new", &Default::default(), 0).unwrap();
    for path in saved.files.keys() {
        draft.add_file(path, &folder.path().join(path), None).unwrap();
    }
    let (notice, gc) = until_it_waits(&world, |store| store.gc(&Default::default()));
    assert!(notice.contains(&format!("commit (process {}", std::process::id())), "{notice}");
    draft.finish().unwrap();
    assert_eq!(gc.join().unwrap().unwrap().removed_revisions, 1);
    super::world::assert_gives(&store, "new", &saved.files);
}

#[test]
fn writers_wait_for_gc_and_repair_and_readers_do_not() {
    let world = World::new();
    let saved = [world.commit("m", &files_of(&Model::new(1, 1, 16)))];
    let folder = world.folder_of(&saved[0].files);
    let lock = Lock::on_store(&world.store().storage, Mode::Exclusive, "gc").unwrap();
    world.assert_sound(&saved);
    let waiting = [
        until_it_waits(&world, |it| it.commit(folder, "n", &Default::default()).map(drop)),
        until_it_waits(&world, |it| it.tag(&it.resolve("m")?, "v1", &Default::default()).map(drop)),
        until_it_waits(&world, |it| it.unforget("m", false).map(drop)),
        until_it_waits(&world, |it| it.repair(false).map(drop)),
    ];
    assert!(waiting[0].0.contains("gc (process"), "{}", waiting[0].0);
    drop(lock);
    waiting.into_iter().for_each(|(_, running)| running.join().unwrap().unwrap());
}

#[test]
fn a_commit_whose_lock_was_deleted_publishes_nothing() {
    let world = World::new();
    let folder = world.folder_of(&files_of(&Model::new(1, 1, 16)));
    let mut draft = world.store().draft("m", &Default::default(), 0).unwrap();
    draft.add_file(WEIGHTS, &folder.path().join(WEIGHTS), None).unwrap();
    fs::remove_dir_all(world.object("locks")).unwrap();
    assert!(matches!(draft.finish(), Err(Error::LockLost)));
    assert!(world.store().resolve("m").is_err());
}

#[test]
fn an_open_reader_outlives_gc() {
    let world = World::new();
    let saved = world.commit_all("m", &steps(Model::new(1, 1, 32), 3));
    let snapshot = world.store().snapshot(&world.store().resolve("m").unwrap()).unwrap();
    world.forget(&saved[..2]);
    assert!(world.gc().unwrap().recoded_chunks > 0);
    let mut bytes = Vec::new();
    snapshot.read_file(WEIGHTS, .., &mut bytes).unwrap();
    assert!(bytes == saved[2].files[WEIGHTS]);
    assert!(!world.object("damage").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_only_store_is_checked_out_and_verified() {
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
    use shardstore_fixtures::read_tree;

    let world = World::new();
    let saved = world.commit_all("m", &steps(Model::new(1, 1, 32), 2));
    let chmod = |mode| {
        let mut command = std::process::Command::new("chmod");
        assert!(command.args(["-R", mode]).arg(world.path("store")).status().unwrap().success());
    };
    fs::remove_dir_all(world.object("index")).unwrap();
    chmod("a-w");
    let before = read_tree(&world.path("store"));
    let as_a_user = || {
        // Root ignores permissions. This thread, and those that it starts, give that up.
        let mut rights = capabilities(None).unwrap();
        rights.effective.remove(CapabilitySet::DAC_OVERRIDE);
        set_capabilities(None, rights).unwrap();
        let store = Store::open(world.path("store"), world.store().storage.settings()).unwrap();
        store
            .checkout(&store.resolve("m").unwrap(), world.path("out"), &Default::default())
            .unwrap();
        assert!(store.verify(Default::default()).unwrap().ok);
        let refusal = store.commit(world.path("out"), "n", &Default::default()).unwrap_err();
        assert_eq!(refusal.code(), "permission_denied");
    };
    thread::scope(|scope| scope.spawn(as_a_user).join().unwrap());
    assert!(read_tree(&world.path("out")) == saved[1].files);
    assert!(read_tree(&world.path("store")) == before);
    chmod("u+w");
}
