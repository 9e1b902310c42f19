//! The address of a page: read from a request, and written into links.

use std::collections::BTreeMap;
use std::fmt;

use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use maud::Render;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use shardstore::{Id, Revision};
use url::form_urlencoded;

use crate::wire;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// Names that the server's other routes begin with.
const TAKEN: [&str; 3] = ["api", "healthz", "metrics"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tab {
    Overview,
    Files,
    Tensors,
    Revisions,
    Tags,
    Compare,
    Drift,
}

impl Tab {
    pub const ALL: [Self; 7] = [
        Self::Overview,
        Self::Files,
        Self::Tensors,
        Self::Revisions,
        Self::Tags,
        Self::Compare,
        Self::Drift,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Files => "Files",
            Self::Tensors => "Tensors",
            Self::Revisions => "Revisions",
            Self::Tags => "Tags",
            Self::Compare => "Compare",
            Self::Drift => "Drift",
        }
    }
}

/// `/`, or `/{model}/-/{tab}`. No part of a model's name or of a tag is a lone `-`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Address {
    pub model: String,
    /// Absent for the front page.
    pub tab: Option<Tab>,
    query: BTreeMap<String, String>,
}

impl Address {
    pub fn new(model: &str, tab: Tab) -> Self {
        Self { model: model.into(), tab: Some(tab), query: BTreeMap::new() }
    }

    pub fn of_revision(model: &str, revision: Id) -> Self {
        Self::new(model, Tab::Files).with("rev", revision.short())
    }

    /// `None` if the request is for something other than a page.
    pub fn of(request: &Parts) -> Option<Self> {
        let accepted = request.headers.get(ACCEPT).and_then(|accepted| accepted.to_str().ok());
        let is_browser = accepted.is_some_and(|accepted| accepted.contains("text/html"));
        let mut address = Self::of_path(request.uri.path(), is_browser)?;
        let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let pairs = pairs.map(|(key, value)| (key.into_owned(), value.trim().to_owned()));
        address.query.extend(pairs.filter(|(_, value)| !value.is_empty()));
        Some(address)
    }

    /// A browser may also use the addresses that the Hub has for a model and its commits.
    fn of_path(path: &str, is_browser: bool) -> Option<Self> {
        let parts = path.split('/').filter(|part| !part.is_empty());
        let parts: Vec<_> =
            parts.map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
        let parts: Vec<&str> = parts.iter().map(|part| &**part).collect();
        let of_model = |model: &[&str], tab| {
            Some(model.join("/")).filter(|it| wire::is_repo_name(it)).map(|it| Self::new(&it, tab))
        };
        match &parts[..] {
            [model @ .., "-", tab] => of_model(
                model,
                Tab::ALL.into_iter().find(|it| it.title().eq_ignore_ascii_case(tab))?,
            ),
            _ if !is_browser => None,
            [] => Some(Self::default()),
            ["api", ..] | [_, "resolve", _, _, ..] => None,
            [model @ .., "commit" | "tree", revision] if !model.is_empty() => {
                Some(of_model(model, Tab::Files)?.with("rev", revision))
            }
            model => of_model(model, Tab::Overview),
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.query.get(key).map(String::as_str)
    }

    /// An empty value takes the key away.
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        match value.to_string() {
            value if value.is_empty() => self.query.remove(key),
            value => self.query.insert(key.into(), value),
        };
        self
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.query.iter()
    }

    pub fn without_query(&self) -> Self {
        Self { query: BTreeMap::new(), ..self.clone() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.model)?;
        let is_taken = self.model.split('/').next().is_some_and(|first| TAKEN.contains(&first));
        if let Some(tab) = self.tab.filter(|tab| *tab != Tab::Overview || is_taken) {
            write!(f, "/-/{}", tab.title().to_ascii_lowercase())?;
        }
        match form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.query).finish() {
            query if query.is_empty() => Ok(()),
            query => write!(f, "?{query}"),
        }
    }
}

impl Render for Address {
    fn render_to(&self, out: &mut String) {
        self.to_string().render_to(out);
    }
}

/// Where clients download the file at `path`.
pub(super) fn download(revision: &Revision, path: &str) -> String {
    let path = utf8_percent_encode(path, IN_PATH);
    format!("/{}/resolve/{:.40}/{path}", revision.model(), revision.id())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_take_no_address_from_clients() {
        let read = |path, is_browser| Address::of_path(path, is_browser).map(|it| it.to_string());
        assert_eq!(read("/a/b/-/drift", false).as_deref(), Some("/a/b/-/drift"));
        assert_eq!(read("/api/-/overview", false).as_deref(), Some("/api/-/overview"));
        assert_eq!(read("/a/tree/r%2F1/", true).as_deref(), Some("/a/-/files?rev=r%2F1"));
        assert_eq!(read("/a/commit", true).as_deref(), Some("/a/commit"));
        for path in ["/", "/a/b", "/a/b/commit/main"] {
            assert!(read(path, true).is_some() && read(path, false).is_none(), "{path}");
        }
        for path in
            ["/api/models", "/a/resolve/tree/x", "/a/resolve/main/-/files", "/%2Fa.com/-/tags"]
        {
            assert_eq!(read(path, true), None, "{path}");
        }
    }
}
