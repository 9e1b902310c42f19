//! Parity, as a user meets it.

use std::fs;

use shardstore_fixtures::{Model, read_tree, write_file};

use crate::sandbox::Sandbox;

#[test]
fn a_damaged_pack_is_read_named_and_rewritten() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 2, 128), "v1", "m");
    sandbox.run("protect").ends_with(0).says("keeps no parity");
    sandbox.run("protect --parity 2% --new-only").ends_with(0).says("missing for 3 objects");
    sandbox.run("verify").ends_with(0).says("Parity is missing for 3 objects");
    assert_eq!(sandbox.json("protect --parity 2%")["written_objects"], 3);

    let packs = sandbox.path("store/packs");
    let (name, whole) = read_tree(&packs).into_iter().max_by_key(|it| it.1.len()).unwrap();
    write_file(&packs.join(&name), &whole[..whole.len() - 4000]);
    sandbox.run("checkout m out").ends_with(0).says("was read through its parity");
    sandbox.run("verify").ends_with(1).says("rewrites 1 object with nothing lost");
    sandbox.run("repair --dry-run").ends_with(0).says(&format!("Would rewrite packs/{name}"));
    sandbox.run("repair").ends_with(0).says(&format!("Rewrote packs/{name}"));
    assert!(fs::read(packs.join(&name)).unwrap() == whole);
    sandbox.ok("verify");
    sandbox.assert_checks_out("m", "v1");
}

#[test]
fn a_share_that_makes_no_sense_is_refused_and_a_good_one_makes_the_store() {
    let sandbox = Sandbox::new();
    for share in ["0.02", "101%", "NaN", "two", "%"] {
        sandbox.run(&format!("protect --parity {share}")).ends_with(2).says("from 0.1% to 100%");
    }
    sandbox.run("protect").ends_with(2).says("there is no store");
    assert_eq!(sandbox.json("protect --parity 0.7")["parity"], 0.007);
}

#[test]
fn verify_tells_a_changed_format_from_a_newer_one() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 1, 16), "v1", "m");
    let path = sandbox.path("store/config");
    let config = fs::read_to_string(&path).unwrap();
    for format in [0, 2, 3, 9] {
        write_file(&path, config.replace(r#""format":1"#, &format!(r#""format":{format}"#)));
        sandbox.run("verify").ends_with(1).says("config is damaged");
    }
    write_file(&path, r#"{"format":2,"checksum":"of another kind"}"#);
    sandbox.run("verify").ends_with(2).says("upgrade shardstore");
}
