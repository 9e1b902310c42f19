//! What `gc` frees, and where it stops.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use shardstore_codec::Element;
use shardstore_fixtures::{Model, noise, read_tree, write_file};

use super::Case;
use super::disk::Fault;
use super::world::{Saved, World, edit, files_of, steps, with_extra};
use crate::catalog::Catalog;
use crate::format::record::Record;
use crate::format::wire::seal;
use crate::history::keys;
use crate::id::PackId;
use crate::write::PackWriter;
use crate::{GcOptions, Id};

fn size(world: &World) -> u64 {
    world.packs().values().sum()
}

#[test]
fn what_is_left_is_as_small_as_a_fresh_store() {
    for share in [1.0, 0.01] {
        let mut series = vec![Model::new(1, 1, 192)];
        (1..8).for_each(|step| series.push(series[step - 1].stepped(share, step as u64)));
        let (world, fresh) = (World::new(), World::new());
        let saved = world.commit_all("m", &series);
        fresh.commit_all("m", &series[6..]);
        world.forget(&saved[..6]);

        let before = size(&world);
        let dry = world
            .store()
            .gc(&GcOptions { dry_run: true, thorough: false, max_time: None })
            .unwrap();
        assert_eq!(size(&world), before);
        let report = world.gc().unwrap();
        assert_eq!((report.removed_revisions, report.freed_bytes), (6, before - size(&world)));
        assert!(size(&world) * 10 <= size(&fresh) * 11, "{} for {}", size(&world), size(&fresh));
        assert!(dry.freed_bytes.abs_diff(report.freed_bytes) < before / 20, "{dry:?} {report:?}");
        world.assert_sound(&saved[6..]);

        let again = world.gc().unwrap();
        assert_eq!((again.removed_packs, again.written_bytes), (0, 0));
    }
}

#[test]
fn a_little_waste_stays_unless_gc_is_thorough() {
    let (world, mut files) = (World::new(), with_extra(files_of(&Model::new(1, 1, 16)), 1));
    let secret = noise(7, 40);
    files.insert("token.txt".into(), secret.clone());
    let leaky = world.commit("m", &files);
    files.remove("token.txt");
    let saved = [world.commit("m", &files)];
    world.forget(&[leaky]);
    let has_secret = || {
        let packs = read_tree(&world.object("packs"));
        packs.values().any(|pack| pack.windows(40).any(|it| it == secret))
    };
    assert!(world.gc().unwrap().written_bytes < 10_000 && has_secret());
    world.store().gc(&GcOptions { dry_run: false, thorough: true, max_time: None }).unwrap();
    assert!(!has_secret());
    world.assert_sound(&saved);
}

#[test]
fn what_needs_no_rewriting_is_freed_on_a_full_disk() {
    let world = World::new();
    let saved = [world.commit("kept", &files_of(&Model::new(1, 1, 32)))];
    let before = size(&world);
    world.forget(&[world.commit("m", &with_extra(Default::default(), 1))]);
    write_file(&world.object(".incoming/left-by-a-crash"), "half a pack");
    world.disk.cue(Some((0, Fault::FullDisk)));
    world.gc().unwrap();
    assert_eq!((size(&world), read_tree(&world.object(".incoming")).len()), (before, 0));
    world.assert_sound(&saved);
}

#[test]
fn it_stops_at_what_it_does_not_know() {
    let (template, series) = (World::new(), steps(Model::new(1, 1, 32), 2));
    let saved = template.commit_all("m", &series);
    template.tag(&saved[1], "v1");
    template.forget(&saved[..1]);
    let later = PackId::random().key();
    let table = seal(&later, [[0; 32].as_slice(), &[99]].concat());
    let later_pack = [&table[..], &(table.len() as u32).to_le_bytes(), b"SSp1"].concat();

    let stops = |code: &str, spoil: &dyn Fn(&World)| {
        let world = template.copy();
        spoil(&world);
        let before = world.packs();
        assert_eq!(world.gc().unwrap_err().code(), code);
        assert_eq!(world.packs(), before);
        assert_eq!(read_tree(&world.object("models/m/revisions")).len(), 2);
    };
    stops("unknown_object", &|it| write_file(&it.object("models/m/branches/main"), "?"));
    stops("unknown_object", &|it| write_file(&it.object("models/Not Ours/revisions/1"), "?"));
    stops("unknown_object", &|it| write_file(&it.object(&later), &later_pack));
    stops("io", &|it| {
        std::os::unix::fs::symlink(it.path("unmounted"), it.object("models/x")).unwrap()
    });
}

#[test]
fn it_frees_all_but_what_a_damaged_revision_might_need() {
    let (template, series) = (World::new(), steps(Model::new(1, 1, 32), 2));
    let saved = template.commit_all("m", &series);
    template.tag(&saved[1], "v1");
    let own_packs = template.packs();
    template
        .forget(&[saved[0].clone(), template.commit("other", &with_extra(Default::default(), 1))]);
    let store = template.store();
    let revision = store.resolve("m").unwrap();
    let table = Catalog::open(&store.storage).unwrap().route(revision.files()[1].table).unwrap();
    let chunks = template.record_of(&series[0].tensors[0].bytes).pack;
    let (table, revision) = (&table[0], keys::revision("m", (&revision).into()));

    let spoil = |key: &str, spoil: &dyn Fn(&World, &Path)| {
        let _case = Case(key.into());
        let (world, whole) = (template.copy(), fs::read(template.object(key)).unwrap());
        spoil(&world, &world.object(key));
        // Without the index, nothing remembers what a lost directory held.
        fs::remove_dir_all(world.object("index")).unwrap();
        let report = world.store().gc(&GcOptions { thorough: true, ..Default::default() }).unwrap();
        assert!(world.packs().keys().all(|pack| own_packs.contains_key(pack)), "{report:?}");
        assert_eq!(report.damaged.len(), 1, "{report:?}");
        write_file(&world.object(key), whole);
        world.assert_holds(&saved[1..]);
    };
    let remove = |_: &World, path: &Path| fs::remove_file(path).unwrap();
    spoil(&revision, &|_, path| edit(path, |bytes| bytes[20] ^= 1));
    spoil(&revision, &remove);
    spoil(&table.pack.key(), &|world, _| world.damage(table.clone()));
    spoil(&table.pack.key(), &remove);
    spoil(&chunks.key(), &remove);

    // Without a hint, a revision that cannot be read might need anything.
    let world = template.copy();
    edit(&world.object(&revision), |bytes| bytes[20] ^= 1);
    fs::remove_dir_all(world.object("models/m/hints")).unwrap();
    assert_eq!(world.gc().unwrap_err().code(), "damaged");
    assert_eq!(world.packs(), template.packs());
}

/// Stores a second record of `bytes`, without a base, as a commit beside another would.
fn store_again(world: &World, bytes: &[u8]) {
    let mut packs = PackWriter::new(&world.store().storage);
    packs.push(Record::of_chunk(Id::of(bytes), bytes, Element::BF16, None).unwrap()).unwrap();
    packs.flush().unwrap();
}

/// The good copy is a delta whose own pack stays, so only the loss of its base would doom it.
#[test]
fn a_rotten_copy_never_wins_over_a_good_one() {
    let first = Model { tensors: Model::new(1, 1, 32).tensors[..1].to_vec() };
    let (world, series) = (World::new(), steps(first, 2));
    let base = world.commit("m", &files_of(&series[0]));
    let saved: [Saved; 1] = [world.commit("m", &with_extra(files_of(&series[1]), 1))];
    let tensor = &series[1].tensors[0].bytes;
    store_again(&world, tensor);
    assert_eq!(world.record_of(tensor).header.base, None);
    world.damage(world.record_of(tensor));
    world.forget(&[base]);

    assert!(world.gc().unwrap_err().to_string().contains("run gc again"));
    world.gc().unwrap();
    world.assert_sound(&saved);
}

#[test]
fn working_notes_of_killed_processes_are_cleared() {
    let world = World::new();
    world.commit("m", &files_of(&Model::new(1, 1, 16)));
    let folder = |name: &str| {
        let path = world.path("cache").join(name);
        fs::create_dir_all(&path).unwrap();
        let open = File::open(&path).unwrap();
        open.set_modified(SystemTime::now() - Duration::from_secs(200_000)).unwrap();
        (path, open)
    };
    let [dead, running, other] = ["shardstore-notes-a", "shardstore-notes-b", "c"].map(folder);
    running.1.lock().unwrap();
    world.gc().unwrap();
    assert_eq!([dead, running, other].map(|it| it.0.exists()), [false, true, true]);
}
