//! The input is each of a store's small objects: a revision, the config, a note, and a name.
#![no_main]
#![allow(dead_code)]

include!("../src/store_modules.rs");

use std::path::{Component, Path};

use format::config::Config;
use format::notes;
use format::revision::Revision;
use format::wire::seal;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(revision) = Revision::parse("m", input.to_vec().into()) {
        for file in revision.files() {
            let is_plain = |part| matches!(part, Component::Normal(name) if name != ".git");
            assert!(!file.path.is_empty() && Path::new(&file.path).components().all(is_plain));
            assert_eq!(revision.file(&file.path).unwrap(), file);
        }
        let again = Revision::new("m", &revision.manifest).unwrap();
        assert_eq!((again.bytes(), again.time()), (revision.bytes(), revision.time()));
    }
    if let Ok(config) = Config::parse(input, "store") {
        assert_eq!(Config::parse(&config.to_bytes(), "store").unwrap().id, config.id);
    }
    let sealed = seal("note", input.to_vec());
    assert_eq!(notes::parse("another", &sealed), None);
    if let Some(items) = notes::parse("note", &sealed) {
        assert_eq!(notes::encode("note", items), sealed);
    }
    let part = String::from_utf8_lossy(input);
    if let Some(name) = names::unescape(&part) {
        assert_eq!(names::escape(&name), part);
    }
});
