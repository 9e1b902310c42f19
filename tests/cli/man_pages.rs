//! The man pages, which the wheel and the archive carry.

use std::fs;

use crate::sandbox::Sandbox;

#[test]
fn each_command_has_a_page_with_its_options() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.json("man-pages new/man1")["folder"], "new/man1");
    let page = |name| fs::read_to_string(sandbox.path(&format!("new/man1/{name}.1"))).unwrap();
    assert!(page("shardstore").contains(r"shardstore\-commit(1)"));
    assert!(page("shardstore-commit").contains(r"\-\-tag"));
    assert!(page("shardstore-gc").contains(r"\-\-store"));
}

#[test]
fn a_folder_that_cannot_be_made_is_named() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("taken"), "").unwrap();
    sandbox.run("man-pages taken/man1").ends_with(2).says("taken/man1");
}
