//! The `shardstore` command.

mod commands;
mod context;
mod failure;
mod findings;
mod hints;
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
A store is a folder or a bucket that holds models. Each commit adds a revision to a model.
Start with `shardstore commit --help`.

Where a command takes a revision (REV), name it in one of these ways:
    my-model             the model's latest revision
    my-model@best        the one with this tag
    my-model@step=200    the latest one with this metadata
    my-model@3fa94c1e    the one whose id starts with these digits (at least 8)
    my-model~1           the one before the latest

A GLOB is a pattern such as '*.json'. Put it in quotes, so that the shell leaves it alone.

The exit status is 0 for success, 1 if the data has a problem, and 2 for any other failure.";

/// Stores every version of a model in little space, and gives back the exact files
#[derive(Parser)]
#[command(name = "shardstore", version, after_help = AFTER_HELP, max_term_width = 100)]
struct Cli {
    /// The store to use: a folder or s3://bucket/prefix [default: $SHARDSTORE_STORE, or else
    /// ~/.local/share/shardstore]
    #[arg(long, global = true, value_name = "STORE", help_heading = "Global options")]
    store: Option<OsString>,

    /// How many threads to use [default: one per core]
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
