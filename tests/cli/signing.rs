//! Signatures in a store's life. `tests/signing` holds their format to the reference implementation.

use std::fs;

use p256::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use serde_json::json;
use shardstore_fixtures::{Model, assert_same_tree, noise, read_tree, write_file};

use crate::sandbox::Sandbox;

/// The model `m`, from the folder `v1`, signed by `alice`. There are keys for `bob` too.
fn signed() -> Sandbox {
    let sandbox = Sandbox::new();
    for (seed, name) in [(1, "alice"), (2, "bob")] {
        let key = p256::SecretKey::from_slice(&noise(seed, 32)).unwrap();
        let private = key.to_pkcs8_pem(LineEnding::LF).unwrap();
        write_file(&sandbox.path(&format!("{name}.key")), private.as_bytes());
        let public = key.public_key().to_public_key_pem(LineEnding::LF).unwrap();
        write_file(&sandbox.path(&format!("{name}.pub")), public);
    }
    let committed = sandbox.commit(&Model::new(1, 2, 32), "v1", "m --tag v1");
    let report = sandbox.json("sign m --key alice.key");
    assert_eq!((&report["revision"], &report["created"]), (&committed["revision"], &json!(true)));
    sandbox
}

fn bundles(sandbox: &Sandbox) -> Vec<String> {
    let keys = read_tree(&sandbox.path("store")).into_keys();
    keys.filter(|key| key.starts_with("signatures/")).collect()
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, line: &str, code: &str, reason: &str) {
    let before = read_tree(&sandbox.path(""));
    let ran = sandbox.run(&format!("{line} --json")).ends_with(1).says(reason);
    assert_eq!(ran.json()["error"]["code"], code);
    let mut after = read_tree(&sandbox.path(""));
    after.retain(|path, bytes| !path.starts_with("store/") && before.get(path) != Some(bytes));
    assert_eq!(Vec::from_iter(after.into_keys()), [""; 0]);
}

#[test]
fn only_the_signed_revision_checks_out_and_only_for_its_keys() {
    let sandbox = signed();
    assert_eq!(sandbox.json("sign m --key alice.key")["created"], false);
    assert_refused(&sandbox, "checkout m out --signed-by bob.pub", "not_signed", "only with");
    assert!(!sandbox.path("out").exists());
    assert_eq!(sandbox.json("checkout m out --signed-by alice.pub")["signature"]["files"], 5);
    assert_same_tree(&sandbox.path("v1"), &sandbox.path("out"));

    sandbox.ok("sign m --key bob.key");
    assert_eq!(sandbox.json("verify m --signed-by bob.pub")["signature"]["files"], 5);
    sandbox.run("signatures m -o model.sig").ends_with(2).says("several signers");
    assert_eq!(
        sandbox.json("signatures m --key bob.pub -o model.sig").as_array().unwrap().len(),
        1
    );
    let partial = sandbox.json("checkout m part --include *.json --signed-by alice.pub");
    assert_eq!(partial["signature"]["files"], 3);

    sandbox.commit(&Model::new(2, 2, 32), "v2", "m");
    assert_refused(&sandbox, "checkout m out --signed-by alice.pub", "not_signed", "no signature");
    sandbox.ok("sign m --key alice.key");
    sandbox.ok("checkout m out --signed-by alice.pub");
    assert_same_tree(&sandbox.path("v2"), &sandbox.path("out"));
}

#[test]
fn a_signature_filed_under_another_revision_vouches_for_nothing() {
    let sandbox = signed();
    let first = sandbox.json("resolve m")["revision"].as_str().unwrap().to_owned();
    let second = sandbox.commit(&Model::new(2, 2, 32), "v2", "m");
    let key = format!("store/{}", bundles(&sandbox)[0]);
    let misfiled = key.replace(&first, second["revision"].as_str().unwrap());
    fs::copy(sandbox.path(&key), sandbox.path(&misfiled)).unwrap();

    sandbox.ok("checkout m@v1 old");
    // The files are new, replace others, or are there already.
    for line in ["checkout m new", "checkout m old", "checkout m v2", "verify m"] {
        let line = format!("{line} --signed-by alice.pub");
        assert_refused(&sandbox, &line, "bad_signature", "is not the file that was signed");
    }
    assert!(!sandbox.path("new").exists());
    assert_same_tree(&sandbox.path("v1"), &sandbox.path("old"));
}

#[test]
fn a_folder_with_an_unsigned_file_is_refused() {
    let sandbox = signed();
    write_file(&sandbox.path("out/.git/HEAD"), "ref: refs/heads/main");
    write_file(&sandbox.path("out/.gitignore"), "*");
    write_file(&sandbox.path("out/code/modeling.py"), "pass");
    let line = "checkout m out --signed-by alice.pub";
    assert_refused(&sandbox, line, "bad_signature", "code/modeling.py is not among the signed");
    fs::remove_file(sandbox.path("out/code/modeling.py")).unwrap();
    assert_eq!(sandbox.json(line)["signature"]["not_covered"], json!([".gitignore"]));

    sandbox.ok("verify m --against v1 --signed-by alice.pub");
    fs::remove_file(sandbox.path("v1/config.json")).unwrap();
    let line = "verify m --against v1 --signed-by alice.pub";
    assert_refused(&sandbox, line, "bad_signature", "config.json is missing");
}

#[test]
fn signatures_travel_even_after_their_revision_and_heal() {
    let sandbox = signed();
    assert_eq!(sandbox.json("push m other")["signatures"], 1);
    assert_eq!(sandbox.json("push m other")["signatures"], 0);
    sandbox.ok("sign m --key bob.key --store other");
    assert_eq!(sandbox.json("pull other m")["signatures"], 1);
    sandbox.ok("verify m --signed-by alice.pub --store other");

    for key in bundles(&sandbox) {
        write_file(&sandbox.path(&format!("store/{key}")), "rot");
    }
    assert_eq!(
        sandbox.run("verify --json").ends_with(1).json()["damaged_objects"],
        json!(bundles(&sandbox))
    );
    assert_refused(&sandbox, "verify m --signed-by bob.pub", "bad_signature", "is damaged");
    sandbox.run("push m other").ends_with(0).says("found damage in signatures/");
    assert_eq!(sandbox.json("pull other m")["signatures"], 2);
    sandbox.ok("verify m --signed-by bob.pub");
    sandbox.ok("verify");
}

#[test]
fn a_signature_goes_with_its_revision_and_no_sooner() {
    let sandbox = signed();
    let kept = bundles(&sandbox);
    let second = sandbox.commit(&Model::new(2, 2, 32), "v2", "m");
    let second = format!("m@{}", second["revision"].as_str().unwrap());
    sandbox.ok("sign m --key alice.key");
    sandbox.ok(&format!("forget {second}"));
    sandbox.ok("gc --dry-run");
    sandbox.ok(&format!("forget --undo {second}"));
    sandbox.ok(&format!("verify {second} --signed-by alice.pub"));
    sandbox.ok(&format!("forget {second}"));
    sandbox.ok("gc");
    assert_eq!(bundles(&sandbox), kept);
}

#[test]
fn export_copies_a_model_sig_only_while_it_fits() {
    let sandbox = signed();
    sandbox.ok("export m whole");
    sandbox.ok("commit whole e");
    sandbox.ok("sign e --key alice.key --output whole/model.sig");
    sandbox.ok("commit whole e");
    assert_eq!(sandbox.json("verify e --signed-by alice.pub")["signature"]["in_revision"], true);
    sandbox.ok("export e same");
    assert_same_tree(&sandbox.path("whole"), &sandbox.path("same"));

    let report = sandbox.json("export e split --max-shard-size 20kB");
    assert_eq!(report["left_out"], json!(["model.sig"]));
    assert!(!sandbox.path("split/model.sig").exists());

    let mut weights = fs::read(sandbox.path("whole/model.safetensors")).unwrap();
    *weights.last_mut().unwrap() ^= 1;
    write_file(&sandbox.path("whole/model.safetensors"), weights);
    sandbox.ok("commit whole e");
    assert_eq!(sandbox.json("export e stale")["left_out"], json!(["model.sig"]));
}

#[test]
fn the_author_comes_from_git_or_else_the_login() {
    let mut sandbox = Sandbox::new();
    let mut seed = 0;
    let mut author = |sandbox: &Sandbox| {
        seed += 1;
        sandbox.commit(&Model::new(seed, 1, 8), "v", "m");
        sandbox.json("log m")[0]["author"].clone()
    };
    sandbox.variables.insert("PATH", std::env::var("PATH").unwrap());
    sandbox.variables.insert("GIT_CONFIG_NOSYSTEM", "1".into());
    assert_eq!(author(&sandbox), "tester");

    sandbox.variables.insert("USER", String::new());
    let login = std::process::Command::new("id").arg("-un").output().unwrap().stdout;
    assert_eq!(author(&sandbox), String::from_utf8(login).unwrap().trim());

    write_file(&sandbox.path("home/.gitconfig"), "[user]\nname = Zoë Ng\n[include]\npath = work\n");
    write_file(&sandbox.path("home/work"), "[user]\nemail = zoe@example.com\n");
    assert_eq!(author(&sandbox), "Zoë Ng <zoe@example.com>");
    sandbox.variables.insert("GIT_AUTHOR_NAME", "Trainer".into());
    assert_eq!(author(&sandbox), "Trainer <zoe@example.com>");
    sandbox.variables.insert("SHARDSTORE_AUTHOR", "nightly".into());
    assert_eq!(author(&sandbox), "nightly");
}
