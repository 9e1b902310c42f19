//! Bit flips, truncations and deletions, in every kind of file that a store has.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use shardstore_fixtures::{Model, read_tree};

use super::world::{Saved, World, assert_gives, edit, files_of, read, with_extra};
use super::{Case, seeds};
use crate::{Depth, Error, Id};

/// A store with every kind of object, and its live revisions. The first is tagged `v1`.
fn populated() -> (World, Vec<Saved>) {
    let (world, base) = (World::new(), Model::new(1, 1, 32));
    let dense = base.stepped(1.0, 1);
    let forgotten = world.commit("m", &files_of(&base));
    let saved = vec![
        world.commit("m", &with_extra(files_of(&dense), 1)),
        world.commit("m", &files_of(&dense.stepped(0.02, 2))),
        world.commit("org/wide", &files_of(&dense.map(|it| it.cast("F32")))),
        world.commit("org/converted", &files_of(&dense.converted("F16"))),
    ];
    assert!(world.records().iter().any(|it| it.header.sources.is_some()));
    world.tag(&saved[0], "v1");
    world.forget(&[forgotten]);
    (world, saved)
}

/// The revisions that read back. None may give a wrong byte.
fn readable(world: &World, saved: &[Saved]) -> BTreeSet<Id> {
    let store = world.store();
    assert!(store.resolve("m@v1").ok().is_none_or(|it| it.id() == saved[0].id));
    let reads_back = |it: &&Saved| {
        read(&store, &it.name()).inspect(|files| assert!(*files == it.files, "wrong bytes")).is_ok()
    };
    saved.iter().filter(reads_back).map(|it| it.id).collect()
}

fn rot(share: u64) {
    let (template, saved) = populated();
    let mut kinds: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for key in read_tree(&template.path("store")).into_keys() {
        let parts: Vec<&str> = key.split('/').collect();
        kinds.entry(parts[if parts[0] == "models" { 2 } else { 0 }].into()).or_default().push(key);
    }
    // Packs have random names, so their order would not follow the seed.
    let size = |key: &String| fs::metadata(template.object(key)).unwrap().len();
    kinds.values_mut().for_each(|keys| keys.sort_by_key(size));
    let common = ["packs"; 10].into_iter().chain(["index"; 4]);
    let odds: Vec<&str> = kinds.keys().map(String::as_str).chain(common).collect();
    let mut felt = 0;
    for seed in seeds(1000).filter(|seed| seed % 4 == share) {
        let (world, mut rng) = (template.copy(), Rng::with_seed(seed));
        let kind = *rng.choice(&odds).unwrap();
        let key = rng.choice(&kinds[kind]).unwrap();
        let (path, how) = (world.object(key), rng.u8(..5));
        let len = fs::metadata(&path).unwrap().len() as usize;
        // Half of the damage lands near the end, where directories and footers are.
        let at = if rng.bool() {
            rng.usize(..len.max(1))
        } else {
            len.saturating_sub(rng.usize(1..200))
        };
        let is_deleted = how == 0 || len == 0;
        match how {
            _ if is_deleted => fs::remove_file(&path).unwrap(),
            1 => edit(&path, |bytes| bytes.truncate(at)),
            _ => edit(&path, |bytes| bytes[at] ^= 1 << rng.u8(..8)),
        }
        let _case = Case(format!("seed {seed}: blow {how} at {at} of {len} in {key}"));
        felt += usize::from(judge(&world, &saved, kind, is_deleted, &mut rng));
    }
    assert!(felt > 50, "only {felt} blows cost a revision");
}

/// Says whether a revision was lost.
fn judge(world: &World, saved: &[Saved], kind: &str, is_deleted: bool, rng: &mut Rng) -> bool {
    // A reader notes what it finds, so each must also cope with coming first.
    let early = rng.bool().then(|| readable(world, saved));
    let report = world.store().verify(Depth::Full);
    let was_first = early.is_none();
    let whole = early.unwrap_or_else(|| readable(world, saved));
    match (kind, &report) {
        ("config", Err(Error::NewerFormat { .. })) => return true,
        ("config", Err(Error::Damaged { .. })) | ("config" | "tags" | "revisions", Ok(_)) => {}
        ("packs", Ok(report)) => {
            let named: BTreeSet<Id> = report.damaged.iter().map(|it| it.revision).collect();
            assert!(saved.iter().all(|it| whole.contains(&it.id) || named.contains(&it.id)));
            let is_seen = !report.ok || (!was_first && !report.awaiting_repair.is_empty());
            assert!(is_seen || is_deleted, "{report:?}");
        }
        (_, Ok(report)) => assert!(report.ok && whole.len() == saved.len(), "{report:?}"),
        (_, Err(error)) => panic!("{error}"),
    }
    if !is_deleted && (kind == "tags" || (kind == "revisions" && whole.len() < saved.len())) {
        assert!(!report.unwrap().ok);
    }
    match rng.u8(..10) {
        0 => {
            let _ = world.gc();
            assert!(readable(world, saved).is_superset(&whole));
        }
        1 if kind != "tags" && kind != "revisions" => {
            world.store().repair(false).unwrap();
            assert!(readable(world, saved).is_superset(&whole));
            saved.iter().for_each(|it| _ = world.commit("good", &it.files));
            saved.iter().for_each(|it| assert_gives(&world.store(), &it.name(), &it.files));
        }
        _ => {}
    }
    whole.len() < saved.len()
}

// Four tests, so that they share the cores.
#[test]
fn no_blow_gives_a_wrong_byte_0() {
    rot(0);
}

#[test]
fn no_blow_gives_a_wrong_byte_1() {
    rot(1);
}

#[test]
fn no_blow_gives_a_wrong_byte_2() {
    rot(2);
}

#[test]
fn no_blow_gives_a_wrong_byte_3() {
    rot(3);
}

#[test]
fn the_index_can_be_deleted_replaced_or_out_of_date() {
    let (world, mut saved) = populated();
    let (index, old) = (world.object("index"), world.path("old-index"));
    fs::rename(&index, &old).unwrap();
    world.assert_sound(&saved);
    assert!(index.join("CURRENT").exists());

    saved.push(world.commit("m", &files_of(&Model::new(9, 1, 32))));
    world.gc().unwrap();
    fs::remove_dir_all(&index).unwrap();
    fs::rename(&old, &index).unwrap();
    world.assert_sound(&saved);

    fs::remove_dir_all(&index).unwrap();
    fs::write(&index, "no folder").unwrap();
    world.assert_sound(&saved);
}
