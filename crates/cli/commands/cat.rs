use std::io::{self, ErrorKind, Write};

use shardstore::Error;

use crate::context::Context;
use crate::failure::{Failure, Outcome, Status};

/// Write one file of a revision to stdout, verified as it goes
#[derive(clap::Args)]
pub struct Args {
    /// The revision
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
            outcome => Ok(outcome.map(|()| Status::Done)?),
        }
    }
}
