//! Connects a store to the Hugging Face Hub, in both directions.
//!
//! [`import`] makes a revision from a repo on the Hub or in its local cache. A [`Server`] answers
//! the Hub's routes from a store, so that unmodified clients load its revisions and upload new ones.
//!
//! Calls block and never touch the terminal. They read [`HubSettings`] instead of the environment,
//! except that the HTTP client finds proxies and certificates by itself.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use shardstore::{Observer, Settings, Store};
//! use shardstore_hub::{HubSettings, ImportOptions, ServeOptions, Server, import};
//!
//! struct Quiet;
//! impl Observer for Quiet {}
//!
//! let store = Store::open("models", &Settings::default())?;
//! let hub = HubSettings::from_variables(std::env::vars_os());
//! import(&store, "openai-community/gpt2", &ImportOptions::default(), &hub, Arc::new(Quiet))?;
//!
//! let server = Server::bind(&store, "127.0.0.1:8080", &ServeOptions::default())?;
//! server.run(Arc::new(Quiet), |failure| eprintln!("{failure}"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod digest;
mod error;
mod import;
mod pages;
mod serve;
mod settings;
mod wire;

pub use self::cache::{ToCacheOptions, ToCacheReport, checkout_to_cache};
pub use self::error::{Error, Result};
pub use self::import::{
    CacheImportReport, ImportOptions, ImportReport, ImportedSnapshot, UnimportedSnapshot, import,
    import_cache,
};
pub use self::serve::{ServeOptions, Server, Tokens};
pub use self::settings::{HubSettings, Token};
