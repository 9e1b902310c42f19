//! Models in several files that no shard index lists: splits, byte parts and ranks.

use crate::model::{FIRST, INDEX, Model, SECOND, safetensors};

/// File `number` of two, with one tensor, as `llama-gguf-split` lays it out.
fn split_gguf(number: u16, all_tensors: i32) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let key =
        |name, kind: u32, value: &[u8]| [&text(name), &kind.to_le_bytes()[..], value].concat();
    let mut file = [
        &b"GGUF\x03\0\0\0"[..],
        &1u64.to_le_bytes(),
        &3u64.to_le_bytes(),
        &key("split.no", 2, &number.to_le_bytes()),
        &key("split.count", 2, &2u16.to_le_bytes()),
        &key("split.tensors.count", 5, &all_tensors.to_le_bytes()),
        &text(&format!("blk.{number}.weight")),
        &1u32.to_le_bytes(),
        &64u64.to_le_bytes(),
        &[0; 12],
    ]
    .concat();
    file.resize(file.len().next_multiple_of(32), 0);
    [file, vec![1; 256]].concat()
}

const SPLITS: [&str; 2] = ["tiny-00001-of-00002.gguf", "tiny-00002-of-00002.gguf"];

#[test]
fn a_split_gguf_is_held_to_its_own_keys() {
    let model = Model::empty();
    model.write(SPLITS[0], split_gguf(0, 2)).write(SPLITS[1], split_gguf(1, 2)).expect(&[]);
    model.write(SPLITS[1], split_gguf(1, 3)).expect_one(
        "error split-mismatch",
        SPLITS[1],
        "3 tensors",
    );
    assert_eq!(model.write(SPLITS[1], split_gguf(0, 2)).check().findings[1].code, "split-name");
    model.remove(SPLITS[1]).rename(SPLITS[0], "tiny.gguf");
    model.expect_one("error split-name", "tiny.gguf", "-00001-of-00002.gguf");
    model.expect_unread(&["tiny.gguf missing"]);
}

#[test]
fn shards_that_were_joined_with_cat_are_an_error() {
    let shard = |name| safetensors(&[(name, "U8", &[1; 9])]);
    for (path, bytes) in [
        ("tiny.gguf", [split_gguf(0, 2), split_gguf(1, 2)]),
        ("model.safetensors", [shard("a"), shard("b")]),
    ] {
        let report = Model::empty().write(path, bytes.concat()).check();
        assert_eq!((&*report.findings[0].code, &*report.unread[0].path), ("joined-files", path));
    }
}

#[test]
fn byte_parts_are_accepted_only_if_all_are_there() {
    for (whole, fixture) in [("m.gguf", "model.gguf"), ("m.safetensors", "tied.safetensors")] {
        let bytes = Model::empty().fixture(whole, fixture).read(whole);
        for endings in [
            [".part1of3", ".part2of3", ".part3of3"],
            [".part1", ".part2", ".part3"],
            [".000", ".001", ".002"],
            [".partaa", ".partab", ".partac"],
            ["-split-a", "-split-b", "-split-c"],
        ] {
            let (model, paths) = (Model::empty(), endings.map(|end| format!("{whole}{end}")));
            let parts = [
                &bytes[..bytes.len() - 200],
                &bytes[bytes.len() - 200..][..100],
                &bytes[bytes.len() - 100..],
            ];
            for (path, part) in paths.iter().zip(parts) {
                model.write(path, part);
            }
            model.expect_one("warning byte-parts", &paths[0], "cat");
            model.expect_unread(&paths.each_ref().map(String::as_str));
            model.write(&paths[2], &parts[2][..9]).expect_one("error missing-part", whole, "only");
            model.write(&paths[2], parts[2]);
            for (path, part) in paths.iter().zip(parts) {
                model.remove(path).expect(&[&format!("error missing-part {whole}")]);
                model.write(path, part);
            }
        }
    }
}

#[test]
fn every_rank_of_a_series_must_be_there() {
    for (pattern, says_count) in [
        ("consolidated.0#.pth", false),
        ("mp_rank_0#/model_optim_rng.pt", false),
        ("mp_rank_00_00#/model_optim_rng.pt", false),
        ("rank#.safetensors", false),
        ("model-rank-#-part-0.safetensors", false),
        ("model_world_size_3_rank_#.pt", true),
        ("model#-mp3.safetensors", true),
        ("model.rank-#-of-3.safetensors", true),
    ] {
        let (model, paths) =
            (Model::empty(), ["0", "1", "2"].map(|rank| pattern.replace('#', rank)));
        let write = |rank: usize| model.shaped(&paths[rank], rank as u8, &[("w", &[2, 2])]);
        (0..3).for_each(|rank| _ = write(rank));
        model.expect_unread(&[]).expect_one("note rank-files", &paths[0], "3 files");
        for (rank, path) in paths.iter().enumerate().take(if says_count { 3 } else { 2 }) {
            model.remove(path).expect_one("error missing-rank", path, "3 ranks");
            model.expect_unread(&[&format!("{path} missing")]);
            write(rank);
        }
    }
}

#[test]
fn a_missing_last_rank_shows_in_the_shapes_or_the_grid() {
    let meta = Model::empty();
    meta.shaped("consolidated.00.pth", 1, &[("layers.0.attention.wq.weight", &[8, 8])]).expect(&[]);
    meta.shaped("consolidated.00.pth", 1, &[("layers.0.attention.wq.weight", &[4, 8])]);
    meta.expect(&["error missing-rank consolidated.01.pth"]);

    let served = Model::empty();
    served.write("config.json", r#"{"vocab_size": 60}"#).write("tokenizer.json", "{}");
    served.shaped("rank0.safetensors", 1, &[("model.embed_tokens.weight", &[32, 8])]);
    served.expect(&["error missing-rank rank1.safetensors"]);

    let grid = Model::empty();
    for ranks in ["00_pp_rank_00", "00_pp_rank_01", "01_pp_rank_00"] {
        grid.shard(&format!("tp_rank_{ranks}.pt"), &["w"]);
    }
    grid.expect(&["error missing-rank tp_rank_01_pp_rank_01.pt"]);
}

#[test]
fn the_rank_of_an_adapter_is_no_series() {
    let model = Model::empty();
    for path in ["style_rank1.safetensors", "style_rank16.safetensors", "llama-tp4.safetensors"] {
        model.shard(path, &["q.lora_A.weight"]);
    }
    model.expect(&[]);
}

#[test]
fn numbered_files_with_the_same_names_are_ranks_or_copies() {
    let model = Model::sharded();
    let tensors: [(&str, &[usize]); 2] = [("a", &[2]), ("b", &[2])];
    model.remove(INDEX).shaped(FIRST, 1, &tensors).shaped(SECOND, 2, &tensors);
    model.expect_unread(&[]).expect_one("note rank-files", FIRST, "2 files");
    assert_eq!(model.shaped(SECOND, 1, &tensors).check().findings[0].code, "copied-shard");
    model.expect_unread(&[&format!("{SECOND} missing")]);
}
