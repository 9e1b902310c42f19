//! A model's revisions, newest first.

use maud::{Markup, html};
use shardstore::{LogEntry, Result};
use shardstore_views::units::size;

use super::address::{Address, Tab};
use super::{Visit, filter, frame};

const PER_PAGE: usize = 50;

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    let (model, page) = (visit.model(), filter::page_number(&visit.address));
    let (entries, has_more) =
        visit.view.log_page(model, (page - 1).saturating_mul(PER_PAGE), PER_PAGE)?;
    let can_compare = entries.len() > 1;
    Ok(html! {
        form action=(Address::new(model, Tab::Compare)) {
            @if can_compare {
                div.controls {
                    button.primary { "Compare the chosen" } span.quiet {
                        "Choose an old and a new one."
                    }
                }
            }
            table.list {
                thead {
                    tr {
                        th { "Revision" }
                        th { "Time" }
                        th { "Author" }
                        th.number { "Size" }
                        @if can_compare { th { "Compare" } }
                    }
                }
                tbody {
                    @for (at, entry) in entries.iter().enumerate() {
                        @let id = entry.revision.short();
                        tr {
                            td {
                                (frame::revision_link(model, entry.revision))
                                (frame::tag_chips(model, &entry.tags))
                                small { (frame::first_line(&label(entry))) }
                            }
                            td.quiet { (frame::time(entry.time)) }
                            td.quiet.wraps { (frame::first_line(&entry.author)) }
                            td.number { (size(entry.bytes)) }
                            @if can_compare {
                                td.choice {
                                    @for (side, chosen) in [("old", 1), ("new", 0)] {
                                        label {
                                            input type="radio" name=(side) value=(id)
                                                checked[at == chosen] aria-label={ (side) " " (id) };
                                            (side)
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
        @if page > 1 || has_more {
            (filter::pager(&visit.address, "", &format!("Page {page}"), has_more))
        }
    })
}

/// What tells a revision from its neighbours. It may be empty.
pub(super) fn label(entry: &LogEntry) -> String {
    let step = entry.meta.get("step").map(|step| format!("step {step}"));
    let import = entry.meta.get("hub.commit").map(|commit| format!("Hub commit {commit:.12}"));
    let message = Some(entry.message.clone()).filter(|message| !message.is_empty());
    Vec::from_iter([step, import, message].into_iter().flatten()).join(" · ")
}
