use crate::context::Context;
use crate::failure::Outcome;

/// Print the full id of a revision
///
/// Unlike a tag, an id always means the same files. Use it as my-model@ID.
#[derive(clap::Args)]
pub struct Args {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let revision = context.store()?.resolve(&self.revision)?;
        context.print(&revision.reference(), |page| page.line(revision.id()))
    }
}
