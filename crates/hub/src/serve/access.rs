//! Who is making a request, and what they may do.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use axum::http::Method;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use crate::error::IoContext;
use crate::{Error, Result, Token, wire};

/// What the holder of one token may do. The default has no name, and may read every model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    name: Option<String>,
    /// Whether the request had none of the server's tokens.
    pub is_anonymous: bool,
    pub may_write: bool,
    /// Whether the server uses its own upstream token for this client. Only such clients see the
    /// revisions that were fetched with it.
    pub may_borrow: bool,
    /// The prefixes of the model names that may be used. If there are none, all may be.
    prefixes: Vec<String>,
}

impl Access {
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn covers_everything(&self) -> bool {
        self.prefixes.is_empty()
    }

    /// A prefix without a slash is a whole part of a name, so `team` does not cover `team-b/m`.
    pub fn covers(&self, model: &str) -> bool {
        let fits = |prefix: &String| match prefix.contains('/') {
            true => model.starts_with(prefix),
            false => model.split('/').next() == Some(prefix),
        };
        self.covers_everything() || self.prefixes.iter().any(fits)
    }

    /// Where a new model goes whose name has only one part.
    pub fn namespace(&self) -> Option<&str> {
        self.prefixes.first().and_then(|prefix| prefix.split('/').next()).or(self.name())
    }
}

/// Named tokens, each with its rights. Only the tokens' hashes are kept in memory.
#[derive(Clone, Default)]
pub struct Tokens(HashMap<[u8; 32], Arc<Access>>);

impl Tokens {
    /// Reads a file in the form that [`Self::parse`] takes.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&std::fs::read_to_string(path).at("read", path)?)
    }

    /// Takes a line for each token: `NAME TOKEN RIGHTS [PREFIX]...`. `#` begins a comment.
    ///
    /// The token may be given as `sha256:` and its hash. The rights are `read`, or `write`, which
    /// includes reading. Adding `,upstream` lets the server use its own upstream token for this
    /// client. With prefixes, the token gives access only to models whose names begin with one of
    /// them.
    pub fn parse(text: &str) -> Result<Self> {
        let mut tokens = HashMap::new();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            let words: Vec<&str> = words.collect();
            // The error quotes no word of the line, since any of them may be a token in the wrong
            // place.
            let invalid = |reason| Error::invalid("the tokens' line", number, reason);
            if !words.is_empty() {
                let (hash, access) = parse_line(&words).map_err(invalid)?;
                if tokens.insert(hash, Arc::new(access)).is_some() {
                    return Err(invalid("an earlier line has the same token"));
                }
            }
        }
        match tokens.is_empty() {
            true => Err(Error::invalid("the list of tokens", "", "it has none")),
            false => Ok(Self(tokens)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_writer(&self) -> bool {
        self.0.values().any(|access| access.may_write)
    }
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.values()).finish()
    }
}

fn parse_line(words: &[&str]) -> Result<([u8; 32], Access), &'static str> {
    let [name, token, rights, prefixes @ ..] = words else {
        return Err("it must look like `NAME TOKEN read` or `NAME TOKEN write PREFIX`");
    };
    let hash = match token.strip_prefix("sha256:") {
        Some(hash) => (hex::decode(hash).ok().and_then(|hash| hash.try_into().ok()))
            .ok_or("`sha256:` must be followed by 64 hex digits")?,
        None if token.is_ascii() => Sha256::digest(token).into(),
        None => return Err("a token must be ASCII"),
    };
    let level = rights.strip_suffix(",upstream").unwrap_or(rights);
    if !["read", "write"].contains(&level) {
        return Err("its third word must be `read` or `write`, which `,upstream` may follow");
    }
    if !prefixes.iter().all(|it| wire::is_repo_name(it.strip_suffix('/').unwrap_or(it))) {
        return Err("a prefix must look like `org/` or `org/start-of-name`, without `*`");
    }
    let access = Access {
        name: Some((*name).into()),
        is_anonymous: false,
        may_write: level == "write",
        may_borrow: level != *rights,
        prefixes: prefixes.iter().map(|prefix| (*prefix).into()).collect(),
    };
    Ok((hash, access))
}

/// Decides which requests are admitted. It compares hashes, so that timing reveals nothing about a
/// token.
pub(super) struct Gate {
    tokens: Tokens,
    anonymous: Option<Arc<Access>>,
}

impl Gate {
    /// The `lone` token has no name, and reads every model.
    pub fn new(lone: Option<&Token>, named: &Tokens, allow_anonymous: bool) -> Result<Self> {
        let mut tokens = named.clone();
        if let Some(lone) = lone {
            tokens.0.entry(Sha256::digest(lone.secret()?).into()).or_default();
        }
        let is_open = tokens.is_empty() || (allow_anonymous && lone.is_none());
        let anonymous = is_open.then(|| Access { is_anonymous: true, ..Access::default() }.into());
        Ok(Self { tokens, anonymous })
    }

    pub fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    /// Whether anyone may read.
    pub fn is_open(&self) -> bool {
        self.anonymous.is_some()
    }

    /// An open server ignores a wrong token, because clients automatically send their token for the
    /// real Hub.
    pub fn admit(&self, request: &Parts) -> Option<Arc<Access>> {
        let hash = shown_token(request).map(|token| <[u8; 32]>::from(Sha256::digest(token)));
        hash.and_then(|hash| self.tokens.0.get(&hash)).or(self.anonymous.as_ref()).cloned()
    }
}

fn shown_token(request: &Parts) -> Option<String> {
    let (scheme, value) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(value.trim().into()),
        // Basic auth counts only for reads. A browser sends it automatically, even when another
        // site makes it post a form.
        "basic" if matches!(request.method, Method::GET | Method::HEAD) => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
            let (user, password) = pair.split_once(':')?;
            Some(if password.is_empty() { user } else { password }.trim().into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_where_a_reader_would_think() {
        let (_, access) = parse_line(&["a", "t", "read", "team", "org/llama-"]).unwrap();
        for model in ["team", "team/m", "org/llama-3"] {
            assert!(access.covers(model), "{model}");
        }
        for model in ["team-b/m", "Team/m", "org/llama", "org", "x/team"] {
            assert!(!access.covers(model), "{model}");
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_and_never_quoted() {
        let saved = "\u{feff}# team\r\n\r\nann\ts3cret  write,upstream a/ # lead\r\n";
        assert!(Tokens::parse(saved).unwrap().has_writer());
        for line in ["s3cret", "b read s3cret", "b x read a/*", "b s3cret read", "b sha256:1 read"]
        {
            let error = Tokens::parse(&format!("{saved}{line}")).unwrap_err().to_string();
            assert!(error.contains("`4`") && !error.contains("s3cret"), "{error}");
        }
    }
}
