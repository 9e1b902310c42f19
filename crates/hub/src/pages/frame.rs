//! What surrounds every page, and the small parts that several of them show.

use jiff::Timestamp;
use maud::{Markup, html};
use shardstore::Id;
use shardstore_views::html::name;
use shardstore_views::text::escape;
use shardstore_views::units::size;

use super::address::{Address, Tab};
use super::jobs::{Job, Outcome, Progress, State};
use super::{ASSETS, Visit};

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 8 8'%3E\
    %3Cpath d='M0 0h3.6v3.6H0zM4.4 4.4H8V8H4.4z' fill='%23f59032'/%3E\
    %3Cpath d='M4.4 0H8v3.6H4.4zM0 4.4h3.6V8H0z' fill='%23b83a45'/%3E%3C/svg%3E";
const MOST_CHIPS: usize = 6;
const LONGEST_LINE: usize = 200;

pub(super) struct Page {
    pub title: String,
    pub body: Markup,
}

pub(super) fn document(visit: &Visit, page: Page) -> Markup {
    let head = html! {
        link rel="icon" href=(ICON);
        @if visit.is_waiting.get() { noscript { meta http-equiv="refresh" content="2"; } }
    };
    let body = html! {
        a.skip href="#content" { "Skip to the content" }
        header.top {
            a.brand href="/" { img src=(ICON) alt=""; "shardstore" }
            @if let Some(reader) = visit.view.access().name() { span.quiet { (escape(reader)) } }
        }
        main id=[visit.address.tab.is_none().then_some("content")] { (page.body) }
    };
    ASSETS.document(&format!("{} · shardstore", page.title), head, body)
}

pub(super) fn of_model(visit: &Visit, current: Tab, body: Markup) -> Page {
    let link = |tab| {
        let kept: &[&str] = match tab {
            Tab::Overview | Tab::Files | Tab::Tensors => &["rev"],
            Tab::Compare | Tab::Drift => &["old", "new"],
            Tab::Revisions | Tab::Tags => &[],
        };
        kept.iter().fold(Address::new(visit.model(), tab), |link, key| {
            link.with(key, visit.address.get(key).unwrap_or_default())
        })
    };
    let body = html! {
        h1 { (name(visit.model())) }
        nav.tabs aria-label="Model" {
            @for tab in Tab::ALL {
                a href=(link(tab)) aria-current=[(tab == current).then_some("page")] {
                    (tab.title())
                }
            }
        }
        div #content { (body) }
    };
    Page { title: format!("{} · {}", visit.model(), current.title()), body }
}

/// What `show` makes of the job's result, or its progress until there is one.
pub(super) fn once_done<V: Outcome>(
    visit: &Visit,
    job: &Job<V>,
    doing: &str,
    show: impl FnOnce(&V) -> Markup,
) -> Markup {
    match visit.wait_for(job) {
        State::Done(value) => html! { div #result { (show(&value)) } },
        State::Failed(error) => html! { div #result { p.warning { (visit.report(&error)) } } },
        State::Pending(progress) => waiting(doing, &progress),
    }
}

fn waiting(doing: &str, progress: &Progress) -> Markup {
    let &Progress { has_begun, part: (part, parts), bytes, total_bytes } = progress;
    let of_part = (bytes as f64 / total_bytes.max(1) as f64).min(1.0);
    let done = (total_bytes > 0 || part > 0).then(|| (part as f64 + of_part) / parts.max(1) as f64);
    html! {
        div #result .waiting aria-busy="true" {
            p { @if has_begun { (doing) "…" } @else { "Waiting for other work to end…" } }
            progress value=[done] aria-label=(doing) {}
            p.quiet {
                @if parts > 1 { "Revision " (part + 1) " of " (parts) ". " }
                @if total_bytes > 0 { (size(bytes)) " of " (size(total_bytes)) " read." }
            }
        }
    }
}

/// The script shows it in the reader's own zone.
pub(super) fn time(time: Timestamp) -> Markup {
    html! {
        time datetime=(format!("{time:.0}")) { (time.strftime("%Y-%m-%d %H:%M UTC").to_string()) }
    }
}

pub(super) fn revision_link(model: &str, revision: Id) -> Markup {
    html! { a href=(Address::of_revision(model, revision)) { code { (revision.short()) } } }
}

pub(super) fn tag_chips(model: &str, tags: &[String]) -> Markup {
    html! {
        @for tag in tags.iter().take(MOST_CHIPS) {
            " " a.chip href=(Address::new(model, Tab::Files).with("rev", tag)) { (tag) }
        }
        @if tags.len() > MOST_CHIPS {
            " " a.chip href=(Address::new(model, Tab::Tags)) { "+" (tags.len() - MOST_CHIPS) }
        }
    }
}

/// The beginning of a text that may be of any length.
pub(super) fn first_line(text: &str) -> String {
    let line =
        String::from_iter(text.lines().next().unwrap_or_default().chars().take(LONGEST_LINE));
    format!("{}{}", escape(&line), if line.len() < text.trim_end().len() { " …" } else { "" })
}
