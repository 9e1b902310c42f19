//! The tensors of one revision.

use maud::{Markup, html};
use shardstore::{Id, Result, Revision, Store, Unread, natural_key};
use shardstore_views::html::name;
use shardstore_views::text::escape;
use shardstore_views::units::{count, size};

use super::filter::{self, Rows};
use super::jobs::{Jobs, Outcome};
use super::picker::Choices;
use super::{Visit, frame};

const PER_PAGE: usize = 200;
const MOST_UNREAD: usize = 10;

pub(super) type Work = Jobs<(String, Id), Listing>;

pub(super) struct Listing {
    /// The model's own first, and in natural order.
    tensors: Vec<shardstore::TensorHandle>,
    bytes: u64,
    has_sets: bool,
    unread: Vec<Unread>,
}

impl Outcome for Listing {
    const ROOM: usize = 600_000;

    fn weight(&self) -> usize {
        self.tensors.len()
    }
}

impl Listing {
    fn load(store: &Store, revision: &Revision) -> Result<Self> {
        let snapshot = store.snapshot(revision)?;
        let mut tensors = snapshot.handles()?;
        tensors.sort_by_cached_key(|it| {
            (it.training_state(), it.set().to_owned(), natural_key(it.name()))
        });
        Ok(Self {
            bytes: tensors.iter().map(|tensor| tensor.bytes()).fold(0, u64::saturating_add),
            has_sets: tensors.iter().any(|tensor| tensor.set() != tensors[0].set()),
            tensors,
            unread: snapshot.unread()?,
        })
    }
}

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    let revision = visit.revision()?;
    let (key, listed) = ((revision.model().into(), revision.id()), revision.clone());
    let job = visit
        .pages
        .tensors
        .ask(key, visit.view.store(), move |store, _| Listing::load(store, &listed));
    Ok(html! {
        (Choices::load(visit)?.of_one(visit, &revision))
        (frame::once_done(visit, &job, "Listing the tensors", |listing| table(visit, listing)))
    })
}

fn table(visit: &Visit, listing: &Listing) -> Markup {
    let rows = Rows::pick(&visit.address, PER_PAGE, listing.tensors.iter(), |it| it.name());
    html! {
        h2 { (count(listing.tensors.len(), "tensor")) ", " (size(listing.bytes)) }
        @for unread in listing.unread.iter().take(MOST_UNREAD) {
            p.quiet {
                "Not listed: " code { (escape(&unread.path)) } ", as " (escape(&unread.reason)) "."
            }
        }
        (filter::form(&visit.address, "", "Find a tensor, such as layers.*.mlp"))
        table.list {
            thead {
                tr {
                    th { "Tensor" }
                    th { "Type" }
                    th { "Shape" }
                    th.number { "Size" }
                    th { "File" }
                }
            }
            tbody {
                @for tensor in &rows.shown {
                    tr {
                        td.name {
                            (name(tensor.name()))
                            @if listing.has_sets { small { "in " (escape(tensor.set())) } }
                            @if !tensor.aliases().is_empty() {
                                small { "also " (frame::first_line(&tensor.aliases().join(", "))) }
                            }
                        }
                        td { (frame::first_line(tensor.dtype())) }
                        td { (frame::first_line(&format!("{:?}", tensor.shape()))) }
                        td.number { (size(tensor.bytes())) }
                        td.quiet.wraps { (name(tensor.file())) }
                    }
                }
            }
        }
        (rows.pager(&visit.address, ""))
    }
}
