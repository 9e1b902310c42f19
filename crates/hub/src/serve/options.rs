//! What a server offers, and to whom.

use std::path::PathBuf;
use std::time::Duration;

use shardstore::Globs;

use super::Tokens;
use crate::{HubSettings, Token};

const DEFAULT_MAX_BYTES: u64 = 500_000_000_000;

/// Who may use a [`Server`](super::Server), and for what.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServeOptions {
    /// Answer only requests that have this token. It may read every model.
    pub token: Option<Token>,
    /// Also answer requests that have one of these tokens, within that token's rights.
    pub tokens: Tokens,
    /// Let anyone read without a token, even on an address other than loopback, or when `tokens`
    /// are set. It has no effect if `token` is set.
    pub allow_anonymous: bool,
    /// Accept uploads from holders of write tokens, and make revisions from them.
    pub allow_uploads: bool,
    /// The size limit for one upload. It also limits the uploaded bytes that one user may have
    /// waiting for a commit.
    pub max_upload_bytes: u64,
    /// Fetch the models that the store lacks from this Hub. Its token is used only for clients
    /// that have the right `upstream`.
    pub upstream: Option<HubSettings>,
    /// Files of the upstream's models to leave out.
    pub upstream_exclude: Vec<String>,
    /// The size of the largest model that is fetched.
    pub max_fetch_bytes: u64,
    /// Where uploads and fetched files wait. By default the system's temporary folder.
    pub staging_dir: Option<PathBuf>,
    /// The address by which clients reach the server, if a proxy hides it.
    pub public_url: Option<String>,
    /// A file to which a line of JSON is added for each request. `-` stands for stderr.
    pub access_log: Option<PathBuf>,
    /// How long transfers may go on once the server is told to stop.
    pub grace: Duration,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            token: None,
            tokens: Tokens::default(),
            allow_anonymous: false,
            allow_uploads: false,
            max_upload_bytes: DEFAULT_MAX_BYTES,
            upstream: None,
            upstream_exclude: Vec::new(),
            max_fetch_bytes: DEFAULT_MAX_BYTES,
            staging_dir: None,
            public_url: None,
            access_log: None,
            grace: Duration::from_secs(3),
        }
    }
}

impl ServeOptions {
    pub(super) fn excluded(&self) -> shardstore::Result<Globs> {
        Globs::new(self.upstream_exclude.clone())
    }
}
