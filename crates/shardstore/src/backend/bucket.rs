//! A store in an object store. Async begins and ends in this file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{
    BackoffConfig, GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig,
};
use tokio::runtime::Runtime;

use super::{Backend, IfPresent, Object};
use crate::{Error, Result};

pub(crate) struct Bucket {
    location: String,
    prefix: String,
    client: Arc<dyn ObjectStore>,
    secrets: Vec<String>,
    /// `None` only while dropping.
    runtime: Option<Runtime>,
}

/// Applies the settings that belong to one provider, by the prefix of their names.
macro_rules! build {
    ($builder:ty, $url:expr, $settings:expr, $prefix:literal) => {{
        let mut builder = <$builder>::new().with_url($url).with_retry(retries());
        for (name, value) in $settings.iter().filter(|(name, _)| name.starts_with($prefix)) {
            if let Ok(key) = name.parse() {
                builder = builder.with_config(key, value);
            }
        }
        builder.build().map(|client| Arc::new(client) as Arc<dyn ObjectStore>)
    }};
}

impl Bucket {
    /// `settings` are named like the providers' environment variables.
    pub fn open(location: &str, settings: &BTreeMap<String, String>) -> Result<Self> {
        let invalid = |reason: &str| Error::invalid("store", location, reason);
        let (scheme, rest) = location.split_once("://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains(['@', ':']) {
            let reason = "give keys and the endpoint in the environment, not in the address";
            return Err(Error::invalid("store", format!("{scheme}://..."), reason));
        }
        if bucket.is_empty() {
            return Err(invalid("it names no bucket"));
        }
        let prefix = Path::parse(prefix).map_err(|e| invalid(&e.to_string()))?.to_string();
        let (url, settings) = (format!("{scheme}://{bucket}"), complete(settings)?);
        let client = match scheme {
            "s3" => build!(AmazonS3Builder, url, settings, "aws_"),
            "gs" => build!(GoogleCloudStorageBuilder, url, settings, "google_"),
            "az" => build!(MicrosoftAzureBuilder, url, settings, "azure_"),
            _ => return Err(invalid("a store is a folder, or begins with s3://, gs:// or az://")),
        };
        let is_secret = |name: &str| ["secret", "token", "key"].iter().any(|it| name.contains(it));
        let secrets = settings.into_iter().filter(|(name, _)| is_secret(name)).map(|it| it.1);
        let secrets: Vec<String> = secrets.filter(|secret| secret.len() >= 6).collect();
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        Ok(Self {
            location: location.to_owned(),
            prefix,
            client: client.map_err(|e| invalid(&redact(e.to_string(), &secrets)))?,
            secrets,
            runtime: Some(runtime.map_err(|e| Error::io("start a client for", location, e))?),
        })
    }

    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(format!("{}/{key}", self.prefix)).map_err(|e| Error::invalid("key", key, e))
    }

    /// `None` when the object, but not the bucket, is missing.
    fn run<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let runtime = self.runtime.as_ref().expect("the runtime lives as long as the bucket");
        let error = match runtime.block_on(request) {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        let (location, text) = (self.location.clone(), describe(&error));
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
        let code = code.map(|(code, _)| code);
        // A server's XML can quote the request, signature and all, so only its code is shown.
        let summary = text.split('<').next().unwrap_or_default().trim_end_matches([' ', ':', '\n']);
        let denied = matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
            || text.contains("403 Forbidden");
        match code {
            Some("NoSuchBucket" | "ContainerNotFound") => Err(Error::NoBucket { location }),
            _ if matches!(error, NotFound { .. }) => Ok(None),
            _ if denied => {
                let detail = redact(code.unwrap_or("access denied").to_owned(), &self.secrets);
                Err(Error::AccessDenied { location, detail })
            }
            _ => {
                let detail = [summary].into_iter().chain(code).collect::<Vec<_>>().join(": ");
                Err(Error::Bucket { location, detail: redact(detail, &self.secrets) })
            }
        }
    }

    fn key_of(&self, path: &Path) -> String {
        let path = path.as_ref();
        path.strip_prefix(&self.prefix).unwrap_or(path).trim_start_matches('/').to_owned()
    }
}

impl Backend for Bucket {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let path = self.path(key)?;
        self.run(async {
            if range.as_ref().is_some_and(Range::is_empty) {
                return self.client.head(&path).await.map(|_| Bytes::new());
            }
            match self.client.get_opts(&path, GetOptions::new().with_range(range)).await {
                Ok(response) => response.bytes().await,
                Err(error) if describe(&error).contains("416 Range Not") => Ok(Bytes::new()),
                Err(error) => Err(error),
            }
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let found = self.client.list(Some(&self.path(folder)?));
        let found = found.map_ok(|it| Object { key: self.key_of(&it.location), size: it.size });
        Ok(self.run(found.try_collect())?.unwrap_or_default())
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.path(folder)?;
        let Some(found) = self.run(self.client.list_with_delimiter(Some(&path)))? else {
            return Ok(Vec::new());
        };
        let paths = found.common_prefixes.iter().chain(found.objects.iter().map(|it| &it.location));
        Ok(paths.filter(|it| **it != path).filter_map(Path::filename).map(Into::into).collect())
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        let path = self.path(key)?;
        let mode = match if_present {
            IfPresent::Keep => PutMode::Create,
            IfPresent::Replace => PutMode::Overwrite,
        };
        let payload = PutPayload::from_iter(parts.iter().cloned());
        let written = self.run(async {
            match self.client.put_opts(&path, payload, mode.into()).await {
                // S3 also says this of a rival write that may yet fail, so look before believing.
                Err(object_store::Error::AlreadyExists { .. }) => {
                    self.client.head(&path).await.map(|_| false)
                }
                outcome => outcome.map(|_| true),
            }
        })?;
        let location = self.location.clone();
        written.ok_or_else(|| Error::Bucket { location, detail: format!("{key} was not stored") })
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.run(self.client.delete(&self.path(key)?)).map(drop)
    }

    fn settle(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    fn is_remote(&self) -> bool {
        true
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // A plain drop waits, which is not allowed when the last user is itself async.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Rides out some seconds of faults, and gives up soon on a server that is not there.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(4), ..Default::default() };
    RetryConfig { backoff, max_retries: 10, retry_timeout: Duration::from_secs(300) }
}

/// Lowers the names, and adds what the providers' own tools assume.
fn complete(settings: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let given = settings.iter().filter(|(_, value)| !value.trim().is_empty());
    let mut settings: BTreeMap<_, _> =
        given.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let mut plain_http = false;
    for (name, value) in &settings {
        // The client panics on a value that cannot stand in a header or an address.
        let in_request = name.starts_with("aws_") && !name.ends_with("_file");
        if in_request && !value.chars().all(|c| c.is_ascii() && !c.is_control()) {
            let reason = "its value must be one line of ASCII";
            return Err(Error::invalid("setting", name.to_uppercase(), reason));
        }
        if name.starts_with("aws_endpoint") {
            plain_http |= value.starts_with("http://");
            let is_address = url::Url::parse(value).is_ok_and(|url| {
                url.scheme().starts_with("http") && url.password().is_none() && !value.contains(' ')
            });
            if !is_address {
                let reason = "its value must look like https://host:port";
                return Err(Error::invalid("setting", name.to_uppercase(), reason));
            }
        }
    }
    settings.entry("aws_allow_http".into()).or_insert(plain_http.to_string());
    // The default of 30 s is too short for a pack on a slow line.
    settings.entry("aws_timeout".into()).or_insert("300s".into());
    Ok(settings)
}

fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        if !text.contains(&cause.to_string()) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

fn redact(text: String, secrets: &[String]) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
}
