//! How a command ends: its exit status and, on failure, the cause and the next step.

use std::io;

use serde_json::json;
use shardstore::{Error, Finding};

use crate::findings;
use crate::page::{self, Page};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done = 0,
    DataProblem = 1,
    Failed = 2,
}

pub type Outcome = Result<Status, Failure>;

pub struct Failure {
    pub status: Status,
    pub code: &'static str,
    pub message: String,
    pub hint: Option<String>,
    pub findings: Vec<Finding>,
    /// The library's error, from which [`crate::hints::Hints`] writes the hint if there is none.
    pub cause: Option<Box<Error>>,
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self {
            status: Status::Failed,
            code: "usage",
            message: message.into(),
            hint: None,
            findings: Vec::new(),
            cause: None,
        }
    }

    pub fn of_output(cause: io::Error) -> Self {
        Error::io("write to", "standard output", cause).into()
    }

    pub fn report(&self, json: bool) -> Status {
        let _ = Page::write(io::stderr().lock(), |page| {
            findings::list(page, &self.findings);
            match self.findings.is_empty() {
                true => page.line(format!("error: {}", self.message)),
                false => page.line("error: the model is not whole, so nothing was committed"),
            }
            self.hint.iter().for_each(|hint| page.line(format!("hint: {hint}")));
        });
        if json {
            self.print_json();
        }
        self.status
    }

    pub fn report_usage(error: &clap::Error, json: bool) -> Status {
        let text = error.render().to_string();
        let _ =
            Page::write(io::stderr().lock(), |page| text.lines().for_each(|line| page.line(line)));
        if json {
            let cause =
                text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect::<Vec<_>>();
            Self::usage(cause.join(" ").trim_start_matches("error: ")).print_json();
        }
        Status::Failed
    }

    fn print_json(&self) {
        let mut error = json!({ "code": self.code, "message": self.message, "hint": self.hint });
        if !self.findings.is_empty() {
            error["findings"] = json!(self.findings);
        }
        let _ = page::print_json(&json!({ "error": error }));
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            status: if error.is_data_problem() { Status::DataProblem } else { Status::Failed },
            code: error.code(),
            message: error.to_string(),
            hint: None,
            findings: match &error {
                Error::BrokenModel { findings } => findings.clone(),
                _ => Vec::new(),
            },
            cause: Some(Box::new(error)),
        }
    }
}
