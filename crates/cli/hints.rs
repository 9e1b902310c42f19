//! Tells the user what to do next. The commands in a hint name the real model, revision and store,
//! so that they can be pasted into a shell.

use std::ffi::OsStr;
use std::io::ErrorKind;

use shardstore::{Error, shell_word};

use crate::failure::Failure;
use crate::units;

/// What the user asked for, as far as a hint must repeat it.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    /// `None` for the default store, which needs no `--store`.
    store: Option<&'a OsStr>,
    revision: Option<&'a str>,
}

impl<'a> Hints<'a> {
    pub fn for_store(store: Option<&'a OsStr>) -> Self {
        Self { store, revision: None }
    }

    /// Names the revision that a command works on, since most errors do not record it.
    pub fn about(self, revision: &'a str) -> Self {
        Self { revision: Some(revision), ..self }
    }

    /// A command line for this store, in backticks.
    pub fn command(self, words: &[&str]) -> String {
        let words = words.iter().map(|word| shell_word(word));
        let store = self.store.map(|it| format!("--store {}", shell_word(&it.to_string_lossy())));
        format!("`shardstore {}`", Vec::from_iter(words.chain(store)).join(" "))
    }

    /// Gives a failure its usual hint, unless the command has chosen another.
    pub fn add_to(self, failure: impl Into<Failure>) -> Failure {
        let mut failure = failure.into();
        let cause = failure.cause.take();
        failure.hint = failure.hint.or_else(|| self.for_error(cause.as_deref()?));
        failure
    }

    /// `None` if the message already says what to do.
    fn for_error(self, error: &Error) -> Option<String> {
        if let near @ [_, ..] = error.suggestions() {
            return Some(format!("did you mean {}?", near.join(" or ")));
        }
        Some(match error {
            Error::NewerFormat { location, .. } => format!(
                "upgrade shardstore; nothing was changed. If no newer version has used this \
                 store, its config may be damaged, so run {}",
                Hints::for_store(Some(location.as_ref())).command(&["verify"])
            ),
            Error::UnknownModel { .. } => format!("{} shows the models", self.command(&["list"])),
            Error::UnknownRevision { selector, .. } => {
                let model = selector.split(['@', '~']).next()?;
                format!("{} shows the model's revisions and tags", self.command(&["log", model]))
            }
            Error::Forgotten { model, revision } => {
                let revision = format!("{model}@{}", revision.short());
                format!("{} brings it back", self.command(&["forget", "--undo", &revision]))
            }
            Error::UnknownFile { .. } => {
                format!("{} lists its files", self.command(&["show", self.revision?]))
            }
            Error::UnknownTensor { .. } => match self.revision {
                Some(it) => {
                    format!("{} lists its tensors", self.command(&["show", it, "--tensors"]))
                }
                None => "a pattern must match a tensor's whole name, as '*mlp*' does".into(),
            },
            Error::TagExists { model, tag, .. } => {
                let force = self.command(&["tag", self.revision.unwrap_or(model), tag, "--force"]);
                match self.revision {
                    Some(_) => format!("choose another name, or move the tag with {force}"),
                    None => format!(
                        "choose another name, or run this without --tag. Then {force} moves the \
                         tag to the latest revision"
                    ),
                }
            }
            Error::TagMoved { model, tag, .. } => {
                let log = self.command(&["log", model, "--tag", tag]);
                format!("someone has moved the tag; {log} shows who")
            }
            Error::Tagged { model, tag, .. } => {
                format!("first remove the tag with {}", self.command(&["untag", model, tag]))
            }
            Error::NoSpace { needed, free, .. } => {
                format!("free {}, or take fewer files with --include", units::size(needed - free))
            }
            Error::Damaged { .. } => format!(
                "{} lists what is affected. To restore it, commit or pull a good copy. {} saves \
                 what is still intact",
                self.command(&["verify"]),
                self.command(&["repair"])
            ),
            other => fixed_hint(other)?.into(),
        })
    }
}

/// The hints that are the same whatever the user asked for.
fn fixed_hint(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::Io { cause, .. } => match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                "free some space and run this again; what was stored before is safe"
            }
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                "check the permissions of that path"
            }
            _ => "check that path and its disk, then run this again",
        },
        Error::NoStore { .. } => {
            "check that this is the store you mean; a new store is created by its first commit"
        }
        Error::NotAStore { .. } => "choose an existing store, an empty folder or a new path",
        Error::NoBucket { .. } => {
            "create the bucket, or check its name, AWS_REGION and AWS_ENDPOINT_URL"
        }
        Error::AccessDenied { .. } => {
            "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their permissions for this bucket"
        }
        Error::Bucket { .. } => {
            "check the network, the keys and AWS_ENDPOINT_URL, then run this again"
        }
        Error::NoConditionalWrites { .. } => {
            "use a server that supports `If-None-Match: *`; you can still read and pull from this one"
        }
        Error::Index { .. } => "free some space, or set SHARDSTORE_CACHE to a writable folder",
        Error::LockLost => {
            "run this again; a lock expires if its process is paused or offline for a minute"
        }
        Error::BeingCollected { .. } => {
            "it is too late to keep it; once gc has finished, you can commit or pull it again"
        }
        Error::BrokenModel { .. } => "fix the folder, or store it as it is with --allow-broken",
        Error::NothingToCommit { .. } => "check the path and any --exclude patterns",
        Error::SourceChanged { .. } => {
            "wait until the program that writes there has finished, then run this again"
        }
        Error::Nested { .. } => {
            "keep the store somewhere else, or leave it out of a commit with --exclude"
        }
        Error::InTheWay { .. } => {
            "this model has no intact copy of them; move or commit them, or discard them with --force"
        }
        Error::NotSigned { .. } => {
            "check the key; if the revision was signed in another store, pull it from there again"
        }
        Error::BadSignature { .. } => {
            "do not use these files until you know who changed them; nothing was written"
        }
        Error::UnknownObject { .. } => {
            "upgrade shardstore, or move that file out of the store if it does not belong there"
        }
        Error::SelfCheck { .. } => {
            "nothing wrong was stored; this points to faulty memory or a bug, so please report it"
        }
        Error::Cancelled => "nothing is lost; run the same command again to continue",
        _ => return None,
    })
}
