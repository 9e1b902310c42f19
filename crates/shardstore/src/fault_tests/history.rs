//! Tags and long histories, against rivals, late requests and lost shortcuts.

use std::fs;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use shardstore_fixtures::{Tree, write_file};

use super::upgrade::without_features;
use super::world::World;
use crate::backend::{Backend, Costs, IfPresent, Object};
use crate::history::keys;
use crate::{Error, Id, LogOptions, Result, Revision, Store, TagOptions};

/// A folder that passes for a bucket, and counts what is asked of it.
struct Watched {
    folder: Arc<dyn Backend>,
    requests: AtomicUsize,
    listed_names: AtomicUsize,
    /// Runs before the next move is written.
    rival: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Watched {
    fn over(world: &World) -> (Arc<Self>, Store) {
        let storage = world.store().storage;
        let (requests, listed_names, rival) = Default::default();
        let watched =
            Arc::new(Self { folder: storage.backend().clone(), requests, listed_names, rival });
        (watched.clone(), Store { storage: storage.through(watched) })
    }

    /// The requests of `call`, and the names that they listed.
    fn cost_of<T>(&self, call: impl FnOnce() -> Result<T>) -> (usize, usize) {
        self.requests.store(0, Relaxed);
        self.listed_names.store(0, Relaxed);
        call().unwrap();
        (self.requests.load(Relaxed), self.listed_names.load(Relaxed))
    }

    fn asked(&self) -> &dyn Backend {
        self.requests.fetch_add(1, Relaxed);
        &*self.folder
    }

    fn listed<T>(&self, names: Result<Vec<T>>) -> Result<Vec<T>> {
        names.inspect(|names| _ = self.listed_names.fetch_add(names.len(), Relaxed))
    }
}

impl Backend for Watched {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.asked().read(key, range)
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.listed(self.asked().list(folder))
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        self.listed(self.asked().children(folder))
    }

    fn names_after(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        self.listed(self.asked().names_after(folder, after, limit))
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        if let Some(rival) = self.rival.lock().take_if(|_| key.starts_with("moves/")) {
            rival();
        }
        self.asked().write(key, parts, if_present)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.asked().delete(key)
    }

    fn make_durable(&self, key: &str) -> Result<()> {
        self.folder.make_durable(key)
    }

    fn costs(&self) -> &'static Costs {
        &Costs::BUCKET
    }
}

fn files(text: &str) -> Tree {
    Tree::from([("notes.txt".into(), text.as_bytes().into())])
}

/// Gives the model `m` so many revisions, each with its number as the metadata `n`.
fn revisions(world: &World, count: i64) -> Vec<Revision> {
    world.commit("template", &files("first"));
    let template = world.store().resolve("template").unwrap();
    let make = |number: i64| {
        let edited = template.edited(|object| {
            object["time"] = json!(jiff::Timestamp::from_second(1_000_000 + number).unwrap());
            object["meta"] = json!({ "n": number.to_string() });
        });
        let revision = Revision::parse("m", edited.unwrap().object).unwrap();
        write_file(&world.object(&keys::revision("m", (&revision).into())), &revision.object);
        revision
    };
    (0..count).map(make).collect()
}

fn force(store: &Store, revision: &Revision) -> Option<Id> {
    store.tag(revision, "live", &TagOptions { force: true, expect: None }).unwrap().previous
}

/// From, to and whether it was refused, oldest first.
fn moves(store: &Store) -> Vec<(Option<Id>, Option<Id>, bool)> {
    let log = store.tag_log("m", "live", None).unwrap();
    log.iter().rev().map(|it| (it.from, it.to, it.refused)).collect()
}

#[test]
fn of_two_moves_at_once_one_wins_and_both_are_seen() {
    for way in ["expect", "undo", "force"] {
        let world = World::new();
        let all = revisions(&world, 4);
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| Some(all[at].id()));
        let (watched, store) = Watched::over(&world);
        force(&store, &all[0]);
        force(&store, &all[1]);
        let (other, theirs) = (world.store(), all[2].clone());
        *watched.rival.lock() = Some(Box::new(move || _ = force(&other, &theirs)));
        let (outcome, last) = match way {
            "undo" => (store.undo_tag("m", "live", None), (b, a, true)),
            "expect" => {
                (store.tag(&all[3], "live", &TagOptions { force: false, expect: b }), (b, d, true))
            }
            _ => (
                store.tag(&all[3], "live", &TagOptions { force: true, expect: None }),
                (c, d, false),
            ),
        };
        match outcome {
            Err(Error::TagMoved { pinned, .. }) => assert!(pinned == c && way != "force"),
            outcome => assert!(outcome.unwrap().previous == c && way == "force"),
        }
        assert_eq!(moves(&store), [(None, a, false), (a, b, false), (b, c, false), last]);
        assert_eq!(store.tagged("m", "live").unwrap(), if way == "force" { d } else { c });
    }
}

#[test]
fn a_late_or_lost_copy_of_a_move_changes_no_answer() {
    let world = World::new();
    let (all, head) = (revisions(&world, 40), world.object("models/m/tags/live"));
    let (watched, store) = Watched::over(&world);
    let copies = all.iter().map(|revision| {
        force(&store, revision);
        assert_eq!(watched.cost_of(|| store.tagged("m", "live")), (2, 0));
        assert_eq!(watched.cost_of(|| store.resolve("m@live")), (3, 0));
        fs::read(&head).unwrap()
    });
    let of_an_earlier_version = format!("{}\n", all[0].id()).into_bytes();
    let stale: Vec<_> = copies.chain([of_an_earlier_version, b"rot".into()]).map(Some).collect();
    for expected in [Some(all[39].id()), None] {
        for bytes in stale.iter().chain([&None]) {
            bytes
                .as_ref()
                .map_or_else(|| fs::remove_file(&head), |it| fs::write(&head, it))
                .unwrap();
            assert_eq!(store.resolve("m@live").ok().map(|it| it.id()), expected);
            assert_eq!(store.tags("m").unwrap().pop().map(|(_, id)| id), expected);
        }
        if expected.is_some() {
            assert!(matches!(
                store.forget(&["m~0"], &Default::default()),
                Err(Error::Tagged { .. })
            ));
            store.untag("m", "live").unwrap();
        }
    }
}

#[test]
fn moves_of_an_earlier_version_join_the_history_and_outlast_an_upgrade() {
    let world = without_features();
    let (all, head, store) =
        (revisions(&world, 4), world.object("models/m/tags/live"), world.store());
    let [a, b, c, d] = [0, 1, 2, 3].map(|at| Some(all[at].id()));
    let plain = |at: usize| format!("{}\n", all[at].id());
    write_file(&head, plain(0));
    assert_eq!(force(&store, &all[1]), a);
    assert_eq!(fs::read_to_string(&head).unwrap(), plain(1));
    write_file(&head, plain(2));
    assert_eq!(store.tagged("m", "live").unwrap(), c);
    store.upgrade(false).unwrap();
    assert_eq!(force(&store, &all[3]), c);
    assert_eq!(moves(&store), [(None, a, false), (a, b, false), (b, c, false), (c, d, false)]);
    for expected in [c, b, a] {
        assert_eq!(store.undo_tag("m", "live", None).unwrap().revision, expected);
    }
}

#[test]
fn a_long_history_costs_what_a_short_one_does() {
    let costs = [100, 1500].map(|count| {
        let world = World::new();
        let all = revisions(&world, count);
        let (watched, store) = Watched::over(&world);
        let commit = |text| store.commit(world.folder_of(&files(text)), "m", &Default::default());
        commit("second").unwrap();
        force(&store, &all[3]);
        let ten = LogOptions { limit: Some(10), ..Default::default() };
        let selectors = ["m", "m~5", "m@live", &all[7].reference().to_string()].map(String::from);
        let mut costs = selectors.map(|it| watched.cost_of(|| store.resolve(&it))).to_vec();
        costs.push(watched.cost_of(|| store.log("m", &ten)));
        costs.push(watched.cost_of(|| commit("third")));
        costs
    });
    for (short, long) in costs[0].iter().zip(&costs[1]) {
        assert!(long.0 <= 2 * short.0 && long.1 <= short.1, "{costs:?}");
    }
}

#[test]
fn a_bookmark_hides_no_revision() {
    let world = World::new();
    let mut all = revisions(&world, 200);
    let (_, store) = Watched::over(&world);
    // This one arrives when the bookmark has passed its place.
    let late = world.object(&keys::revision("m", (&all[9]).into()));
    fs::remove_file(&late).unwrap();
    store.commit(world.folder_of(&files("second")), "m", &Default::default()).unwrap();
    write_file(&late, &all[9].object);
    all.push(store.resolve("m").unwrap());
    let check = |all: &[Revision]| {
        for (at, revision) in all.iter().enumerate().filter(|(at, _)| at % 9 == 0) {
            let (by_id, back) =
                (revision.reference().to_string(), format!("m~{}", all.len() - 1 - at));
            for selector in [format!("{by_id}~0"), by_id, back, format!("m@n={at}")] {
                assert_eq!(store.resolve(&selector).unwrap().id(), revision.id(), "{selector}");
            }
        }
        for limit in [1, 64, 65, 1000] {
            let log = store.log("m", &LogOptions { limit: Some(limit), ..Default::default() });
            let expected = all.iter().rev().take(limit).map(Revision::id);
            assert!(log.unwrap().iter().map(|it| it.revision).eq(expected));
        }
    };
    check(&all);
    let gone: Vec<String> = all.drain(100..).map(|it| it.reference().to_string()).collect();
    store.forget(&gone, &Default::default()).unwrap();
    check(&all);
    store.gc(&Default::default()).unwrap();
    check(&all);
    assert!(matches!(store.resolve(&gone[0]), Err(Error::UnknownRevision { .. })));
    assert!(world.object("bookmarks/m").exists());
    write_file(&world.object("bookmarks/m"), "rot");
    check(&all);
}
