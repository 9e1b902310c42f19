//! A model's tags, and how one of them has moved.

use maud::{Markup, html};
use shardstore::{Result, TagMove};

use super::address::{Address, Tab};
use super::filter::{self, Rows};
use super::{Visit, frame};

const PER_PAGE: usize = 100;
const MOST_MOVES: usize = 200;

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    if let Some(tag) = visit.address.get("history") {
        return history(visit, tag);
    }
    let (model, tags) = (visit.model(), visit.view.tags(visit.model())?);
    if tags.is_empty() {
        return Ok(html! {
            p.empty {
                "There are no tags yet. " code { "shardstore tag " (model) " NAME" } " adds one."
            }
        });
    }
    let rows = Rows::pick(&visit.address, PER_PAGE, tags.iter(), |(name, _)| name);
    Ok(html! {
        (filter::form(&visit.address, "", "Find a tag"))
        table.list {
            thead {
                tr {
                    th { "Tag" }
                    th { "Revision" }
                    th { "Moves" }
                    th { "Changes" }
                }
            }
            tbody {
                @for (name, revision) in &rows.shown {
                    tr {
                        td {
                            a.title href=(Address::new(model, Tab::Files).with("rev", name)) {
                                (name)
                            }
                        }
                        td { (frame::revision_link(model, *revision)) }
                        td {
                            a href=(Address::new(model, Tab::Tags).with("history", name)) {
                                "History"
                            }
                        }
                        td {
                            a href=(Address::new(model, Tab::Compare).with("old", name)) {
                                "Compare with the latest"
                            }
                        }
                    }
                }
            }
        }
        (rows.pager(&visit.address, ""))
    })
}

/// The moves of a tag. A tag that was removed still has a history.
fn history(visit: &Visit, tag: &str) -> Result<Markup> {
    let moves = visit.view.store().tag_log(visit.model(), tag, Some(MOST_MOVES))?;
    Ok(html! {
        h2 { "How " span.chip { (tag) } " has moved" }
        table.list {
            thead {
                tr {
                    th { "Move" }
                    th { "Time" }
                    th { "Author" }
                    th { "Changes" }
                }
            }
            tbody { @for it in &moves { (row(visit.model(), it)) } }
        }
        @if moves.len() >= MOST_MOVES {
            p.quiet { "These are the newest " (moves.len()) " moves." }
        }
    })
}

fn row(model: &str, it: &TagMove) -> Markup {
    let link = |revision| frame::revision_link(model, revision);
    html! {
        tr {
            td {
                @match (it.from, it.to) {
                    (Some(from), Some(to)) => { (link(from)) " → " (link(to)) }
                    (None, Some(to)) => { "Made for " (link(to)) }
                    (Some(from), None) => { "Taken from " (link(from)) }
                    (None, None) => "Removed",
                }
                @if it.refused { small { "refused, as another move came first" } }
                @if it.undoes.is_some() { small { "a rollback" } }
                @if it.copied.is_some() { small { "brought from another store" } }
            }
            td.quiet { @if let Some(time) = it.time { (frame::time(time)) } }
            td.quiet.wraps { (frame::first_line(it.author.as_deref().unwrap_or_default())) }
            td {
                @if let (Some(from), Some(to)) = (it.from, it.to) {
                    @let changes = Address::new(model, Tab::Compare).with("old", from.short());
                    a href=(changes.with("new", to.short())) { "What changed" }
                }
            }
        }
    }
}
