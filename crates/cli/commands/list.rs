use crate::context::Context;
use crate::failure::Outcome;
use crate::page::Align::{Left, Right};
use crate::units::{size, time};

/// List the models in the store
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let models = context.store()?.models()?;
        context.print(&models, |page| {
            page.table(
                [
                    ("MODEL", Left),
                    ("REVISIONS", Right),
                    ("LATEST", Left),
                    ("TIME", Left),
                    ("SIZE", Right),
                    ("TAGS", Left),
                ],
                models.iter().map(|it| {
                    [
                        it.model.clone(),
                        it.revisions.to_string(),
                        it.latest.short(),
                        time(it.time),
                        size(it.bytes),
                        it.tags.join(", "),
                    ]
                }),
            );
        })
    }
}
