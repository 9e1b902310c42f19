//! `check`, `diff`, `export` and `forget` must never be confident about weights that were not read.

mod property;
mod reported;
mod saves;

use std::collections::BTreeMap;

use serde_json::Value;
use shardstore_fixtures::{Tree, read_tree, write_file};

use crate::sandbox::Sandbox;

/// The bytes of each tensor, by name.
type Tensors = BTreeMap<String, Vec<u8>>;

fn write(sandbox: &Sandbox, folder: &str, files: &Tree) {
    files.iter().for_each(|(path, bytes)| write_file(&sandbox.path(folder).join(path), bytes));
}

/// Reads a safetensors file without the code under test.
fn tensors_in(file: &[u8]) -> Tensors {
    let (len, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*len) as usize);
    let mut header: BTreeMap<String, Value> = serde_json::from_slice(header).unwrap();
    header.remove("__metadata__");
    let bytes = |entry: Value| {
        let [start, end] = [0, 1].map(|at| entry["data_offsets"][at].as_u64().unwrap() as usize);
        data[start..end].to_vec()
    };
    header.into_iter().map(|(name, entry)| (name, bytes(entry))).collect()
}

fn says_same(sandbox: &Sandbox, old: &str, new: &str) -> bool {
    sandbox.json(&format!("diff {old} {new}"))["same_weights"] == true
}

/// Commits the folder as a model of its name, and gives what `export` writes unless it refuses.
fn exported(sandbox: &Sandbox, folder: &str) -> Option<Tree> {
    sandbox.ok(&format!("commit ./{folder} {folder} --allow-broken"));
    let (ran, out) =
        (sandbox.run(&format!("export {folder} {folder}.out")), format!("{folder}.out"));
    if ran.status == Some(0) {
        return Some(read_tree(&sandbox.path(&out)));
    }
    assert!(ran.stderr.starts_with("error") && !sandbox.path(&out).exists(), "{}", ran.stderr);
    None
}

fn all_tensors(files: &Tree) -> Tensors {
    let shards = files.iter().filter(|(path, _)| path.ends_with(".safetensors"));
    shards.flat_map(|(_, bytes)| tensors_in(bytes)).collect()
}
