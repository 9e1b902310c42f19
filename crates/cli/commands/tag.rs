use shardstore::{Id, Store, TagOptions};

use crate::context::Context;
use crate::failure::{Failure, Outcome};

/// Give a revision a name, such as `best` or `prod`
///
/// You can then call the revision my-model@NAME. A tag pins its revision: `forget` will not remove
/// it.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore tag my-model@step=100 prod
  # Move the tag to the latest revision, and then roll it back
  shardstore tag my-model prod --force
  shardstore tag my-model prod --undo")]
pub struct TagArgs {
    /// The revision to tag or, with --undo, the model's name
    #[arg(value_name = "REV")]
    revision: String,

    /// The tag's name. It must not be 8 or more hex digits, which would look like an id
    name: String,

    /// Move the tag if it is already on another revision
    #[arg(long)]
    force: bool,

    /// Move the tag only if it is now on this revision, so that you do not overwrite someone else's
    /// move
    #[arg(long, value_name = "REV")]
    expect: Option<String>,

    /// Move the tag back to its previous revision. Repeat this to go further back
    #[arg(long, conflicts_with = "force")]
    undo: bool,
}

/// Remove a tag, and keep its revision
#[derive(clap::Args)]
pub struct UntagArgs {
    /// The model's name
    model: String,

    /// The tag's name
    name: String,
}

impl TagArgs {
    pub fn run(self, context: &Context) -> Outcome {
        let store = context.store()?;
        let report = match self.undo {
            true if self.revision.contains(['@', '~']) => {
                return Err(Failure::usage("--undo takes a model's name, and not a revision"));
            }
            true => store.undo_tag(
                &self.revision,
                &self.name,
                self.expected(&store, &self.revision)?,
            )?,
            false => {
                let (revision, mut options) =
                    (store.resolve(&self.revision)?, TagOptions::default());
                (options.force, options.expect) =
                    (self.force, self.expected(&store, revision.model())?);
                store.tag(&revision, &self.name, &options).map_err(|error| {
                    context.hints().about(&revision.reference().to_string()).add_to(error)
                })?
            }
        };
        context.print(&report, |page| {
            let tag = format!("{}@{}", report.model, report.tag);
            let id = report.revision.map(|id| id.short()).unwrap_or_default();
            match report.previous {
                previous if previous == report.revision => {
                    page.line(format!("{tag} already pins {id}."))
                }
                None => page.line(format!("{tag} pins {id}.")),
                Some(previous) => {
                    page.line(format!("{tag} now pins {id}; it was at {}.", previous.short()))
                }
            }
        })
    }

    fn expected(&self, store: &Store, model: &str) -> shardstore::Result<Option<Id>> {
        let Some(expected) = &self.expect else { return Ok(None) };
        // `resolve` and this command print an id without its model, so accept that form.
        let is_id = expected.len() >= 8 && expected.bytes().all(|byte| byte.is_ascii_hexdigit());
        let selector = if is_id { format!("{model}@{expected}") } else { expected.clone() };
        expected.parse().or_else(|_| store.resolve(&selector).map(|it| it.id())).map(Some)
    }
}

impl UntagArgs {
    pub fn run(self, context: &Context) -> Outcome {
        let report = context.store()?.untag(&self.model, &self.name)?;
        let was = report.previous.map_or(String::new(), |id| format!("; it was at {}", id.short()));
        context.print(&report, |page| {
            page.line(format!("Removed {}@{}{was}.", report.model, report.tag))
        })
    }
}
