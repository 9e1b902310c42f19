//! A store that format 1 wrote opens in every later version. Its files are never written again.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde_json::Value;
use shardstore_fixtures::{Model, copy_tree, read_tree};

use crate::sandbox::Sandbox;

/// `format-1` is the store, and `format-1-files/<tag>` what each revision must give back.
pub fn golden(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(path)
}

#[test]
fn the_golden_store_opens_whole_and_takes_more() {
    let sandbox = Sandbox::new();
    copy_tree(&golden("format-1"), &sandbox.path("store"));
    copy_tree(&golden("format-1-files"), &sandbox.path("files"));
    assert_eq!(sandbox.json("verify")["revisions"], 3);
    assert_eq!(
        sandbox.json("show Org/golden@v1")["weight_sets"][0]["weights_id"],
        "0affa000d49155f02dc2dc980b7754f0594c183d3127244aae4435870056c013"
    );
    assert_eq!(sandbox.json("commit files/v1 copy")["new_tensors"], 0);
    sandbox.commit(&Model::new(1, 1, 16), "new", "Org/golden");
    assert_eq!(sandbox.json("gc --thorough")["removed_revisions"], 1);
    for tag in ["v1", "v2", "v3"] {
        sandbox.assert_checks_out(&format!("Org/golden@{tag}"), &format!("files/{tag}"));
    }
}

/// The models of the store `recipes`. Each has its files in `recipes-files`.
const WITH_RECIPES: [&str; 7] = ["source", "adapter", "q4-0", "q4-k", "merged", "rows", "columns"];

#[test]
fn the_golden_store_with_recipes_opens_whole() {
    let sandbox = Sandbox::new();
    copy_tree(&golden("recipes"), &sandbox.path("store"));
    copy_tree(&golden("recipes-files"), &sandbox.path("files"));
    assert_eq!(sandbox.json("verify")["revisions"], WITH_RECIPES.len());
    assert_eq!(sandbox.json("diff rows columns")["same_weights"], true);
    WITH_RECIPES.iter().for_each(|name| sandbox.assert_checks_out(name, &format!("files/{name}")));
}

/// `adam-files` has the four saves in a row that `make_adam.py` wrote with torch.
pub fn with_adam_files() -> Sandbox {
    let sandbox = Sandbox::new();
    copy_tree(&golden("adam-files"), &sandbox.path("files"));
    sandbox
}

pub fn assert_has_steps(sandbox: &Sandbox, steps: impl Iterator<Item = u32>) {
    for step in steps {
        sandbox.assert_checks_out(&format!("run@step={step}"), &format!("files/step-{step}"));
    }
}

#[test]
fn the_golden_store_with_predicted_moments_opens_whole_and_outlives_their_sources() {
    let sandbox = with_adam_files();
    copy_tree(&golden("adam"), &sandbox.path("store"));
    assert_eq!(recipes_in(&sandbox.path("store")), 5);
    assert_eq!(sandbox.json("verify")["revisions"], 4);
    assert_has_steps(&sandbox, 100..104);
    sandbox.ok("forget run --keep-last 1");
    assert_eq!(sandbox.json("gc")["removed_revisions"], 3);
    assert_has_steps(&sandbox, 103..104);
}

/// How many recipes the packs of `store` hold.
pub fn recipes_in(store: &Path) -> usize {
    let packs = read_tree(store).into_iter().filter(|(key, _)| key.starts_with("packs/"));
    packs.flat_map(|(key, pack)| records_of(&key, &pack)).filter(|(_, it)| it.kind == 3).count()
}

#[test]
fn the_golden_store_with_tag_moves_opens_whole() {
    let sandbox = Sandbox::new();
    copy_tree(&golden("tag-moves"), &sandbox.path("store"));
    assert_eq!(sandbox.json("verify")["revisions"], 3);
    let log = sandbox.json("log m --tag prod");
    let rows = log.as_array().unwrap().iter().rev();
    let kinds =
        rows.map(|it| (it["number"].as_u64(), it["undoes"].as_u64(), it["copied"].is_string()));
    let (copied, moved, refused) =
        ((Some(1), None, true), |it| (Some(it), None, false), (None, None, false));
    assert!(kinds.eq([copied, moved(2), refused, moved(3), (Some(4), Some(3), false)]), "{log}");
    // The tag's own object is a stale copy of move 3.
    assert_eq!(sandbox.ok("cat m@prod notes.txt"), "1");
    sandbox.run("resolve m@removed").ends_with(2);
    for tag in ["prod", "removed"] {
        sandbox.ok(&format!("tag m {tag} --undo"));
        assert_eq!(sandbox.ok(&format!("cat m@{tag} notes.txt")), "0");
    }
}

#[test]
fn the_golden_store_with_parity_and_leases_heals_and_collects() {
    let sandbox = Sandbox::new();
    copy_tree(&golden("parity"), &sandbox.path("store"));
    assert_eq!(sandbox.json("verify")["revisions"], 2);
    for (key, mut bytes) in read_tree(&sandbox.path("store")) {
        if key.starts_with("packs/") || key.starts_with("models/m/revisions/") {
            bytes[40] ^= 1;
            std::fs::write(sandbox.path("store").join(key), bytes).unwrap();
        }
    }
    copy_tree(&golden("format-1-files"), &sandbox.path("files"));
    sandbox.assert_checks_out("m@v3", "files/v3");
    sandbox.ok("repair");
    // The forgotten revision is the base of the other two.
    assert_eq!(sandbox.json("gc")["removed_revisions"], 1);
    assert_eq!(sandbox.json("verify")["revisions"], 2);
    for tag in ["v2", "v3"] {
        sandbox.assert_checks_out(&format!("m@{tag}"), &format!("files/{tag}"));
    }
}

/// The reader below is written from `docs/format.md` alone.
struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).unwrap()
    }

    fn id(&mut self) -> String {
        blake3::Hash::from_slice(self.take(32)).unwrap().to_string()
    }

    fn number(&mut self) -> usize {
        let byte = usize::from(self.take(1)[0]);
        if byte < 128 { byte } else { byte - 128 + 128 * self.number() }
    }

    fn text(&mut self) -> &'a [u8] {
        let len = self.number();
        self.take(len)
    }
}

struct Record {
    kind: u8,
    codec: u8,
    len: usize,
    base: Option<String>,
    sources: Vec<String>,
    payload: Vec<u8>,
}

fn records_of(key: &str, pack: &[u8]) -> Vec<(String, Record)> {
    let (rest, footer) = pack.split_at(pack.len() - 8);
    assert_eq!(&footer[4..], b"SSp1");
    let (body, sealed) =
        rest.split_at(rest.len() - u32::from_le_bytes(footer[..4].try_into().unwrap()) as usize);
    let (table, seal) = sealed.split_at(sealed.len() - 16);
    assert_eq!(&blake3::hash(&[key.as_bytes(), table].concat()).as_bytes()[..16], seal);

    let (mut table, mut body, mut records) = (Bytes(table), Bytes(body), Vec::new());
    while !table.0.is_empty() {
        let start = table.0;
        let (id, kind) = (table.id(), table.take(1)[0]);
        table.take(if kind == 1 || kind == 2 { 32 } else { 0 });
        let (codec, len, payload_len) = (table.take(1)[0], table.number(), table.number());
        let base = (codec >= 3).then(|| (table.id(), table.number()).0);
        let count = if kind == 3 { table.number() } else { 0 };
        let sources = (0..count).map(|_| (table.id(), table.take(1)).0).collect();
        let lead = [b"\xf3SSr", &start[..start.len() - table.0.len()]].concat();
        assert_eq!(body.take(lead.len()), lead);
        let payload = body.take(payload_len).to_vec();
        let salt = u32::from_str_radix(&key["packs/ab/".len()..][..8], 16).unwrap().swap_bytes();
        assert_eq!(
            body.take(4),
            (crc32fast::hash(&[lead, payload.clone()].concat()) ^ salt).to_le_bytes()
        );
        records.push((id, Record { kind, codec, len, base, sources, payload }));
    }
    assert!(body.0.is_empty());
    records
}

fn decoded(records: &HashMap<String, Record>, id: &str) -> Vec<u8> {
    let record = &records[id];
    let mut bytes = record.base.as_ref().map_or(Vec::new(), |base| decoded(records, base));
    let codec = shardstore_codec::Codec::from_byte(record.codec).unwrap();
    match record.kind {
        3 => {
            bytes = made_by(record, record.sources.iter().map(|id| decoded(records, id)).collect())
        }
        _ => shardstore_codec::decode(codec, &record.payload, record.len, &mut bytes).unwrap(),
    }
    assert_eq!(blake3::hash(&bytes).to_string(), id);
    bytes
}

fn made_by(recipe: &Record, sources: Vec<Vec<u8>>) -> Vec<u8> {
    let mut payload = Bytes(&recipe.payload);
    let (before, after, listing_len, stored) =
        (payload.number(), payload.number(), payload.number(), payload.text());
    let listing = if stored.len() == listing_len {
        stored.to_vec()
    } else {
        zstd::decode_all(stored).unwrap()
    };
    let (mut listing, mut inputs) = (Bytes(&listing), Vec::new());
    for _ in 0..listing.number() {
        let (mut input, mut values) = (vec![0; listing.number()], [0; 7]);
        for _ in 0..listing.number() {
            for value in &mut values {
                let number = listing.number();
                *value =
                    if number % 2 == 0 { *value + number / 2 } else { *value - number.div_ceil(2) };
            }
            let [source, from, to, len, count, from_stride, to_stride] = values;
            for i in 0..count {
                input[to + i * to_stride..][..len]
                    .copy_from_slice(&sources[source][from + i * from_stride..][..len]);
            }
        }
        inputs.push(input);
    }
    let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    let output = match payload.0 {
        [] => inputs[0].to_vec(),
        program => shardstore_derive::run(program, &inputs, before + recipe.len + after).unwrap(),
    };
    output[before..][..recipe.len].to_vec()
}

fn file_of(records: &HashMap<String, Record>, entry: &Value) -> Vec<u8> {
    let table = decoded(records, entry["table"].as_str().unwrap());
    let (mut table, mut file, mut content) = (Bytes(&table), Vec::new(), blake3::Hasher::new());
    while !table.0.is_empty() {
        let (flags, len, blob) = (table.take(1)[0], table.number(), table.id());
        content
            .update(&(len as u64).to_le_bytes())
            .update(blake3::Hash::from_hex(&blob).unwrap().as_bytes());
        if flags & 1 != 0 {
            let list = decoded(records, &table.id());
            let mut list = Bytes(&list);
            assert_eq!(list.id(), blob);
            while !list.0.is_empty() {
                file.extend(decoded(records, &(list.id(), list.number()).0));
            }
        } else if len > 0 {
            file.extend(decoded(records, &blob));
        }
        if flags & 2 != 0 {
            let _name_and_dtype = (table.text(), table.text());
            (0..table.number()).for_each(|_| _ = table.number());
            (0..table.number()).for_each(|_| _ = table.text());
        }
    }
    assert_eq!(entry["content"], content.finalize().to_string());
    file
}

#[test]
fn the_format_page_is_enough_to_read_every_kind_and_codec() {
    let store = read_tree(&golden("format-1"));
    let packs = store.iter().filter(|(key, _)| key.starts_with("packs/"));
    let records: HashMap<String, Record> =
        packs.flat_map(|(key, pack)| records_of(key, pack)).collect();
    let used = |field: fn(&Record) -> u8| {
        Vec::from_iter(records.values().map(field).collect::<BTreeSet<_>>())
    };
    assert_eq!(used(|record| record.kind), [0, 1, 2]);
    assert_eq!(used(|record| record.codec), [0, 1, 2, 3, 4]);

    for tag in ["v1", "v2", "v3"] {
        let id =
            str::from_utf8(&store[&format!("models/!org=golden/tags/{tag}")]).unwrap().trim_end();
        let (_, object) =
            store.iter().find(|(key, _)| key.contains("/revisions/") && key.ends_with(id)).unwrap();
        assert_eq!(blake3::hash(object).to_string(), id);
        let revision: Value = serde_json::from_slice(object).unwrap();
        let files = revision["files"].as_array().unwrap().iter();
        let files = files
            .map(|entry| (entry["path"].as_str().unwrap().to_owned(), file_of(&records, entry)));
        assert!(read_tree(&golden(&format!("format-1-files/{tag}"))) == files.collect(), "{tag}");
    }
}

#[test]
fn the_format_page_is_enough_to_read_recipes() {
    let store = read_tree(&golden("recipes"));
    let packs = store.iter().filter(|(key, _)| key.starts_with("packs/"));
    let records: HashMap<String, Record> =
        packs.flat_map(|(key, pack)| records_of(key, pack)).collect();
    assert!(records.values().filter(|record| record.sources.len() > 1).count() > 1);
    for name in WITH_RECIPES {
        let (_, object) = store
            .iter()
            .find(|(key, _)| key.starts_with(&format!("models/{name}/revisions/")))
            .unwrap();
        let revision: Value = serde_json::from_slice(object).unwrap();
        let files = revision["files"].as_array().unwrap().iter();
        let files = files
            .map(|entry| (entry["path"].as_str().unwrap().to_owned(), file_of(&records, entry)));
        assert!(read_tree(&golden(&format!("recipes-files/{name}"))) == files.collect(), "{name}");
    }
}
