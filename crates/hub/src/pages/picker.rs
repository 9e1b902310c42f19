//! Choosing revisions, and finding those that were chosen.

use maud::{Markup, html};
use shardstore::{Id, LogEntry, Result, Revision};
use shardstore_views::diff::summary::clip;

use super::{Visit, frame, revisions};

/// Of tags, and of revisions. Any other can be typed.
const MOST_CHOICES: usize = 100;
const WIDEST_LABEL: usize = 48;

pub(super) struct Choices {
    tags: Vec<(String, Id)>,
    /// Newest first.
    pub revisions: Vec<LogEntry>,
}

/// A revision, and the text that named it.
pub(super) struct Chosen {
    pub text: String,
    pub revision: Revision,
}

impl Chosen {
    /// `text` names a revision of the page's model, or is `MODEL@REVISION`.
    pub fn find(visit: &Visit, text: &str) -> Result<Self> {
        let in_full = text.split_once('@').filter(|(model, _)| !model.contains('='));
        let (model, name) = in_full.unwrap_or((visit.model(), text));
        Ok(Self { text: text.into(), revision: visit.view.resolve(model, name)? })
    }

    /// A text that will always name this revision on a page of `model`, even if tags move.
    pub fn for_good(&self, model: &str) -> String {
        match self.revision.model() == model {
            true => self.revision.id().short(),
            false => self.revision.reference().to_string(),
        }
    }
}

impl Choices {
    pub fn load(visit: &Visit) -> Result<Self> {
        let mut tags = visit.view.tags(visit.model())?;
        tags.truncate(MOST_CHOICES);
        Ok(Self { tags, revisions: visit.view.log_page(visit.model(), 0, MOST_CHOICES)?.0 })
    }

    /// The tags that pin a revision, as far as they are among the choices.
    pub fn tags_of(&self, revision: Id) -> Vec<String> {
        self.tags.iter().filter(|(_, id)| *id == revision).map(|(name, _)| name.clone()).collect()
    }

    pub fn select(&self, visit: &Visit, name: &str, chosen: &Chosen) -> Markup {
        let is_own = chosen.revision.model() == visit.model();
        let is_tag = self.tags.iter().any(|(tag, _)| *tag == chosen.text);
        let is_it = |entry: &LogEntry| is_own && !is_tag && entry.revision == chosen.revision.id();
        html! {
            select name=(name) {
                @if !is_tag && !self.revisions.iter().any(is_it) {
                    option value=(chosen.text) selected { (frame::first_line(&chosen.text)) }
                }
                @if !self.tags.is_empty() {
                    optgroup label="Tags" {
                        @for (tag, _) in &self.tags {
                            option value=(tag) selected[*tag == chosen.text] { (tag) }
                        }
                    }
                }
                optgroup label="Revisions" {
                    @for entry in &self.revisions {
                        option value=(entry.revision.short()) selected[is_it(entry)] {
                            (entry.revision.short()) " "
                            @if let Some(tag) = entry.tags.first() { "(" (tag) ") " }
                            (clip(&frame::first_line(&revisions::label(entry)), WIDEST_LABEL))
                        }
                    }
                }
            }
        }
    }

    /// For a page about one revision.
    pub fn of_one(&self, visit: &Visit, revision: &Revision) -> Markup {
        let text = visit.address.get("rev").unwrap_or("main").into();
        let chosen = Chosen { text, revision: revision.clone() };
        html! {
            form.picker action=(visit.address.without_query()) {
                label { "Revision" (self.select(visit, "rev", &chosen)) }
                button { "Show" }
            }
        }
    }

    /// For a page about two.
    pub fn of_two(&self, visit: &Visit, [old, new]: [&Chosen; 2], action: &str) -> Markup {
        let (target, sides) =
            (visit.address.without_query(), [("old", "From", old), ("new", "To", new)]);
        html! {
            form.picker action=(target) {
                @for (name, label, chosen) in sides {
                    label { (label) (self.select(visit, name, chosen)) }
                }
                button.primary { (action) }
            }
            details.typed {
                summary { "Type the revisions" }
                form.picker action=(target) {
                    @for (name, label, chosen) in sides {
                        label {
                            (label) input name=(name) value=(chosen.text)
                                autocapitalize="off" spellcheck="false";
                        }
                    }
                    button { (action) }
                }
                p.quiet {
                    "A tag, an id, " code { "step=500" } ", or " code { "other/model@main" } "."
                }
            }
        }
    }

    /// The two sides that the address names. `default_old` stands in for a missing `old`.
    pub fn sides(&self, visit: &Visit, default_old: Option<&LogEntry>) -> Result<[Chosen; 2]> {
        let default_old = default_old.map_or("main".into(), |entry| entry.revision.short());
        let old = Chosen::find(visit, visit.address.get("old").unwrap_or(&default_old))?;
        Ok([old, Chosen::find(visit, visit.address.get("new").unwrap_or("main"))?])
    }
}
