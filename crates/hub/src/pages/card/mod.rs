//! A model's card, which is someone else's Markdown and HTML.

mod cost;

use std::borrow::Cow;

use maud::{Markup, PreEscaped, html};
use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use shardstore::{Id, Revision};
use url::Url;

use self::cost::is_cheap_to_parse;
use super::jobs::{Jobs, Outcome};
use super::{Visit, address, frame};

const PATH: &str = "README.md";
const LONGEST_CARD: u64 = 1 << 20;
/// Keeps a card's ids apart from the page's own.
const ID_PREFIX: &str = "card-";
/// Relative addresses are resolved against this placeholder. It is never requested.
const OWN_ORIGIN: &str = "https://card.invalid";
/// The picture types that a browser displays even when they are served as plain bytes. SVG is not
/// one.
const PICTURES: [&str; 6] = ["png", "jpg", "jpeg", "gif", "webp", "avif"];

pub(super) type Work = Jobs<(String, Id), Card>;

pub(super) struct Card(Markup);

impl Outcome for Card {
    const WORKERS: usize = 2;
    const ROOM: usize = 32 << 20;

    fn weight(&self) -> usize {
        self.0.0.len()
    }
}

pub(super) fn show(visit: &Visit, revision: &Revision) -> Markup {
    let Some(file) = revision.files().iter().find(|file| file.path.eq_ignore_ascii_case(PATH))
    else {
        return html! {
            p.empty { "This revision has no " code { (PATH) } ", so there is no card." }
        };
    };
    let (key, path, source) =
        ((revision.model().into(), revision.id()), file.path.clone(), revision.clone());
    let job = visit.pages.cards.ask(key, visit.view.store(), move |store, _| {
        let mut bytes = Vec::new();
        store.snapshot(&source)?.read_file(&path, ..LONGEST_CARD, &mut bytes)?;
        Ok(Card(render(&String::from_utf8_lossy(&bytes), source)))
    });
    html! {
        (frame::once_done(visit, &job, "Reading the card", |card| card.0.clone()))
        @if file.size > LONGEST_CARD {
            p.empty {
                "The card is too long to show in full. " a href=(address::download(revision, &file.path)) download {
                    "Download all of it."
                }
            }
        }
    }
}

fn render(text: &str, revision: Revision) -> Markup {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (metadata, markdown) =
        match text.strip_prefix("---\n").and_then(|it| it.split_once("\n---\n")) {
            Some((metadata, markdown)) => (Some(metadata), markdown),
            None => (None, &*text),
        };
    let unclean = to_html(markdown);
    html! {
        @if let Some(metadata) = metadata {
            details.metadata { summary { "Metadata" } pre tabindex="0" { (metadata) } }
        }
        article.card {
            @if is_cheap_to_parse(&unclean) {
                (PreEscaped(clean(&unclean, revision)))
            } @else { pre { (markdown) } }
        }
    }
}

/// Headings get the ids that a card's table of contents expects.
fn to_html(markdown: &str) -> String {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_FOOTNOTES
        | Options::ENABLE_GFM;
    let mut events = Vec::from_iter(Parser::new_ext(markdown, options));
    let mut open: Option<(usize, String)> = None;
    for at in 0..events.len() {
        match (&events[at], &mut open) {
            (Event::Start(Tag::Heading { .. }), _) => open = Some((at, String::new())),
            (Event::Text(text) | Event::Code(text), Some((_, words))) => words.push_str(text),
            (Event::End(TagEnd::Heading(_)), _) => {
                if let Some((start, words)) = open.take()
                    && let Event::Start(Tag::Heading { id, .. }) = &mut events[start]
                {
                    let mut slug = words.to_lowercase().replace(' ', "-");
                    slug.retain(|c| c.is_alphanumeric() || "-_".contains(c));
                    *id = Some(slug.into());
                }
            }
            _ => {}
        }
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    html
}

fn clean(html: &str, revision: Revision) -> String {
    ammonia::Builder::default()
        .rm_tags(["area", "map", "nav", "header", "footer", "aside", "article", "time"])
        .add_generic_attributes(["id", "align"])
        .id_prefix(Some(ID_PREFIX))
        .attribute_filter(move |_, attribute, value| match attribute {
            "src" => picture(&revision, value).map(Cow::Owned),
            "href" => link(&revision, value).map(Cow::Owned),
            _ => Some(value.into()),
        })
        .clean(html)
        .to_string()
}

/// The path of one of the revision's own files, or else the whole address.
fn resolve(address: &str) -> Option<Result<String, Url>> {
    let url = Url::parse(OWN_ORIGIN).ok()?.join(address).ok()?;
    Some(match url.origin().ascii_serialization() == OWN_ORIGIN {
        true => Ok(percent_decode_str(&url.path()[1..]).decode_utf8().ok()?.into_owned()),
        false => Err(url),
    })
}

/// The address for a picture that is one of the revision's own files. Any other picture loses its
/// source, so only its description shows.
fn picture(revision: &Revision, address: &str) -> Option<String> {
    let path = resolve(address)?.ok()?;
    let is_picture = PICTURES.contains(&&*path.rsplit('.').next()?.to_ascii_lowercase());
    own_file(revision, &path).filter(|_| is_picture)
}

fn link(revision: &Revision, address: &str) -> Option<String> {
    if let Some(id) = address.strip_prefix('#') {
        return Some(format!("#{ID_PREFIX}{id}"));
    }
    match resolve(address)? {
        Ok(path) => own_file(revision, &path),
        Err(url) => ["http", "https", "mailto"].contains(&url.scheme()).then(|| url.into()),
    }
}

fn own_file(revision: &Revision, path: &str) -> Option<String> {
    let found = revision.files().binary_search_by(|file| file.path.as_str().cmp(path));
    found.is_ok().then(|| address::download(revision, path))
}
