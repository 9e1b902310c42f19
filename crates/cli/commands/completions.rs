use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::Cli;
use crate::context::Context;
use crate::failure::Outcome;

/// Print a script that completes commands and options in a shell
///
/// For bash: shardstore completions bash > ~/.local/share/bash-completion/completions/shardstore
#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: Shell,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "shardstore", &mut script);
        let script = String::from_utf8_lossy(&script);
        context.print(&json!({ "script": script }), |page| {
            script.lines().for_each(|line| page.line(line.replace('\t', "    ")));
        })
    }
}
