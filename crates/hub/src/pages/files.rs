//! One revision: what was recorded with it, how to fetch it, and its files.

use std::time::Duration;

use axum::http::header::HOST;
use maud::{Markup, html};
use shardstore::{DescribeOptions, Description, Id, Result, Revision, RevisionRef, Severity};
use shardstore_views::html::name;
use shardstore_views::text::escape;
use shardstore_views::units::{count, grouped, size};

use super::address::{self, Address, Tab};
use super::filter::{self, Rows};
use super::jobs::{Jobs, Outcome, State};
use super::picker::Choices;
use super::{Visit, frame};

const PER_PAGE: usize = 200;
/// The most lines shown for metadata, findings, weight sets and the message.
const MOST_LINES: usize = 40;

pub(super) type Work = Jobs<(String, Id), Description>;

impl Outcome for Description {
    const FRESH_FOR: Duration = Duration::from_secs(300);
    const ROOM: usize = 200_000;

    fn weight(&self) -> usize {
        self.files.len() + self.findings.len()
    }
}

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    let (revision, choices) = (visit.revision()?, Choices::load(visit)?);
    let (key, described) = ((revision.model().into(), revision.id()), revision.clone());
    let job = visit.pages.descriptions.ask(key, visit.view.store(), move |store, _| {
        store.describe(&described, &DescribeOptions::default())
    });
    let state = visit.wait_for(&job);
    let description =
        if let State::Done(description) = &state { Some(&**description) } else { None };
    let is_busy = matches!(state, State::Pending(_)).then_some("true");
    let rows =
        Rows::pick(&visit.address, PER_PAGE, revision.files().iter().enumerate(), |(_, it)| {
            &it.path
        });
    // A file's stored size depends on other models in the store, and could leak information about
    // them.
    let shows_stored = visit.view.sees_everything();
    Ok(html! {
        (choices.of_one(visit, &revision))
        div.halves {
            (facts(visit, &revision, &choices.tags_of(revision.id())))
            (fetch_lines(visit, &revision))
        }
        div #weights aria-busy=[is_busy] {
            @if let Some(description) = description { (weights(description)) }
            @if let State::Failed(error) = &state { p.warning { (visit.report(error)) } }
        }
        h2 #list { (count(revision.files().len(), "file")) ", " (size(revision.bytes())) }
        @if revision.files().len() > MOST_LINES {
            (filter::form(&visit.address, "#list", "Find a file"))
        }
        table #files .list aria-busy=[is_busy] {
            thead {
                tr {
                    th { "File" }
                    th.number { "Size" }
                    @if shows_stored { th.number { "Stored" } }
                }
            }
            tbody {
                @for (at, file) in &rows.shown {
                    tr {
                        td.name {
                            a href=(address::download(&revision, &file.path)) download {
                                (name(&file.path))
                            }
                        }
                        td.number { (size(file.size)) }
                        @if shows_stored {
                            td.number data-label="Stored" {
                                @match description.map(|it| it.files[*at].stored_bytes) {
                                    Some(Some(bytes)) => (size(bytes)),
                                    Some(None) => span.warning { "damaged" },
                                    None => span.quiet { "…" },
                                }
                            }
                        }
                    }
                }
            }
        }
        (rows.pager(&visit.address, "#list"))
    })
}

fn facts(visit: &Visit, revision: &Revision, tags: &[String]) -> Markup {
    let model = revision.model();
    let find = |model: &str, id: Id| visit.view.resolve(model, &id.to_string()).ok();
    let relative = |other: &RevisionRef| {
        let changes =
            Address::new(model, Tab::Compare).with("old", other).with("new", revision.id().short());
        html! {
            a href=(Address::of_revision(&other.model, other.revision)) {
                @if other.model != model { (name(&other.model)) "@" }
                code { (other.revision.short()) }
            }
            " · " a href=(changes) { "what changed" }
        }
    };
    let parent = revision.parent().and_then(|parent| find(model, parent));
    let base =
        revision.base().filter(|base| base.model == model || visit.view.may_name(&base.model));
    html! {
        dl.facts {
            dt { "Revision" } dd { code { (revision.id()) } }
            @if !tags.is_empty() { dt { "Tags" } dd { (frame::tag_chips(model, tags)) } }
            dt { "Time" } dd { (frame::time(revision.time())) }
            @if !revision.author().is_empty() {
                dt { "Author" } dd { (frame::first_line(revision.author())) }
            }
            @if !revision.message().is_empty() {
                dt { "Message" }
                dd {
                    @for line in revision.message().lines().take(MOST_LINES) {
                        div { (escape(&String::from_iter(line.chars().take(2000)))) }
                    }
                }
            }
            @if let Some(parent) = parent {
                dt { "Follows" } dd { (relative(&parent.reference())) }
            }
            @if let Some(base) = base {
                dt { "Coded against" }
                dd {
                    @if find(&base.model, base.revision).is_some() { (relative(base)) }
                    @else { code { (base) } ", which is gone" }
                }
            }
            @for (key, value) in revision.meta().iter().take(MOST_LINES) {
                dt { code { (frame::first_line(key)) } } dd { (frame::first_line(value)) }
            }
        }
    }
}

fn weights(description: &Description) -> Markup {
    let tensors =
        Address::new(&description.model, Tab::Tensors).with("rev", description.revision.short());
    let findings = description.findings.iter().filter(|it| it.severity != Severity::Note);
    html! {
        @for finding in findings.take(MOST_LINES) {
            p.finding.warning[finding.severity == Severity::Error] {
                "The check says: "
                @if finding.path != "." { code { (escape(&finding.path)) } ": " }
                (escape(&finding.message))
            }
        }
        @if !description.weight_sets.is_empty() {
            h2 { "Weights" }
            table.list {
                thead {
                    tr {
                        th { "Weight set" }
                        th { "Elements" }
                        th.number { "Tensors" }
                        th.number { "Size" }
                        th { "Weights id" }
                    }
                }
                tbody {
                    @for set in description.weight_sets.iter().take(MOST_LINES) {
                        @let elements = set.elements.iter()
                            .map(|(dtype, count)| format!("{} {dtype}", grouped(*count)));
                        tr {
                            td.name {
                                (name(&set.name)) @if set.training_state {
                                    small { "training state" }
                                }
                            }
                            td.wraps { (frame::first_line(&Vec::from_iter(elements).join(", "))) }
                            td.number data-label="Tensors" {
                                a href=(tensors) {
                                    (grouped(set.tensors as u64))
                                }
                            }
                            td.number { (size(set.bytes)) }
                            td data-label="Weights id" { code { (set.weights_id.short()) } }
                        }
                    }
                }
            }
        }
    }
}

/// Names, ids and the checked host have no character that a shell acts on.
fn fetch_lines(visit: &Visit, revision: &Revision) -> Markup {
    let header = |name| visit.request.headers.get(name).and_then(|value| value.to_str().ok());
    let is_plain =
        |host: &&str| host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
    let host = header(HOST.as_str()).filter(is_plain).unwrap_or("SERVER");
    let scheme = if header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    let (model, commit) = (revision.model(), format!("{:.40}", revision.id()));
    html! {
        section.fetch {
            h2 { "Fetch it from the store" }
            (line(&format!("shardstore checkout {} DIR", revision.reference())))
            h2 { "or from this server" }
            (line(&format!("export HF_ENDPOINT={scheme}://{host}")))
            (line(&format!("hf download {model} --revision {commit}")))
            (line(&format!("AutoModel.from_pretrained(\"{model}\", revision=\"{commit}\")")))
        }
    }
}

/// A line to copy.
pub(super) fn line(text: &str) -> Markup {
    html! { div.line { code { (text) } button.copy type="button" hidden { "Copy" } } }
}
