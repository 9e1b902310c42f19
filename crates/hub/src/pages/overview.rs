//! A model at a glance: its card, beside its newest revisions and its tags.

use maud::{Markup, html};
use shardstore::Result;
use shardstore_views::units::{count, size};

use super::address::{Address, Tab};
use super::{Visit, card, files, frame};

const NEWEST: usize = 5;

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    let (model, revision) = (visit.model(), visit.revision()?);
    let newest = visit.view.log_page(model, 0, NEWEST)?.0;
    let tags = Vec::from_iter(visit.view.tags(model)?.into_iter().map(|(name, _)| name));
    Ok(html! {
        div.columns {
            aside {
                h2 {
                    @if visit.address.get("rev").is_some() { "This revision" } @else {
                        "Latest revision"
                    }
                }
                div.byline {
                    (frame::revision_link(model, revision.id()))
                    " " (count(revision.files().len(), "file")) ", " (size(revision.bytes()))
                    small {
                        (frame::time(revision.time())) " " (frame::first_line(revision.author()))
                    }
                }
                @if !tags.is_empty() {
                    h2 { "Tags" }
                    div { (frame::tag_chips(model, &tags)) }
                }
                section.roomy {
                    h2 { "Newest revisions" }
                    ul.plain {
                        @for entry in &newest {
                            li {
                                (frame::revision_link(model, entry.revision))
                                (frame::tag_chips(model, &entry.tags))
                                small { (frame::first_line(&super::revisions::label(entry))) }
                            }
                        }
                    }
                    p { a href=(Address::new(model, Tab::Revisions)) { "All revisions" } }
                    h2 { "Fetch it" }
                    (files::line(&format!("shardstore checkout {} DIR", revision.reference())))
                }
            }
            div { (card::show(visit, &revision)) }
        }
    })
}
