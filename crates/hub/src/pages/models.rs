//! The front page: the models, and what storing them saves.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use maud::{Markup, html};
use shardstore::{Footprint, Id, ModelSummary, Result, Stats};
use shardstore_views::html::name;
use shardstore_views::units::{count, grouped, share, size};

use super::Visit;
use super::address::{Address, Tab};
use super::filter::{self, Rows};
use super::frame::{self, Page};
use super::jobs::{Job, Jobs, Outcome, State};
use crate::serve::Access;

const PER_PAGE: usize = 50;
/// Sizes expire, because `gc` changes them without adding a revision.
const SIZES_FRESH_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Work {
    lists: Jobs<Access, Vec<ModelSummary>>,
    footprints: Jobs<Version, Footprint>,
    /// By a hash of the versions of all models.
    totals: Jobs<u64, Stats>,
    hasher: RandomState,
}

/// A model, its latest revision, and how many it has.
type Version = (String, Id, usize);

fn version(model: &ModelSummary) -> Version {
    (model.model.clone(), model.latest, model.revisions)
}

impl Outcome for Vec<ModelSummary> {
    const WORKERS: usize = 2;
    const FRESH_FOR: Duration = Duration::ZERO;
}

impl Outcome for Footprint {
    const FRESH_FOR: Duration = SIZES_FRESH_FOR;
}

impl Outcome for Stats {
    const FRESH_FOR: Duration = SIZES_FRESH_FOR;
}

pub(super) fn page(visit: &Visit) -> Result<Page> {
    let view = visit.view.clone();
    let job =
        visit.pages.models.lists.ask(view.access().clone(), visit.view.store(), move |_, _| {
            let mut models = view.models()?;
            models.sort_by_key(|model| Reverse(model.time));
            Ok(models)
        });
    let list = frame::once_done(visit, &job, "Listing the models", |models| list(visit, models));
    Ok(Page { title: "Models".into(), body: html! { h1 { "Models" } (list) } })
}

fn list(visit: &Visit, models: &[ModelSummary]) -> Markup {
    if models.is_empty() {
        return html! {
            p.empty {
                "There are no models yet. " code { "shardstore commit FOLDER MODEL" } " adds one."
            }
        };
    }
    let (work, store) = (&visit.pages.models, visit.view.store());
    let rows = Rows::pick(&visit.address, PER_PAGE, models.iter(), |it| &it.model);
    // A model's stored size depends on other models in the store, and could leak information about
    // them.
    let shows_savings = visit.view.sees_everything();
    let footprints = Vec::from_iter(rows.shown.iter().map(|it| {
        let model = it.model.clone();
        shows_savings.then(|| {
            work.footprints.ask(version(it), store, move |store, _| store.footprint(&model))
        })
    }));
    html! {
        (totals(visit, models))
        (filter::form(&visit.address, "", "Find a model"))
        table.list.models {
            thead {
                tr {
                    th { "Model" }
                    th { "Updated" }
                    th.number { "Revisions" }
                    th.number { "Latest" }
                    @if shows_savings { th { "All revisions" } }
                }
            }
            tbody {
                @for (it, footprint) in rows.shown.iter().zip(footprints) {
                    tr {
                        td {
                            a.title href=(Address::new(&it.model, Tab::Overview)) {
                                (name(&it.model))
                            }
                            (frame::tag_chips(&it.model, &it.tags))
                        }
                        td.quiet { (frame::time(it.time)) }
                        td.number data-label="Revisions" { (grouped(it.revisions as u64)) }
                        td.number data-label="Latest" { (size(it.bytes)) }
                        @if let Some(job) = footprint { (saving(visit, it, &job)) }
                    }
                }
            }
        }
        (rows.pager(&visit.address, ""))
    }
}

fn totals(visit: &Visit, models: &[ModelSummary]) -> Markup {
    let revisions: usize = models.iter().map(|model| model.revisions).sum();
    let work = &visit.pages.models;
    let stats = visit.view.sees_everything().then(|| {
        let key = work.hasher.hash_one(Vec::from_iter(models.iter().map(version)));
        visit.wait_for(&work.totals.ask(key, visit.view.store(), |store, _| store.stats()))
    });
    html! {
        p #totals .quiet aria-busy=[matches!(stats, Some(State::Pending(_))).then_some("true")] {
            (count(revisions, "revision")) " of " (count(models.len(), "model"))
            @match stats {
                // The totals are shown only if they include no restricted model that this reader
                // cannot see.
                Some(State::Done(stats)) if stats.models == models.len() => {
                    ": " (size(stats.bytes)) " of files, stored in " b {
                        (size(stats.stored_bytes))
                    } "."
                }
                Some(State::Failed(error)) => { ". " (visit.report(&error)) }
                _ => ".",
            }
        }
    }
}

fn saving(visit: &Visit, model: &ModelSummary, job: &Job<Footprint>) -> Markup {
    let state = visit.wait_for(job);
    html! {
        td.saving id={ "saving-" (model.model) }
            aria-busy=[matches!(state, State::Pending(_)).then_some("true")] {
            @match state {
                State::Done(it) => {
                    @let saved = it.bytes.saturating_sub(it.stored_bytes);
                    meter value=(saved) max=(it.bytes.max(1)) aria-hidden="true" {}
                    b { (share(saved, it.bytes)) " saved" }
                    small {
                        (size(it.bytes)) " in " (size(it.stored_bytes))
                        @if it.revisions < model.revisions {
                            ", for the newest " (grouped(it.revisions as u64))
                        }
                    }
                }
                State::Failed(error) => span.warning title=(visit.report(&error)) {
                    "cannot be read"
                },
                State::Pending(_) => span.quiet { "adding up…" },
            }
        }
    }
}
