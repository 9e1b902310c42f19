//! One file per command: its arguments, and how its result reads.

mod cat;
mod check;
mod checkout;
mod commit;
mod completions;
mod diff;
mod export;
mod forget;
mod gc;
mod hub_cache;
mod import;
mod list;
mod log;
mod man_pages;
mod mount;
mod protect;
mod repair;
mod resolve;
mod serve;
mod show;
mod sign;
mod stats;
mod tag;
mod transfer;
mod unlock;
mod upgrade;
mod verify;

use crate::context::Context;
use crate::failure::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    Commit(commit::Args),
    Checkout(checkout::Args),
    Export(export::Args),
    Mount(mount::Args),
    Cat(cat::Args),
    List(list::Args),
    Log(log::Args),
    Show(show::Args),
    Resolve(resolve::Args),
    Stats(stats::Args),
    Check(check::Args),
    Diff(diff::Args),
    Verify(verify::Args),
    Sign(sign::SignArgs),
    Signatures(sign::SignaturesArgs),
    Tag(tag::TagArgs),
    Untag(tag::UntagArgs),
    Forget(forget::Args),
    Gc(gc::Args),
    Protect(protect::Args),
    Repair(repair::Args),
    Unlock(unlock::Args),
    Upgrade(upgrade::Args),
    Import(import::Args),
    Push(transfer::PushArgs),
    Pull(transfer::PullArgs),
    Serve(serve::Args),
    Completions(completions::Args),
    ManPages(man_pages::Args),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        let outcome = match self {
            Self::Commit(args) => args.run(context),
            Self::Checkout(args) => args.run(context),
            Self::Export(args) => args.run(context),
            Self::Mount(args) => args.run(context),
            Self::Cat(args) => args.run(context),
            Self::List(args) => args.run(context),
            Self::Log(args) => args.run(context),
            Self::Show(args) => args.run(context),
            Self::Resolve(args) => args.run(context),
            Self::Stats(args) => args.run(context),
            Self::Check(args) => args.run(context),
            Self::Diff(args) => args.run(context),
            Self::Verify(args) => args.run(context),
            Self::Sign(args) => args.run(context),
            Self::Signatures(args) => args.run(context),
            Self::Tag(args) => args.run(context),
            Self::Untag(args) => args.run(context),
            Self::Forget(args) => args.run(context),
            Self::Gc(args) => args.run(context),
            Self::Protect(args) => args.run(context),
            Self::Repair(args) => args.run(context),
            Self::Unlock(args) => args.run(context),
            Self::Upgrade(args) => args.run(context),
            Self::Import(args) => args.run(context),
            Self::Push(args) => args.run(context),
            Self::Pull(args) => args.run(context),
            Self::Serve(args) => args.run(context),
            Self::Completions(args) => args.run(context),
            Self::ManPages(args) => args.run(context),
        };
        outcome.map_err(|failure| context.hints().add_to(failure))
    }
}
