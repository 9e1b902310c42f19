//! HTML that needs nothing from anywhere else, and runs no script but its own.

pub mod changes;
pub mod grid;
pub mod report;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

const STYLE: &str = include_str!("style.css");

/// The style and the script that a kind of page carries.
pub struct Assets {
    style: String,
    script: &'static str,
    /// A Content-Security-Policy that allows these two by their hashes, and nothing else.
    pub policy: String,
}

impl Assets {
    pub fn new(more_style: &str, script: &'static str) -> Self {
        let style = format!("{STYLE}{more_style}");
        let [style_hash, script_hash] =
            [&style, script].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
        let policy = format!(
            "default-src 'none'; base-uri 'none'; \
             style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'"
        );
        Self { style, script, policy }
    }

    pub fn document(&self, title: &str, head: Markup, body: Markup) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    (head)
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (crate::text::escape(title)) }
                    style { (PreEscaped(&self.style)) }
                }
                body { (body) script { (PreEscaped(self.script)) } }
            }
        }
    }
}

/// A name or a path, which may wrap after its dots.
pub fn name(text: &str) -> Markup {
    let text = crate::text::escape(text);
    html! {
        @for (at, part) in text.split_inclusive('.').enumerate() {
            @if at > 0 { wbr; }
            (part)
        }
    }
}
