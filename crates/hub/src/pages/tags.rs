//! A model's tags, and how one of them has moved.

use maud::{Markup, html};
use shardstore::Result;

use super::address::{Address, Tab};
use super::filter::{self, Rows};
use super::{Visit, frame};

const PER_PAGE: usize = 100;

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    let (model, tags) = (visit.model(), visit.view.tags(visit.model())?);
    if tags.is_empty() {
        return Ok(html! {
            p.empty { "There are no tags yet. " code { "shardstore tag " (model) " NAME" } " adds one." }
        });
    }
    let rows = Rows::pick(&visit.address, PER_PAGE, tags.iter(), |(name, _)| name);
    Ok(html! {
        (filter::form(&visit.address, "", "Find a tag"))
        table.list {
            thead { tr { th { "Tag" } th { "Revision" } th { "More" } } }
            tbody {
                @for (name, revision) in &rows.shown {
                    tr {
                        td { a.title href=(Address::new(model, Tab::Files).with("rev", name)) { (name) } }
                        td { (frame::revision_link(model, *revision)) }
                        td {
                            a href=(Address::new(model, Tab::Compare).with("old", name).with("new", "main")) { "Compare with the latest" }
                        }
                    }
                }
            }
        }
        (rows.pager(&visit.address, ""))
    })
}
