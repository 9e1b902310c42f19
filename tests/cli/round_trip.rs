//! What goes in comes out, byte for byte.

use shardstore_fixtures::Model;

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
