//! Generates the manual's command reference. `crates/python/tests/test_manual.py` runs its examples.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::sandbox::{Ran, Sandbox};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn the_command_reference_is_the_help() {
    let sandbox = Sandbox::new();
    let overview = sandbox.ok("--help");
    let mut reference = format!(
        "# Commands\n\nThis page is what `--help` prints. For `--json`, see [scripting](scripting.md).\n\n```text\n{overview}```\n"
    );
    let listed =
        overview.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    for name in listed
        .filter_map(|line| line[2..].split(' ').next())
        .filter(|name| !["", "help"].contains(name))
    {
        let help = sandbox.ok(&format!("{name} --help"));
        let (own, rest) = help.split_once("\nGlobal options:").unwrap();
        let examples = rest.find("\nExamples:").map_or("", |at| &rest[at..]);
        let own = own.lines().chain(examples.lines()).map(str::trim_end);
        write!(
            reference,
            "\n## {name}\n\n```text\n{}\n```\n",
            own.collect::<Vec<_>>().join("\n").trim_end()
        )
        .unwrap();
    }
    let path = in_repository("docs/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &reference).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == reference, "run `UPDATE_DOCS=1 scripts/test`");
}

#[test]
fn completions_load_in_bash() {
    let script = Sandbox::new().ok("completions bash");
    let probe = "COMP_WORDS=(shardstore checko); COMP_CWORD=1; _shardstore shardstore checko shardstore; echo $COMPREPLY";
    assert_eq!(
        Ran::of(Command::new("bash").args(["-c", &format!("{script}\n{probe}")]))
            .ends_with(0)
            .stdout,
        "checkout\n"
    );
}
