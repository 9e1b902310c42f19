//! How a command ends: its exit status and, on failure, the cause and the next step.

use std::io::{self, ErrorKind};

use serde_json::json;
use shardstore::{Error, Finding};

use crate::page::{self, Page};
use crate::{findings, units};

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
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self {
            status: Status::Failed,
            code: "usage",
            message: message.into(),
            hint: None,
            findings: Vec::new(),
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
        let hint = match error.suggestions() {
            [] => hint(&error),
            near => Some(format!("did you mean {}?", near.join(" or "))),
        };
        Self {
            status: if error.is_data_problem() { Status::DataProblem } else { Status::Failed },
            code: error.code(),
            message: error.to_string(),
            hint,
            findings: if let Error::BrokenModel { findings } = error {
                findings
            } else {
                Vec::new()
            },
        }
    }
}

/// `None` where the message already says what to do.
fn hint(error: &Error) -> Option<String> {
    let hint = match error {
        Error::Io { cause, .. } => match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                "free some space and run this again; what was stored before is whole"
            }
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                "check the permissions of that path"
            }
            _ => "check that path and its disk, then run this again",
        },
        Error::NoStore { .. } => "the first `shardstore commit` creates it; --store names another",
        Error::NotAStore { .. } => "give --store an existing store, an empty folder or a new path",
        Error::NewerFormat { .. } => {
            "upgrade shardstore; nothing was changed. If no newer version has used this store, run `shardstore verify`"
        }
        Error::NoBucket { .. } => {
            "create the bucket, or check its name, AWS_REGION and AWS_ENDPOINT_URL"
        }
        Error::AccessDenied { .. } => {
            "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they may do"
        }
        Error::Bucket { .. } => {
            "check the network, the keys and AWS_ENDPOINT_URL, then run this again"
        }
        Error::NoConditionalWrites { .. } => {
            "use a server that honours `If-None-Match: *`; what is stored there can still be read and pulled"
        }
        Error::Index { .. } => {
            "free some space, or point SHARDSTORE_CACHE at a folder that can be written"
        }
        Error::LockLost => {
            "run this again; a lock lapses if its process is paused or cut off for a minute"
        }
        Error::BeingCollected { .. } => {
            "it cannot be kept any more; once `shardstore gc` has finished, it can be pulled again"
        }
        Error::UnknownModel { .. } => "`shardstore list` shows the models",
        Error::UnknownRevision { .. } => "`shardstore log MODEL` shows its revisions and tags",
        Error::Forgotten { model, revision } => {
            return Some(format!(
                "`shardstore forget --undo {model}@{}` brings it back",
                revision.short()
            ));
        }
        Error::UnknownFile { .. } => "`shardstore show REV` lists its files",
        Error::UnknownTensor { .. } => "`shardstore show REV --tensors` lists its tensors",
        Error::TagExists { .. } => {
            "choose another name, or move it with `shardstore tag REV NAME --force`"
        }
        Error::TagMoved { model, tag, .. } => {
            return Some(format!(
                "someone has moved it; `shardstore log {model} --tag {tag}` shows who"
            ));
        }
        Error::Tagged { model, tag, .. } => {
            return Some(format!("first run `shardstore untag {model} {tag}`"));
        }
        Error::BrokenModel { .. } => "mend the folder, or store it as it is with --allow-broken",
        Error::NothingToCommit { .. } => "check the path and any --exclude patterns",
        Error::SourceChanged { .. } => {
            "wait until whatever writes there has finished, then run this again"
        }
        Error::Nested { .. } => {
            "keep the store somewhere else, or leave it out of a commit with --exclude"
        }
        Error::InTheWay { .. } => {
            "this model has no whole copy of them; move or commit them, or discard them with --force"
        }
        Error::NoSpace { needed, free, .. } => {
            return Some(format!(
                "free {}, or take fewer files with --include",
                units::size(needed - free)
            ));
        }
        Error::NotSigned { .. } => {
            "check the key; if the revision was signed in another store, pull it from there again"
        }
        Error::BadSignature { .. } => {
            "do not use these files until you know who changed them; nothing was written"
        }
        Error::Damaged { .. } => {
            "`shardstore verify` shows what this reaches; committing a good copy heals it, and `shardstore repair` saves the rest"
        }
        Error::UnknownObject { .. } => {
            "upgrade shardstore, or move that out of the store if it does not belong there"
        }
        Error::SelfCheck { .. } => {
            "nothing wrong was stored; this points to faulty memory or a bug, so please report it"
        }
        Error::Cancelled => "nothing is lost; run the same command again to go on",
        _ => return None,
    };
    Some(hint.into())
}
