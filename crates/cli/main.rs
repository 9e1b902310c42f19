//! The `shardstore` command.

mod commands;
mod context;
mod failure;
mod findings;
mod page;
mod progress;
mod units;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::context::Context;
use crate::failure::{Failure, Status};

// Chunk buffers come and go by the thousand, and the system's allocator maps each one anew.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AFTER_HELP: &str = "\
A REV is `model` (its latest), `model@tag`, `model@<8 or more digits of an id>`,
`model@key=value` (the latest with that metadata) or `model~N` (N before the latest).

Exit status: 0 done, 1 the data has a problem, 2 anything else.";

/// Keeps every revision of a model in few bytes, and gives back the exact files
#[derive(Parser)]
#[command(name = "shardstore", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    /// A folder or s3://bucket/prefix [default: $SHARDSTORE_STORE, or else the user's data folder]
    #[arg(long, global = true, value_name = "STORE", help_heading = "Global options")]
    store: Option<OsString>,

    /// Threads for hashing and coding [default: one per core]
    #[arg(long, global = true, value_name = "N", help_heading = "Global options")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Print one JSON document instead of text
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let status = match Cli::try_parse() {
        Ok(cli) => {
            let context = Context::new(cli.store, cli.threads, cli.json);
            let outcome = cli.command.run(&context);
            context.progress.finish();
            outcome.unwrap_or_else(|failure| failure.report(cli.json))
        }
        Err(error) if !error.use_stderr() => {
            let _ = error.print();
            Status::Done
        }
        Err(error) => Failure::report_usage(&error, std::env::args_os().any(|arg| arg == "--json")),
    };
    ExitCode::from(status as u8)
}
