use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use shardstore_hub::{Error, HubSettings, ServeOptions, Server, Token, Tokens};

use super::import::failure;
use crate::context::Context;
use crate::failure::{Failure, Outcome, Status};
use crate::page::Page;
use crate::units::{parse_duration, parse_size};

/// Memory grows with each thread, and a server stays up beside other work.
const MAX_DEFAULT_THREADS: usize = 8;

/// Serve the store as a Hugging Face Hub
///
/// Point a client's HF_ENDPOINT at it. Its revisions are tags, ids, and `main` for the latest.
#[derive(clap::Args)]
pub struct Args {
    /// The address and port; port 0 takes any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,

    /// Require the bearer token in this file [default: $SHARDSTORE_SERVE_TOKEN, or none]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Admit the tokens in this file, a line for each: NAME TOKEN read|write[,upstream] [PREFIX]...
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,

    /// Let whoever can connect read every model without a token, even beyond loopback
    #[arg(long)]
    allow_anonymous: bool,

    /// Make revisions from what the bearers of write tokens upload
    #[arg(long)]
    allow_uploads: bool,

    /// The most that one upload may hold, and that one token may have awaiting its commit
    #[arg(long, value_name = "SIZE", default_value = "500GB", value_parser = parse_size)]
    max_upload_size: u64,

    /// Fetch models that the store lacks from this Hub, such as https://huggingface.co
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,

    /// Leave out the upstream's files that match
    #[arg(long, value_name = "GLOB", requires = "upstream")]
    upstream_exclude: Vec<String>,

    /// Fetch no model that is larger
    #[arg(long, value_name = "SIZE", default_value = "500GB", value_parser = parse_size)]
    max_fetch_size: u64,

    /// Where uploads and fetched files wait to be stored [default: in the cache folder]
    #[arg(long, value_name = "FOLDER")]
    staging_dir: Option<PathBuf>,

    /// The address by which clients reach the server, if a proxy hides it
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,

    /// Add a line of JSON to this file for each request; `-` is stderr
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,

    /// How long transfers may go on after Ctrl-C or SIGTERM
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_duration)]
    grace: Duration,
}

impl Args {
    fn options(&self, context: &Context) -> shardstore_hub::Result<ServeOptions> {
        let mut options = ServeOptions::default();
        options.token = match &self.token_file {
            Some(file) => Some(Token::read(file)?),
            None => std::env::var_os("SHARDSTORE_SERVE_TOKEN")
                .map(|token| Token::new(&token.to_string_lossy())),
        };
        options.tokens = self.tokens.as_deref().map(Tokens::read).transpose()?.unwrap_or_default();
        options.allow_anonymous = self.allow_anonymous;
        options.allow_uploads = self.allow_uploads;
        options.max_upload_bytes = self.max_upload_size;
        options.upstream = self.upstream.clone().map(|endpoint| {
            let mut hub = HubSettings::from_variables(std::env::vars_os());
            (hub.endpoint, hub.offline) = (endpoint, false);
            hub
        });
        options.upstream_exclude = self.upstream_exclude.clone();
        options.max_fetch_bytes = self.max_fetch_size;
        options.staging_dir = (self.staging_dir.clone())
            .or_else(|| context.settings.cache_dir.as_ref().map(|cache| cache.join("downloads")));
        options.public_url = self.public_url.clone();
        options.access_log = self.access_log.clone();
        options.grace = self.grace;
        Ok(options)
    }

    pub fn run(self, context: &Context) -> Outcome {
        let options = self.options(context).map_err(explain)?;
        let mut settings = context.settings.clone();
        if settings.threads == 0 {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            settings.threads = cores.min(MAX_DEFAULT_THREADS);
        }
        let store = Context { settings, progress: context.progress.clone(), ..*context }.store()?;
        let server = Server::bind(&store, &self.listen, &options).map_err(explain)?;
        let url = format!("http://{}", server.address());
        context.print(&json!({ "url": url, "store": store.location() }), |page| {
            page.line(format!("Serving {} at {url}", store.location()));
            let has_tokens = options.token.is_some() || self.tokens.is_some();
            let token = if has_tokens { " and HF_TOKEN" } else { "" };
            page.line(format!("Set HF_ENDPOINT{token} in clients. Ctrl-C stops it."));
        })?;
        let warn = |error: &shardstore::Error| {
            _ = Page::write(std::io::stderr().lock(), |page| {
                page.line(format!("warning: a request failed: {error}"));
            });
        };
        server.run(context.progress.clone(), warn).map_err(explain)?;
        Ok(Status::Done)
    }
}

fn explain(error: Error) -> Failure {
    let hint = match error {
        Error::Listen { .. } => Some("give --listen a free address and port, like 127.0.0.1:8081"),
        Error::Exposed { .. } => {
            Some("give --tokens, --token-file or SHARDSTORE_SERVE_TOKEN, or else --allow-anonymous")
        }
        Error::NoWriter => Some("give --tokens a file with a line like `alice TOKEN write`"),
        _ => None,
    };
    failure(error, hint.map(Into::into))
}
