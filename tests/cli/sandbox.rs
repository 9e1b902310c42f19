//! A scratch folder with its own home and store, in which the binary runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use shardstore_fixtures::{Model, assert_same_tree, read_tree, write_file};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_shardstore");

pub struct Sandbox {
    folder: TempDir,
    /// Settings on top of the usual ones.
    pub variables: BTreeMap<&'static str, String>,
}

/// How a run ended.
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: BTreeMap::new() }
    }

    /// The store is at `store`.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// The binary, in this folder and with none of the machine's settings. `line` is split at
    /// spaces; add an argument that holds one with `arg`. If `variables` name a store, `BUCKET`
    /// stands for its address.
    pub fn command(&self, line: &str) -> Command {
        let address = self.variables.get("SHARDSTORE_STORE").map_or("BUCKET", String::as_str);
        let mut command = self.surround(Command::new(BINARY));
        command.args(line.replace("BUCKET", address).split_whitespace());
        command
    }

    /// Gives any program the folder and the settings that the binary gets.
    pub fn surround(&self, mut command: Command) -> Command {
        command.current_dir(self.folder.path()).env_clear();
        command.env("HOME", self.path("home")).env("SHARDSTORE_STORE", self.path("store"));
        // With no keys, the search for some would end at the real instance metadata address.
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("TZ", "UTC").env("USER", "tester").envs(&self.variables);
        command
    }

    /// Like [`Self::command`], but bound by file permissions even where the tests run as root.
    pub fn unprivileged(&self, line: &str) -> Command {
        if !rustix::process::geteuid().is_root() {
            return self.command(line);
        }
        let mut command = self.surround(Command::new("setpriv"));
        command.args(["--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all", BINARY]);
        command.args(line.split_whitespace());
        command
    }

    /// Runs as on a disk that is full once any file has this many bytes.
    pub fn run_with_file_limit(&self, line: &str, bytes: u64) -> Ran {
        let script = format!(r#"ulimit -f {}; exec "$0" "$@""#, bytes / 1024);
        let mut shell = self.surround(Command::new("bash"));
        Ran::of(shell.args(["-c", &script, BINARY]).args(line.split_whitespace()))
    }

    /// Adds a changed copy of a model's latest revision, as if from the year 2255.
    pub fn forge_revision(&self, escaped_model: &str, change: impl FnOnce(&mut Value)) {
        let folder = self.path(&format!("store/models/{escaped_model}/revisions"));
        let mut revision =
            serde_json::from_slice(&read_tree(&folder).pop_last().unwrap().1).unwrap();
        change(&mut revision);
        revision["time"] = "2255-03-14T16:00:00Z".into();
        let bytes = revision.to_string();
        write_file(
            &folder.join(format!("09000000000000000000-{}", blake3::hash(bytes.as_bytes()))),
            bytes,
        );
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    /// Runs a command that must succeed, and gives its stdout.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ends_with(0).stdout
    }

    /// Runs a command that must succeed, with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).ends_with(0).json()
    }

    /// Saves `model` in two shards as `folder`, commits it with `rest` of the line, and gives the report.
    #[track_caller]
    pub fn commit(&self, model: &Model, folder: &str, rest: &str) -> Value {
        model.save(&self.path(folder), 2);
        self.json(&format!("commit {folder} {rest}"))
    }

    #[track_caller]
    pub fn assert_checks_out(&self, revision: &str, folder: &str) {
        let scratch = TempDir::new_in(self.folder.path()).unwrap();
        let copy = scratch.path().join("copy");
        Ran::of(self.command(&format!("checkout {revision}")).arg(&copy)).ends_with(0);
        assert_same_tree(&self.path(folder), &copy);
    }
}

pub fn start(mut command: Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn end_of(child: Child) -> Ran {
    child.wait_with_output().unwrap().into()
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn ends_with(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let Self { stdout, stderr, .. } = &self;
        assert!(
            stdout.contains(text) || stderr.contains(text),
            "no {text:?} in\n{stdout}\n{stderr}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", self.stdout))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
