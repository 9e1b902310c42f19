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

/// Serve the store as a private Hugging Face Hub, with web pages to browse it
///
/// Set HF_ENDPOINT to the server's address, such as http://127.0.0.1:8080, and `from_pretrained`
/// and `hf download` get their models from the store. As the revision, clients can ask for a tag,
/// an id, or `main` for the latest. Open the same address in a browser to look at the models.
///
/// By default the server is read-only, and only this machine can reach it. It runs until you press
/// Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    /// The address and port to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: String,

    /// Require the token in this file, which clients send as HF_TOKEN [default:
    /// $SHARDSTORE_SERVE_TOKEN, or none]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Accept the tokens listed in this file. Each line is `NAME TOKEN read|write[,upstream]
    /// [PREFIX]...`, where the prefixes limit the token to models whose names start with them
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,

    /// Let anyone who can connect read every model without a token, even from other machines
    #[arg(long)]
    allow_anonymous: bool,

    /// Accept uploads from clients that have a write token, and store each as a revision
    #[arg(long)]
    allow_uploads: bool,

    /// The size limit for one upload, and for all unfinished uploads of one token
    #[arg(long, value_name = "SIZE", default_value = "500GB", value_parser = parse_size)]
    max_upload_size: u64,

    /// When a client asks for a model that the store lacks, import it from this Hub, such as
    /// https://huggingface.co
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,

    /// With --upstream, do not import the files that match
    #[arg(long, value_name = "GLOB", requires = "upstream")]
    upstream_exclude: Vec<String>,

    /// With --upstream, refuse models that are larger than this
    #[arg(long, value_name = "SIZE", default_value = "500GB", value_parser = parse_size)]
    max_fetch_size: u64,

    /// Where to keep uploads and downloads until they are stored [default: in shardstore's cache
    /// folder]
    #[arg(long, value_name = "FOLDER")]
    staging_dir: Option<PathBuf>,

    /// The address that clients use, if the server is behind a proxy
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,

    /// Add a line of JSON to this file for each request; `-` is stderr
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,

    /// How long to let transfers finish after Ctrl-C or SIGTERM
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
        Error::Exposed { .. } => Some(
            "require a token with --tokens, --token-file or SHARDSTORE_SERVE_TOKEN, or let anyone read with --allow-anonymous",
        ),
        Error::NoWriter => Some("give --tokens a file with a line like `alice TOKEN write`"),
        _ => None,
    };
    failure(error, hint.map(Into::into))
}
