//! The examples in each command's `--help` run as they are written.

use std::path::Path;
use std::process::Command;

use shardstore_fixtures::{Model, copy_tree};

use crate::hub::served::Served;
use crate::sandbox::{Ran, Sandbox};

/// Runs a script in bash, with the binary on its `PATH`.
pub fn in_bash(sandbox: &Sandbox, script: &str) -> Ran {
    let binary = Path::new(env!("CARGO_BIN_EXE_shardstore"));
    let mut bash = sandbox.surround(Command::new("bash"));
    bash.env("PATH", format!("{}:/usr/bin:/bin", binary.parent().unwrap().display()));
    Ran::of(bash.args(["-exo", "pipefail", "-c", script]))
}

#[test]
fn the_examples_run() {
    let (original, mut model) = (Sandbox::new(), Model::new(1, 1, 32));
    for step in [100, 200, 300] {
        model.save(&original.path(&format!("work/run/checkpoint-{step}")), 2);
        model = model.stepped(1.0, step);
    }
    let set_up = "cd work; export SHARDSTORE_STORE=store
        shardstore commit --each run/* my-model
        shardstore tag my-model~1 best
        shardstore push my-model@best team-store
        shardstore commit run/checkpoint-100 HuggingFaceTB/SmolLM2-135M --store ../store";
    in_bash(&original, set_up).ends_with(0);
    let hub = Served::start(&original, "");

    let overview = original.ok("--help");
    let listed = overview.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let mut tried = 0;
    for name in listed.lines().filter_map(|line| line[2..].split(' ').next()) {
        let help = original.run(&format!("help {name}")).stdout;
        let Some((_, examples)) = help.split_once("\nExamples:\n") else { continue };
        let mut sandbox = Sandbox::new();
        copy_tree(&original.path("work"), &sandbox.path(""));
        sandbox.variables.insert("HF_ENDPOINT", hub.url.clone());
        in_bash(&sandbox, examples).ends_with(0);
        tried += 1;
    }
    assert!(tried > 10, "only {tried} commands have examples");
}
