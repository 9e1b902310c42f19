//! From the providers' usual settings to a client.

use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use super::aws::{Keys, Setup};
use super::failure::{Failure, Kind};
use super::line::Line;
use crate::{Error, Result};

/// With the pauses between them, this many attempts outlast about 20 s of faults.
const ATTEMPTS: usize = 10;

pub(super) struct Client {
    pub objects: Arc<dyn ObjectStore>,
    pub line: Line,
    /// For S3, unless the settings hold the keys themselves.
    pub keys: Option<Arc<Keys>>,
    /// How often a request is tried.
    pub attempts: usize,
    /// The server's address, unless it is the provider's own.
    pub endpoint: Option<String>,
    secrets: Vec<String>,
}

/// A builder with the settings that belong to one provider, by the prefix of their names.
macro_rules! builder {
    ($builder:ty, $url:expr, $line:expr, $options:expr, $values:expr, $prefix:literal) => {{
        // The client's own retries are turned off, because they skip deletions, conditional writes
        // and interrupted listings.
        let mut builder = <$builder>::new()
            .with_url($url)
            .with_http_connector($line.clone())
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_client_options($options.with_timeout_disabled());
        for (name, value) in $values.iter().filter(|(name, _)| name.starts_with($prefix)) {
            if let Ok(key) = name.to_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        builder
    }};
}

impl Client {
    pub fn new(
        location: &str,
        (scheme, bucket): (&str, &str),
        settings: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let given = settings.iter().filter(|(_, value)| !value.trim().is_empty());
        let values: BTreeMap<_, _> =
            given.map(|(name, value)| (name.to_uppercase(), value.trim().to_owned())).collect();
        let (url, line, options) =
            (format!("{scheme}://{bucket}"), Line::default(), ClientOptions::new());
        let (mut keys, mut attempts, mut endpoint) = (None, ATTEMPTS, None);
        let objects = match scheme {
            "gs" => builder!(GoogleCloudStorageBuilder, url, line, options, values, "GOOGLE_")
                .build()
                .map(shared),
            "az" => builder!(MicrosoftAzureBuilder, url, line, options, values, "AZURE_")
                .build()
                .map(shared),
            _ => {
                let setup = Setup::new(bucket, &values)?;
                (keys, attempts, endpoint) =
                    (setup.keys, setup.attempts.unwrap_or(ATTEMPTS), setup.endpoint);
                let builder =
                    builder!(AmazonS3Builder, url, line, setup.options, setup.values, "AWS_");
                match keys.clone() {
                    Some(keys) => builder.with_credentials(keys).build().map(shared),
                    None => builder.build().map(shared),
                }
            }
        };
        let is_secret = |name: &str| {
            ["SECRET", "TOKEN", "KEY"].iter().any(|it| name.contains(it))
                && !name.ends_with("_FILE")
        };
        let secrets = values.into_iter().filter(|(name, _)| is_secret(name)).map(|it| it.1);
        let secrets: Vec<String> = secrets.filter(|secret| secret.len() >= 6).collect();
        let objects = objects
            .map_err(|e| Error::invalid("store", location, redact(e.to_string(), &secrets)))?;
        Ok(Self { objects, line, keys, attempts, endpoint, secrets })
    }

    /// The cause, with no secret in it.
    pub fn explain(&self, failure: &Failure) -> String {
        let detail = match (failure.kind, &self.endpoint) {
            (Kind::Denied | Kind::Expired | Kind::NoKeys | Kind::KeysFailed, _) | (_, None) => {
                failure.detail.clone()
            }
            (_, Some(endpoint)) => format!("{endpoint}: {}", failure.detail),
        };
        redact(detail, &self.secrets)
    }
}

fn shared(client: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(client)
}

fn redact(text: String, secrets: &[String]) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
}
