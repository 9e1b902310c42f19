//! With one tensor changed, hidden or dropped, `diff` never says "same", and `export` never
//! succeeds with less than the loader would get.
//!
//! A tensor is found in a save by searching for its bytes, so that no parser of ours is trusted.

use shardstore_fixtures::{Tree, noise};

use super::saves::Save;
use super::{Tensors, all_tensors, exported, says_same, write};
use crate::sandbox::Sandbox;

const SEEDS: u64 = 2;
/// Enough bytes of random weights to occur nowhere else in a small save.
const NEEDLE: usize = 4;

/// One bit of one tensor, flipped.
struct Change {
    save: Save,
    /// The files that hold that bit. Ranks may each have a copy.
    paths: Vec<String>,
}

fn places(bytes: &[u8], needle: &[u8]) -> Vec<usize> {
    (0..).zip(bytes.windows(NEEDLE)).filter(|(_, it)| *it == needle).map(|(at, _)| at).collect()
}

fn change(save: &Save, seed: u64) -> Change {
    let dice = noise(seed, 4000);
    let attempt = |&[which, low, high]: &[u8; 3]| {
        let (name, bytes) = save.tensors.iter().nth(usize::from(which) % save.tensors.len())?;
        let at = usize::from(u16::from_le_bytes([low, high])).checked_rem(bytes.len() / NEEDLE)?;
        let needle = &bytes[at * NEEDLE..][..NEEDLE];
        let count: usize = save.tensors.values().map(|it| places(it, needle).len()).sum();
        if count > 1 || needle.contains(&0) {
            return None;
        }
        let mut changed = Save { files: save.files.clone(), tensors: save.tensors.clone() };
        changed.tensors.get_mut(name)?[at * NEEDLE] ^= 1;
        let mut paths = Vec::new();
        for (path, bytes) in &mut changed.files {
            let places = places(bytes, needle);
            places.iter().for_each(|&at| bytes[at] ^= 1);
            paths.extend(places.first().map(|_| path.clone()));
        }
        // The bytes may straddle two pieces, or lie apart in a strided tensor.
        (!paths.is_empty()).then_some(Change { save: changed, paths })
    };
    dice.as_chunks().0.iter().find_map(attempt).expect("some tensor can be found in the files")
}

/// Something that happens to the file that holds the changed tensor.
type Mishap = fn(&mut Tree, &str);

/// Each leaves the tensor's bytes in the folder, where they may no longer be found.
const HIDINGS: [(&str, Mishap); 5] = [
    ("header wiped", |files, path| files.get_mut(path).unwrap()[..8].fill(0x80)),
    ("behind other bytes", |files, path| _ = files.get_mut(path).unwrap().splice(..0, [0x81; 7])),
    ("renamed", |files, path| {
        let bytes = files.remove(path).unwrap();
        files.insert("weights.dat".into(), bytes);
    }),
    ("cut into parts", |files, path| {
        let mut first = files.remove(path).unwrap();
        files.insert(format!("{path}.part2of2"), first.split_off(first.len() / 2));
        files.insert(format!("{path}.part1of2"), first);
    }),
    ("cut off", |files, path| {
        let bytes = files.get_mut(path).unwrap();
        bytes.truncate(bytes.len() * 3 / 4);
    }),
];

const DROPPINGS: [(&str, Mishap); 2] = [
    ("deleted", |files, path| _ = files.remove(path)),
    ("emptied", |files, path| files.get_mut(path).unwrap().clear()),
];

struct Trial {
    sandbox: Sandbox,
    folders: usize,
}

impl Trial {
    fn folder(&mut self, files: &Tree) -> String {
        self.folders += 1;
        let name = format!("f{}", self.folders);
        write(&self.sandbox, &name, files);
        write(&self.sandbox, &name, &Tree::from([("README.md".into(), b"A model.".into())]));
        name
    }

    /// Gives whether the export succeeded. It may pass on files that it does not convert.
    fn assert_nothing_is_lost(&self, folder: &str, save: &Save, what: &str) -> bool {
        let Some(files) = exported(&self.sandbox, folder) else {
            return false;
        };
        let written: Tensors = all_tensors(&files);
        let is_copy = save.files.iter().all(|(path, bytes)| files.get(path) == Some(bytes));
        for (name, bytes) in save.tensors.iter().filter(|_| !is_copy) {
            assert!(written.get(name) == Some(bytes), "{what}: the export lacks {name}");
        }
        true
    }

    /// `new` is compared both as a folder and as the revision that its export has committed.
    fn assert_not_same(&self, old: &str, new: &str, what: &str) {
        for new in [format!("./{new}"), new.to_owned()] {
            assert!(!says_same(&self.sandbox, &format!("./{old}"), &new), "{what}: same as {new}");
        }
    }
}

/// `shows_losses` says whether the other files can tell that this one is gone.
fn hold(save: &Save, can_export: bool, shows_losses: fn(&str) -> bool) {
    let mut trial = Trial { sandbox: Sandbox::new(), folders: 0 };
    let (original, copy) = (trial.folder(&save.files), trial.folder(&save.files));
    assert!(says_same(&trial.sandbox, &format!("./{original}"), &format!("./{copy}")));

    for seed in 0..SEEDS {
        let Change { save: changed, paths } = change(save, seed);
        let (what, folder) = (format!("seed {seed}, {paths:?}"), trial.folder(&changed.files));
        assert_eq!(trial.assert_nothing_is_lost(&folder, &changed, &what), can_export, "{what}");
        trial.assert_not_same(&original, &folder, &what);

        let has_other_weights =
            save.files.keys().any(|path| !paths.contains(path) && !path.ends_with(".json"));
        for (number, (name, mishap)) in HIDINGS.iter().chain(&DROPPINGS).enumerate() {
            // ONNX data has no header, so wiping its start gives the loader other weights too.
            if *name == "header wiped" && paths[0].ends_with(".onnx_data") {
                continue;
            }
            let what = format!("{what} {name}");
            let [old, new] = [save, &changed].map(|save| {
                let mut files = save.files.clone();
                paths.iter().for_each(|path| mishap(&mut files, path));
                trial.folder(&files)
            });
            if paths.iter().all(|path| shows_losses(path)) {
                trial.assert_nothing_is_lost(&new, &changed, &what);
                // Without their only weight file, the two folders are equal and claim no weights.
                if *name != "deleted" || has_other_weights {
                    trial.assert_not_same(&old, &new, &what);
                }
            } else if number < HIDINGS.len() {
                let [old, new] = [&old, &new].map(|folder| format!("./{folder}"));
                assert!(*name == "cut off" || !says_same(&trial.sandbox, &old, &new), "{what}");
            }
            assert!(
                !says_same(&trial.sandbox, &format!("./{original}"), &format!("./{new}")),
                "{what}"
            );
        }
    }
}

fn hold_real(saves: &[(&str, &str)]) {
    saves.iter().for_each(|(name, twin)| hold(&Save::real(name, twin), true, |_| true));
}

#[test]
fn safetensors() {
    for save in [Save::safetensors(1), Save::safetensors(3), Save::safetensors(3).without_index()] {
        hold(&save, true, |_| true);
    }
}

#[test]
fn torch_files() {
    hold(&Save::tied_torch(), true, |_| true);
    hold_real(&[
        ("single/lightning.ckpt", "lightning"),
        ("single/wrapped.pt", "weights"),
        ("single/strided.bin", "weights"),
        ("single/old.pth", "weights"),
    ]);
}

#[test]
fn gguf() {
    hold(&Save::gguf(), false, |_| true);
}

#[test]
fn distributed_checkpoints() {
    hold_real(&[
        ("dcp-grid-4", "weights"),
        ("dcp-strided-1", "weights"),
        ("fsdp-step-1", "fsdp-step-1"),
    ]);
}

#[test]
fn safetensors_of_each_rank() {
    // These files do not record the world size, so the last rank can vanish without a trace.
    hold(&Save::real("hf-rows-2", "weights"), true, |path| path.starts_with("shard-00001"));
}

#[test]
fn deepspeed() {
    hold_real(&[("zero2-2", "zero2-2"), ("zero3-2", "zero3-2"), ("zero3-3", "zero3-3")]);
}

#[test]
fn onnx_and_numpy() {
    hold_real(&[
        ("onnx-inline", "arrays"),
        ("onnx-external", "arrays"),
        ("numpy/arrays.npz", "arrays"),
    ]);
}
