//! The library's modules import one way, in the order that `docs/design.md` draws.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use shardstore_fixtures::read_tree;

/// The library's source files, without their comments and tests.
fn sources() -> BTreeMap<String, String> {
    let files = read_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/shardstore/src"));
    let is_test = |path: &str| path.contains("tests") || path.ends_with("conformance.rs");
    let code = |bytes: Vec<u8>| {
        let text = String::from_utf8(bytes).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
        lines.map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    files
        .into_iter()
        .filter(|(path, _)| !is_test(path))
        .map(|(path, it)| (path, code(it)))
        .collect()
}

/// The first name of each path that follows `start`, as `a` and `c` in `start{a::b, c}`.
fn named_after<'a>(code: &'a str, start: &str) -> BTreeSet<&'a str> {
    let is_name = |c: char| c.is_alphanumeric() || c == '_';
    let first = |text: &'a str| text.trim_start().split(|c| !is_name(c)).next().unwrap();
    let of_use = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(first).collect(),
        None => vec![first(rest)],
    };
    code.split(start).skip(1).flat_map(of_use).filter(|name| !name.is_empty()).collect()
}

fn module_of(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap()
}

#[test]
fn each_module_imports_only_those_that_the_map_names_before_it() {
    let design = include_str!("../../docs/design.md");
    let map = design.split("\n## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let cells =
        map.lines().filter(|line| line.starts_with("| ")).filter_map(|it| it.split('|').nth(2));
    let order: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();

    let mut sources = sources();
    let root = sources.remove("lib.rs").unwrap();
    let modules: BTreeSet<&str> = sources.keys().map(|path| module_of(path)).collect();
    assert_eq!(BTreeSet::from_iter(order.iter().copied()), modules);
    // What the root exports counts as an import of the module that it comes from.
    let home = |name: &str| {
        let exports =
            |module: &&&str| named_after(&root, &format!("self::{module}::")).contains(name);
        order.iter().position(|module| *module == name).or(order.iter().position(|it| exports(&it)))
    };
    for (path, code) in &sources {
        for name in named_after(code, "crate::") {
            assert!(
                home(name) <= home(module_of(path)),
                "{path} imports {name}, which lies above it"
            );
        }
    }
}

#[test]
fn no_files_of_a_module_import_each_other() {
    let sources = sources();
    let mut imports: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (path, code) in sources.iter().filter(|(path, _)| !path.ends_with("mod.rs")) {
        let Some((folder, _)) = path.rsplit_once('/') else { continue };
        let siblings =
            named_after(code, "super::").into_iter().map(|name| format!("{folder}/{name}.rs"));
        imports.insert(path, siblings.collect());
    }
    // Files that import none of those that are left are taken away, until only cycles remain.
    while let Some(&free) =
        imports.iter().find(|it| it.1.iter().all(|it| !imports.contains_key(&**it))).map(|it| it.0)
    {
        imports.remove(free);
    }
    assert_eq!(Vec::from_iter(imports.into_keys()), [""; 0]);
}
