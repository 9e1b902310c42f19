//! Picks one page of the rows whose names match what was typed.

use maud::{Markup, html};
use shardstore_views::units::grouped;

use super::address::Address;

const LONGEST_PATTERN: usize = 300;

/// One page of a list.
pub(super) struct Rows<T> {
    pub shown: Vec<T>,
    skipped: usize,
    matching: usize,
    per_page: usize,
}

/// From 1.
pub(super) fn page_number(address: &Address) -> usize {
    address.get("page").and_then(|page| page.parse::<u32>().ok()).unwrap_or(1).max(1) as usize
}

impl<T> Rows<T> {
    /// A name matches if it holds the text of `q`, in either case. There a `*` stands for anything.
    pub fn pick(
        address: &Address,
        per_page: usize,
        all: impl Iterator<Item = T>,
        name: impl Fn(&T) -> &str,
    ) -> Self {
        let pattern = address.get("q").unwrap_or_default().chars().take(LONGEST_PATTERN);
        let pattern = String::from_iter(pattern).to_ascii_lowercase();
        let parts = Vec::from_iter(pattern.split('*').filter(|part| !part.is_empty()));
        let mut lowered = String::new();
        let matching = all.filter(|row| {
            parts.is_empty() || {
                name(row).clone_into(&mut lowered);
                lowered.make_ascii_lowercase();
                let rest =
                    parts.iter().try_fold(&*lowered, |rest, part| Some(rest.split_once(part)?.1));
                rest.is_some()
            }
        });
        let skipped = (page_number(address) - 1).saturating_mul(per_page);
        let mut rows = Self { shown: Vec::new(), skipped, matching: 0, per_page };
        for row in matching {
            if rows.matching >= skipped && rows.shown.len() < per_page {
                rows.shown.push(row);
            }
            rows.matching += 1;
        }
        rows
    }

    /// `anchor` is where on the next page the list begins.
    pub fn pager(&self, address: &Address, anchor: &str) -> Markup {
        let last = self.matching.div_ceil(self.per_page).max(1);
        let [first_row, last_row, all] =
            [self.skipped + 1, self.skipped + self.shown.len(), self.matching]
                .map(|it| grouped(it as u64));
        match (self.matching, self.shown.len()) {
            (0, _) if address.get("q").is_some() => html! { p.empty { "Nothing matches." } },
            (0, _) => html! { p.empty { "There are none." } },
            (_, 0) => {
                html! {
                    p.empty {
                        a href=(address.clone().with("page", last)) {
                            "The list ends on page " (last) "."
                        }
                    }
                }
            }
            _ if last == 1 && address.get("q").is_none() => html! {},
            _ => pager(
                address,
                anchor,
                &format!("{first_row}–{last_row} of {all}"),
                page_number(address) < last,
            ),
        }
    }
}

pub(super) fn pager(address: &Address, anchor: &str, place: &str, has_more: bool) -> Markup {
    let page = page_number(address);
    let to = |page: usize| format!("{}{anchor}", address.clone().with("page", page));
    html! {
        nav.pager aria-label="Pages" {
            @if page > 1 { a rel="prev" href=(to(page - 1)) { "← Previous" } } @else { span {} }
            span.quiet { (place) }
            @if has_more { a rel="next" href=(to(page + 1)) { "Next →" } } @else { span {} }
        }
    }
}

/// The box that sets `q`, and keeps the rest of the address.
pub(super) fn form(address: &Address, anchor: &str, label: &str) -> Markup {
    let kept =
        address.pairs().filter(|(key, _)| ["rev", "old", "new", "sort"].contains(&key.as_str()));
    html! {
        form.controls role="search" action={ (address.without_query()) (anchor) } {
            @for (key, value) in kept {
                input type="hidden" name=(key) value=(value);
            }
            input type="search" name="q" value=[address.get("q")]
                placeholder=(label) aria-label=(label)
                autocapitalize="off" spellcheck="false";
            button { "Filter" }
        }
    }
}
