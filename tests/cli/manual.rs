//! Holds the manual to the product: its examples run, and its command reference is generated.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use shardstore_fixtures::{Model, write_file};

use crate::sandbox::{Ran, Sandbox};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(in_repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .chain([in_repository("README.md")])
        .filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The `sh` blocks of each page run in order, beside a training run of three checkpoints.
#[test]
fn the_examples_run() {
    let mut tried = 0;
    for (path, text) in pages() {
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let script: String = blocks.collect();
        if script.is_empty() {
            continue;
        }
        let (sandbox, mut model) = (Sandbox::new(), Model::new(1, 2, 64));
        for step in [100, 200, 300] {
            let folder = sandbox.path(&format!("run/checkpoint-{step}"));
            model.save(&folder, 2);
            write_file(&folder.join("trainer_state.json"), format!(r#"{{"global_step": {step}}}"#));
            model = model.stepped(1.0, step);
        }
        let binary = Path::new(env!("CARGO_BIN_EXE_shardstore"));
        let mut shell = sandbox.surround(Command::new("bash"));
        shell.env("PATH", format!("{}:/usr/bin:/bin", binary.parent().unwrap().display()));
        Ran::of(shell.args(["-exo", "pipefail", "-c", &script]).arg(path)).ends_with(0);
        tried += 1;
    }
    assert!(tried > 0);
}

#[test]
fn links_lead_somewhere() {
    for (path, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(path.with_file_name(target).exists(), "{} links to {target}", path.display());
        }
    }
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
