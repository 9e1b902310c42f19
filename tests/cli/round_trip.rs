//! What goes in comes out, byte for byte.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use shardstore_fixtures::{Model, Tensor, assert_same_tree, noise, read_tree, write_file};

use crate::sandbox::Sandbox;

#[test]
fn the_first_commit_creates_the_store_and_says_where() {
    let sandbox = Sandbox::new();
    Model::new(1, 2, 32).save(&sandbox.path("v1"), 2);
    sandbox.run("commit v1 m").ends_with(0).says("created a store at").says("Committed m@");
    sandbox.assert_checks_out("m", "v1");
    let again = sandbox.commit(&Model::new(1, 2, 32), "v1", "m");
    assert_eq!((&again["created"], &again["stored_bytes"]), (&false.into(), &0.into()));
    assert!(sandbox.ok("verify").starts_with("OK"));
}

#[test]
fn other_files_come_back_too() {
    let sandbox = Sandbox::new();
    let source = sandbox.path("v1");
    Model::new(1, 2, 32).save(&source, 3);
    write_file(&source.join("empty"), "");
    write_file(&source.join("deep/er/notes ü.txt"), "text\r\n");
    write_file(&source.join("model.onnx"), noise(1, 700_000));
    write_file(&source.join("run.sh"), "#!/bin/sh\n");
    fs::set_permissions(source.join("run.sh"), Permissions::from_mode(0o755)).unwrap();
    sandbox.ok("commit v1 org/Name");
    sandbox.ok("checkout org/Name out");

    assert_same_tree(&source, &sandbox.path("out"));
    let may_run =
        |path: &str| sandbox.path(path).metadata().unwrap().permissions().mode() & 0o100 != 0;
    assert!(may_run("out/run.sh") && !may_run("out/empty"));
    assert_eq!(
        sandbox.command("cat org/Name model.onnx").output().unwrap().stdout,
        noise(1, 700_000)
    );
}

#[test]
fn bookkeeping_is_left_out_and_named() {
    let sandbox = Sandbox::new();
    for path in
        ["v1/.git/HEAD", "v1/.cache/huggingface/x", "v1/logs/a.txt", "v1/kept", "expected/kept"]
    {
        write_file(&sandbox.path(path), "x");
    }
    sandbox
        .run("commit v1 m --exclude logs")
        .ends_with(0)
        .says("left out .cache/huggingface, .git, logs");
    sandbox.assert_checks_out("m", "expected");
}

#[test]
fn a_hub_cache_snapshot_commits_through_its_links() {
    let sandbox = Sandbox::new();
    Model::new(1, 1, 32).save(&sandbox.path("blobs"), 2);
    fs::create_dir(sandbox.path("snapshot")).unwrap();
    for name in read_tree(&sandbox.path("blobs")).keys() {
        symlink(format!("../blobs/{name}"), sandbox.path("snapshot").join(name)).unwrap();
    }
    sandbox.ok("commit snapshot m");
    sandbox.assert_checks_out("m", "blobs");
}

#[test]
fn one_file_commits_under_its_name() {
    let sandbox = Sandbox::new();
    write_file(&sandbox.path("v1/lora.safetensors"), Model::new(1, 1, 16).to_safetensors());
    sandbox.ok("commit v1/lora.safetensors m");
    sandbox.assert_checks_out("m", "v1");
}

#[test]
fn every_dtype_keeps_every_bit_pattern() {
    let dtypes = [
        ("BOOL", 8),
        ("U8", 8),
        ("I8", 8),
        ("F8_E4M3", 8),
        ("F8_E5M2", 8),
        ("F8_E8M0", 8),
        ("F8_E4M3FNUZ", 8),
        ("F8_E5M2FNUZ", 8),
        ("F4", 4),
        ("F6_E2M3", 6),
        ("F6_E3M2", 6),
        ("I16", 16),
        ("U16", 16),
        ("F16", 16),
        ("BF16", 16),
        ("I32", 32),
        ("U32", 32),
        ("F32", 32),
        ("I64", 64),
        ("U64", 64),
        ("F64", 64),
        ("C64", 64),
    ];
    let tensor = |(&(dtype, bits), seed): (&(&str, usize), u64)| {
        // Each 16 bits lead some element, so NaNs and subnormals of every float type are there.
        let low = (bits / 8).saturating_sub(2);
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = Vec::new();
        for top in (0..=u16::MAX).cycle().skip(seed as usize).take(3 << 15) {
            bytes.extend((0..low).map(|_| rng.u8(..) & rng.u8(..)).chain(top.to_le_bytes()));
        }
        Tensor::new(dtype, dtype, &[bytes.len() * 8 / bits], bytes)
    };
    let first = Model { tensors: dtypes.iter().zip(0..).map(tensor).collect() };
    let mut rng = fastrand::Rng::with_seed(7);
    let second = first.map(|tensor| {
        let mut flipped = tensor.clone();
        (0..2000).for_each(|_| flipped.bytes[rng.usize(..tensor.bytes.len())] ^= 1 << rng.u8(..8));
        flipped
    });
    let sandbox = Sandbox::new();
    sandbox.commit(&first, "v1", "m");
    assert_eq!(sandbox.commit(&second, "v2", "m")["new_tensors"], dtypes.len());
    sandbox.assert_checks_out("m~1", "v1");
    sandbox.assert_checks_out("m", "v2");
}

#[test]
fn a_tensors_id_is_the_plain_hash_of_its_bytes_at_any_size_and_thread_count() {
    let sandbox = Sandbox::new();
    let lens = [0, 1, 1 << 19, (1 << 19) + 1, 4 << 20, (4 << 20) + 1, (12 << 20) + 5];
    let tensor =
        |len: usize| Tensor::new(&format!("t{len:09}"), "U8", &[len], noise(len as u64, len));
    let model = Model { tensors: lens.map(tensor).into() };
    model.save(&sandbox.path("v1"), 1);
    sandbox.ok("commit v1 m --threads 5");
    let shown = sandbox.json("show m --tensors");
    for (tensor, shown) in model.tensors.iter().zip(shown["tensors"].as_array().unwrap()) {
        assert_eq!(shown["blake3"], blake3::hash(&tensor.bytes).to_string(), "{}", tensor.name);
    }
    assert_eq!(sandbox.json("commit v1 m --threads 1")["stored_bytes"], 0);
    sandbox.assert_checks_out("m --threads 1", "v1");
}

#[test]
fn odd_but_loadable_files_keep_their_tensors() {
    let entry = |name: &str, dtype: &str, shape: &str, from: u8, to: u8| {
        format!(
            r#""{name}": {{"dtype": "{dtype}", "shape": {shape}, "data_offsets": [{from}, {to}]}}"#
        )
    };
    let (a, b) = (entry("a", "F32", "[2]", 0, 8), entry("b", "BF16", "[]", 8, 10));
    let headers = [
        format!("{{{b}, {a}}}"),
        format!(r#"{{ "__metadata__": null,{}{a},{b} }}  "#, "\n"),
        format!(r#"{{"__metadata__": {{"step": 5}}, {a}, {b}}}"#),
        format!("{{{a}, {}}}", entry("b", "BF16", "[1]", 12, 14)),
        format!("{{{a}, {}}}", entry("b", "F32", "[0, 3]", 8, 8)),
        format!("{{{a}, {}}}", entry("b", "F9_NEW", "[2]", 8, 10)),
        format!("{{{a}, {}}}", entry("b", "", "[2]", 8, 10)),
    ];
    let sandbox = Sandbox::new();
    for header in headers {
        let file =
            [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &noise(1, 17)].concat();
        write_file(&sandbox.path("v1/odd.safetensors"), file);
        sandbox.ok("commit v1 m");
        let shown = sandbox.json("show m --tensors");
        assert_eq!(
            [&shown["tensors"][0]["name"], &shown["tensors"][1]["name"]],
            ["a", "b"],
            "{header}"
        );
        sandbox.assert_checks_out("m", "v1");
    }
}

#[test]
fn broken_files_are_refused_and_with_the_flag_come_back_exact() {
    let whole = Model::new(1, 1, 32).to_safetensors();
    let boastful = [&(1u64 << 60).to_le_bytes()[..], b"{}"].concat();
    let sandbox = Sandbox::new();
    for bytes in [
        whole[..whole.len() - 16].to_vec(),
        whole[..20].to_vec(),
        Vec::new(),
        noise(1, 5000),
        boastful,
    ] {
        write_file(&sandbox.path("v1/model.safetensors"), bytes);
        let refused = sandbox.run("commit v1 m --json").ends_with(1).says("--allow-broken").json();
        assert_eq!(refused["error"]["findings"][0]["path"], "model.safetensors");
        sandbox.ok("commit v1 m --allow-broken");
        assert_eq!(sandbox.json("show m")["findings"][0]["severity"], "error");
        sandbox.assert_checks_out("m", "v1");
    }
}
