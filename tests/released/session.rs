//! Replays a release's `session.txt`: command lines, each with the facts of how it ended then.
//!
//! A line that begins with `$` runs in bash. One that begins with `&` starts a server, which later
//! lines find at `$HF_ENDPOINT`.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::facts::{self, Facts};
use crate::release::{Release, in_repository, todays_binary};
use crate::running::{Running, url_in};
use crate::sandbox::{Ran, Sandbox};

struct Shell {
    servers: Vec<Running>,
    sandbox: Sandbox,
}

impl Shell {
    fn new(mut sandbox: Sandbox, binary: &Path) -> Self {
        let folder = sandbox.path("bin");
        fs::create_dir(&folder).unwrap();
        symlink(binary, folder.join("shardstore")).unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        sandbox.variables.insert("PATH", path);
        Self { servers: Vec::new(), sandbox }
    }

    fn bash(&self, script: &str) -> Command {
        let mut bash = self.sandbox.surround(Command::new("bash"));
        bash.args(["-o", "pipefail", "-c", script]).stdin(Stdio::null());
        bash
    }

    /// `None` for a line that is no command.
    fn run(&mut self, line: &str) -> Option<Facts> {
        if let Some(script) = line.strip_prefix("$ ") {
            return Some(facts::of_run(&Ran::of(&mut self.bash(script))));
        }
        let command = self.bash(&format!("exec {}", line.strip_prefix("& ")?));
        let (server, report) = Running::server(command);
        self.servers.push(server);
        self.sandbox.variables.insert("HF_ENDPOINT", url_in(&report));
        Some(facts::of_output(&report))
    }
}

fn replay(release: &Release, sandbox: Sandbox) {
    let path = release.folder.join("session.txt");
    let session = fs::read_to_string(&path).unwrap();
    let mut shell = Shell::new(sandbox, todays_binary());
    let (mut heading, mut today, mut broken) = (String::new(), Facts::new(), String::new());
    for line in session.lines() {
        if let Some(facts) = shell.run(line) {
            (heading, today) = (format!("{line}\n"), facts);
        } else if line.starts_with(' ') && !facts::still_holds(line.trim_start(), &today) {
            // The command heads the first of its broken facts.
            writeln!(broken, "{}{line}", std::mem::take(&mut heading)).unwrap();
        }
    }
    assert!(!today.is_empty());
    assert!(broken.is_empty(), "these facts of {} no longer hold:\n{broken}", path.display());
}

#[test]
fn flags_fields_statuses_and_routes_are_as_released() {
    Release::all().iter().for_each(|release| replay(release, release.sandbox()));
}

#[test]
fn an_upgrade_changes_none_of_them() {
    Release::all().iter().for_each(|release| replay(release, release.upgraded_sandbox()));
}

#[test]
#[ignore = "scripts/record-release runs this"]
fn record() {
    let (release, binary) = Release::built();
    let script = fs::read_to_string(in_repository("tests/released/record/session.txt")).unwrap();
    let mut shell = Shell::new(release.sandbox(), &binary);
    let overview = shell.run("$ shardstore -h").unwrap();
    let commands = overview.iter().filter_map(|it| it.strip_prefix("command ")?.split(' ').next());
    let helps =
        commands.filter(|name| *name != "help").map(|name| format!("$ shardstore {name} -h"));
    let lines = script.lines().map(String::from).chain(["$ shardstore -h".into()]).chain(helps);

    let mut session = String::new();
    for line in lines {
        writeln!(session, "{line}").unwrap();
        for fact in shell.run(&line).unwrap_or_default() {
            writeln!(session, "    {fact}").unwrap();
            if let Some(flag) = fact.strip_prefix("flag ").filter(|_| !overview.contains(&fact)) {
                let (verb, flag) =
                    (line.split(' ').nth(2).unwrap(), flag.split(' ').next().unwrap());
                let tries = |line: &str| {
                    [verb, flag].iter().all(|it| line.split(' ').any(|word| word == *it))
                };
                assert!(script.lines().any(tries), "record/session.txt never runs {verb} {flag}");
            }
        }
    }
    fs::write(release.folder.join("session.txt"), session).unwrap();
}
