//! A process in the background, which does not outlive its test.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;

use crate::sandbox::{Ran, end_of, start};

pub struct Running(Option<Child>);

/// The address in what `serve --json` printed.
#[track_caller]
pub fn url_in(report: &str) -> String {
    serde_json::from_str::<Value>(report).expect(report)["url"].as_str().expect(report).into()
}

fn lines_of(pipe: &mut Option<impl Read>) -> impl Iterator<Item = String> {
    BufReader::new(pipe.as_mut().unwrap()).lines().map(Result::unwrap)
}

impl Running {
    /// Starts `serve --json`, and gives its report once it listens.
    pub fn server(command: Command) -> (Self, String) {
        let mut child = start(command);
        let report = lines_of(&mut child.stdout).next().unwrap_or_default();
        (Self(Some(child)), report)
    }

    /// Starts a command, and returns once it says that it waits for a lock.
    #[track_caller]
    pub fn waiting(command: Command) -> Self {
        let mut child = start(command);
        let waits = lines_of(&mut child.stderr).any(|line| line.contains("waiting for"));
        let running = Self(Some(child));
        assert!(waits, "it ended without waiting: {}", running.end().stdout);
        running
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.0.as_ref().unwrap())
    }

    pub fn pause(&self) {
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap();
    }

    /// Lets it go on if it was paused, and waits for it.
    pub fn end(mut self) -> Ran {
        kill_process(self.pid(), Signal::CONT).unwrap();
        end_of(self.0.take().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}
