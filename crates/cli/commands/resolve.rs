use crate::context::Context;
use crate::failure::Outcome;

/// Print the full id of a revision, to pin it by
#[derive(clap::Args)]
pub struct Args {
    /// The revision
    #[arg(value_name = "REV")]
    revision: String,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let revision = context.store()?.resolve(&self.revision)?;
        context.print(&revision.reference(), |page| page.line(revision.id()))
    }
}
