use std::io::{self, ErrorKind, Write};

use shardstore::Error;

use crate::context::Context;
use crate::failure::{Failure, Outcome, Status};

/// Print one file of a revision
///
/// Every byte is checked against its hash before it is printed.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore cat my-model@best config.json")]
pub struct Args {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// The file's path in the revision
    path: String,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        if context.json {
            return Err(Failure::usage("`cat` prints the file itself, so it takes no --json"));
        }
        let store = context.store()?;
        let snapshot = store.snapshot(&store.resolve(&self.revision)?)?;
        let mut out = io::stdout().lock();
        let written = snapshot.read_file(self.path.trim_start_matches("./"), .., &mut out);
        match written
            .and_then(|()| out.flush().map_err(|cause| Error::io("write out", &self.path, cause)))
        {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::BrokenPipe => {
                Ok(Status::Done)
            }
            Err(error) => Err(context.hints().about(&self.revision).add_to(error)),
            Ok(()) => Ok(Status::Done),
        }
    }
}
