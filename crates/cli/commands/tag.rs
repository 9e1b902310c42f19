use shardstore::{Id, TagOptions};

use crate::context::Context;
use crate::failure::Outcome;

/// Pin a revision by name; a tagged revision is never forgotten
#[derive(clap::Args)]
pub struct TagArgs {
    /// The revision
    #[arg(value_name = "REV")]
    revision: String,

    /// The tag, which must not look like an id
    name: String,

    /// Move the tag if it pins another revision
    #[arg(long)]
    force: bool,

    /// Move the tag only if it now pins this revision
    #[arg(long, value_name = "REV")]
    expect: Option<String>,
}

/// Remove a tag; its revision stays
#[derive(clap::Args)]
pub struct UntagArgs {
    /// The model's name
    model: String,

    /// The tag
    name: String,
}

impl TagArgs {
    pub fn run(self, context: &Context) -> Outcome {
        let store = context.store()?;
        let revision = store.resolve(&self.revision)?;
        let mut options = TagOptions::default();
        options.force = self.force;
        if let Some(expected) = &self.expect {
            // As `resolve` and this command print it, an id has no model before it.
            let is_id =
                expected.len() >= 8 && expected.bytes().all(|byte| byte.is_ascii_hexdigit());
            let selector =
                if is_id { format!("{}@{expected}", revision.model()) } else { expected.clone() };
            options.expect = Some(
                expected.parse::<Id>().or_else(|_| store.resolve(&selector).map(|it| it.id()))?,
            );
        }
        let report = store.tag(&revision, &self.name, &options)?;
        context.print(&report, |page| {
            let (tag, id) = (format!("{}@{}", report.model, report.tag), revision.id().short());
            match report.previous {
                None => page.line(format!("{tag} pins {id}.")),
                Some(previous) if previous == revision.id() => {
                    page.line(format!("{tag} already pins {id}."))
                }
                Some(previous) => {
                    page.line(format!("{tag} now pins {id}; it was at {}.", previous.short()))
                }
            }
        })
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
