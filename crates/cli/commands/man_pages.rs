use std::path::PathBuf;

use clap::CommandFactory;
use serde_json::json;
use shardstore::Error;

use crate::Cli;
use crate::context::Context;
use crate::failure::Outcome;

/// Write a man page for each command into a folder
///
/// For your own use: shardstore man-pages ~/.local/share/man/man1
#[derive(clap::Args)]
pub struct Args {
    /// The folder, which is made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder))
            .map_err(|cause| Error::io("write to", &self.folder, cause))?;
        let folder = self.folder.to_string_lossy();
        context.print(&json!({ "folder": folder }), |page| {
            page.line(format!("Wrote the man pages to {folder}"));
        })
    }
}
