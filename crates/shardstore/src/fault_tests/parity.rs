//! Damage to a store that keeps parity, and revisions that vanish.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use rustix::io::Errno;
use shardstore_fixtures::{Model, Tree, noise, read_tree, write_file};

use super::upgrade::without_features;
use super::world::{Saved, World, assert_gives, edit, files_of, with_extra};
use super::{Case, seeds};
use crate::backend::{Backend, Costs, IfPresent, Object};
use crate::parity::{Subject, key_of, sign_of};
use crate::storage::Storage;
use crate::{CopyOptions, Depth, Error, ProtectOptions, ProtectReport, Result, Store};

const SECTOR: usize = 4096;

fn protect(world: &World, share: f64) -> ProtectReport {
    world.store().protect(&ProtectOptions { parity: Some(share), new_only: false }).unwrap()
}

/// Packs, revision objects and the parity of both.
fn objects(world: &World) -> Tree {
    let mut objects = read_tree(&world.path("store"));
    objects.retain(|key, _| Subject::at(key.trim_start_matches("parity/")).is_some());
    objects
}

fn key_of_revision(world: &World, saved: &Saved) -> String {
    let is_its = |key: &String| key.starts_with("models/") && key.ends_with(&saved.id.to_string());
    objects(world).into_keys().find(is_its).unwrap()
}

/// The first revision was there before the parity. One pack is large and the others small.
fn populated() -> (World, Vec<Saved>) {
    let (world, base) = (World::new(), Model::new(1, 1, 32));
    let mut files = files_of(&base);
    files.insert("large.dat".into(), noise(1, 1 << 20));
    let mut saved = vec![world.commit("m", &files)];
    protect(&world, 0.02);
    saved.push(world.commit("m", &files_of(&base.stepped(1.0, 1))));
    saved.push(world.commit("org/tiny", &Tree::from([("a".into(), b"a".into())])));
    (world, saved)
}

/// Flips a bit, zeroes a sector, or cuts off a sector or 1.5 % at most.
fn strike(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let len = bytes.len();
    // A third land near the end, where directories are.
    let at = if rng.u8(..3) > 0 { rng.usize(..len) } else { len - 1 - rng.usize(..len.min(200)) };
    match rng.u8(..3) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes[at / SECTOR * SECTOR..len.min((at / SECTOR + 1) * SECTOR)].fill(0),
        _ => bytes.truncate(len.saturating_sub(rng.usize(1..=SECTOR.max(len * 15 / 1000)))),
    }
}

/// 1,000 blows in all, eight at a time, each to another object or its parity.
fn heal(share: u64) {
    let (world, saved) = populated();
    let before = objects(&world);
    let mut subjects: Vec<&String> = before.keys().filter(|it| Subject::at(it).is_some()).collect();
    // Packs have random names, so their order would not follow the seed.
    subjects.sort_by_key(|key| before[*key].len());
    for seed in seeds(125).filter(|seed| seed % 2 == share) {
        let (mut rng, mut struck, mut order) = (Rng::with_seed(seed), Vec::new(), subjects.clone());
        rng.shuffle(&mut order);
        for key in &order[..8] {
            let key = if rng.u8(..4) == 0 { key_of(key) } else { key.to_string() };
            edit(&world.object(&key), |bytes| {
                while *bytes == before[&key] {
                    strike(bytes, &mut rng);
                }
            });
            struck.push(key);
        }
        let _case = Case(format!("seed {seed}: {struck:?}"));
        if rng.bool() {
            fs::remove_dir_all(world.object("index")).unwrap();
        }
        world.assert_holds(&saved);
        let mut report = world.verify();
        let repair = world.store().repair(false).unwrap();
        let mut rewritten = repair.rewritten_objects;
        [&mut struck, &mut report.healable, &mut rewritten].into_iter().for_each(|it| it.sort());
        assert!(!report.ok && report.damaged.is_empty() && repair.ok, "{report:?}");
        assert_eq!([&report.healable, &rewritten], [&struck; 2]);
        assert!(objects(&world) == before);
    }
    world.assert_sound(&saved);
}

#[test]
fn every_blow_heals_0() {
    heal(0);
}

#[test]
fn every_blow_heals_1() {
    heal(1);
}

#[test]
fn what_parity_cannot_mend_is_damage_as_ever() {
    let (world, saved) = populated();
    let (pack, _) = world.packs().into_iter().max_by_key(|(_, size)| *size).unwrap();
    edit(&world.object(&pack.key()), |bytes| bytes[200_000..300_000].fill(0));
    let report = world.verify();
    assert!(report.healable.is_empty() && !report.damaged.is_empty(), "{report:?}");
    // More parity must not be made of what is damaged.
    assert_eq!(protect(&world, 0.05).damaged_objects, [pack.key()]);
    assert_eq!(world.store().repair(false).unwrap().replaced_packs, [pack.key()]);
    assert!(!world.object(&key_of(&pack.key())).exists());
    world.commit("good", &saved[0].files);
    world.assert_sound(&saved);
    assert_eq!(world.verify().unprotected_objects, 0);
}

#[test]
fn a_commit_and_a_push_read_through_parity() {
    let (world, mut saved) = populated();
    world.packs().keys().for_each(|pack| edit(&world.object(&pack.key()), |it| it[50] ^= 1));
    let next = Model::new(1, 1, 32).stepped(1.0, 1).stepped(1.0, 2);
    saved.push(world.commit("m", &files_of(&next)));
    world.assert_holds(&saved);
    let other = World::new();
    world.store().copy_to(&other.store(), "m", &CopyOptions { all: true }).unwrap();
    other.assert_sound(&saved[..2]);
    assert!(!world.object("damage").exists());
}

#[test]
fn parity_and_signs_come_and_go_with_their_objects() {
    let (world, saved) = populated();
    let gone = key_of_revision(&world, &saved[0]);
    world.forget(&saved[..1]);
    world.gc().unwrap();
    let (parity, own): (Vec<_>, Vec<_>) =
        objects(&world).into_keys().partition(|key| key.starts_with("parity/"));
    assert_eq!(parity, Vec::from_iter(own.iter().map(|key| key_of(key))));
    let sign = world.object(&sign_of(&gone).unwrap());
    assert!(!sign.exists());
    // The request that wrote the sign arrives once more.
    write_file(&sign, "");
    world.assert_sound(&saved[1..]);

    assert_eq!(protect(&world, 0.02).written_objects, 0);
    assert_eq!(protect(&world, 0.0).parity_bytes, 0);
    world.commit("m", &with_extra(saved[1].files.clone(), 2));
    assert!(objects(&world).keys().all(|key| !key.starts_with("parity/")));
    world.assert_sound(&saved[1..]);
}

#[test]
fn a_revision_that_vanishes_is_noticed_and_comes_back_from_its_parity() {
    let (world, saved) = populated();
    let before = objects(&world);
    fs::remove_file(world.object(&key_of_revision(&world, &saved[1]))).unwrap();
    fs::remove_dir_all(world.object("models/org=tiny")).unwrap();
    let report = world.store().verify(Depth::Metadata).unwrap();
    assert_eq!(
        Vec::from_iter(report.damaged.iter().map(|it| it.revision)),
        [saved[1].id, saved[2].id]
    );
    assert_eq!((report.revisions, report.healable.len()), (3, 2));
    assert!(!world.store().repair(true).unwrap().ok);
    assert!(world.store().repair(false).unwrap().ok);
    assert!(objects(&world) == before);
    world.assert_sound(&saved);
}

#[test]
fn without_parity_a_vanished_revision_can_be_pulled_again_or_forgotten() {
    let (world, backup) = (without_features(), World::new());
    let saved = [1, 2, 3].map(|seed| world.commit("m", &files_of(&Model::new(seed, 1, 16))));
    let asked = ProtectOptions { parity: Some(0.02), new_only: false };
    assert!(world.store().protect(&asked).unwrap_err().to_string().contains("shardstore upgrade"));
    assert!(!world.object("published").exists());
    world.store().upgrade(false).unwrap();
    world.store().copy_to(&backup.store(), &saved[1].name(), &CopyOptions::default()).unwrap();
    for saved in &saved[1..] {
        fs::remove_file(world.object(&key_of_revision(&world, saved))).unwrap();
    }
    assert_eq!(world.verify().damaged.len(), 2);
    assert_eq!(world.store().repair(false).unwrap().damaged.len(), 2);
    backup.store().copy_to(&world.store(), "m", &CopyOptions::default()).unwrap();
    world.forget(&saved[2..]);
    world.gc().unwrap();
    world.assert_sound(&saved[..2]);
}

#[test]
fn a_revision_that_was_collected_and_pulled_again_cannot_vanish_unnoticed() {
    let ((world, saved), backup) = (populated(), World::new());
    world.store().copy_to(&backup.store(), "org/tiny", &CopyOptions::default()).unwrap();
    world.forget(&saved[2..]);
    world.gc().unwrap();
    backup.store().copy_to(&world.store(), "org/tiny", &CopyOptions::default()).unwrap();
    fs::remove_file(world.object(&key_of_revision(&world, &saved[2]))).unwrap();
    assert_eq!(world.verify().damaged.len(), 1);
    world.store().repair(false).unwrap();
    world.assert_sound(&saved);
}

#[test]
fn a_reader_that_began_before_the_parity_heals_too() {
    let world = World::new();
    let files = Tree::from([("large.dat".into(), noise(1, 100_000))]);
    world.commit("m", &files);
    let store = world.store();
    assert_gives(&store, "m", &files);
    protect(&world, 0.02);
    let (pack, _) = world.packs().into_iter().max_by_key(|(_, size)| *size).unwrap();
    edit(&world.object(&pack.key()), |bytes| bytes[20_000] ^= 1);
    assert_gives(&store, "m", &files);
}

#[test]
fn a_config_that_loses_its_parity_gets_it_back() {
    let (world, saved) = populated();
    let (path, config) =
        (world.object("config"), fs::read_to_string(world.object("config")).unwrap());
    for changed in [config.replace("0.02", "0.03"), config.replace("\"parity\":", "\"paritx\":")] {
        write_file(&path, changed);
        assert_eq!(world.verify().healable, ["config"]);
        assert!(world.store().repair(false).unwrap().rewrote_config);
        world.assert_sound(&saved);
    }
    fs::remove_file(&path).unwrap();
    world.store().repair(false).unwrap();
    assert_eq!(world.store().protect(&ProtectOptions::default()).unwrap().parity, 0.02);
}

/// Refuses to read some bytes of one object, until that is written again.
struct BadSector {
    backend: Arc<dyn Backend>,
    place: parking_lot::Mutex<Option<(String, u64)>>,
}

impl Backend for BadSector {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let is_hit = |(bad, at): &(String, u64)| {
            bad == key && range.as_ref().is_none_or(|it| it.contains(at))
        };
        match self.place.lock().as_ref().is_some_and(is_hit) {
            true => Err(Error::io("read", key, Errno::IO.into())),
            false => self.backend.read(key, range),
        }
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        self.place.lock().take_if(|(bad, _)| bad == key);
        self.backend.write(key, parts, if_present)
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.backend.list(folder)
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        self.backend.children(folder)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.backend.delete(key)
    }

    fn make_durable(&self, key: &str) -> Result<()> {
        self.backend.make_durable(key)
    }

    fn costs(&self) -> &'static Costs {
        self.backend.costs()
    }
}

#[test]
fn a_sector_that_the_disk_refuses_heals_too() {
    let (world, saved) = populated();
    for (key, bytes) in objects(&world) {
        let (_case, own) = (Case(key.clone()), world.store().storage);
        let place = Some((key.clone(), bytes.len() as u64 / 2)).into();
        let disk = Arc::new(BadSector { backend: own.backend().clone(), place });
        let root = own.root().map(Into::into);
        let storage = Storage::over(own.location().into(), root, disk.clone(), own.settings());
        let store = Store { storage: storage.unwrap() };
        saved.iter().for_each(|it| assert_gives(&store, &it.name(), &it.files));
        assert_eq!(store.repair(false).unwrap().rewritten_objects, [key]);
        assert!(disk.place.lock().is_none());
    }
}
