use std::path::PathBuf;

use serde_json::json;
use shardstore_hub::{Error, ServeOptions, Server, Token, Tokens};

use super::import::failure;
use crate::context::Context;
use crate::failure::{Failure, Outcome, Status};
use crate::page::Page;

/// Memory grows with each thread, and a server stays up beside other work.
const MAX_DEFAULT_THREADS: usize = 8;

/// Serve the store as a read-only Hugging Face Hub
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

    /// Listen beyond loopback without a token, so that whoever can connect can read every model
    #[arg(long)]
    allow_anonymous: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = ServeOptions::default();
        options.allow_anonymous = self.allow_anonymous;
        options.token = match self.token_file {
            Some(file) => Some(Token::read(&file).map_err(explain)?),
            None => std::env::var_os("SHARDSTORE_SERVE_TOKEN")
                .map(|token| Token::new(&token.to_string_lossy())),
        };
        if let Some(file) = &self.tokens {
            options.tokens = Tokens::read(file).map_err(explain)?;
        }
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
            let token = if options.token.is_some() { " and HF_TOKEN" } else { "" };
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
            Some("give --token-file or SHARDSTORE_SERVE_TOKEN, or else --allow-anonymous")
        }
        _ => None,
    };
    failure(error, hint.map(Into::into))
}
