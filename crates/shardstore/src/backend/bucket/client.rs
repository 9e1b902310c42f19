//! From the providers' usual settings to a client.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use super::failure::{Failure, Kind};
use super::profile::{self, Values};
use crate::{Error, Result};

/// With their pauses, these ride out about 20 s of faults.
const ATTEMPTS: u32 = 10;
/// In the order in which they count.
const ENDPOINTS: [&str; 3] = ["aws_endpoint_url_s3", "aws_endpoint_url", "aws_endpoint"];
const NO_KEYS: &str = "no keys were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
    AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket";

pub(super) struct Client {
    pub objects: Arc<dyn ObjectStore>,
    /// How often a request is tried.
    pub attempts: u32,
    endpoint: Option<String>,
    secrets: Vec<String>,
}

/// Applies the settings that belong to one provider, by the prefix of their names.
macro_rules! build {
    ($builder:ty, $url:expr, $values:expr, $prefix:literal) => {{
        // Retries and time limits are the bucket's own.
        let mut builder = <$builder>::new()
            .with_url($url)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_client_options(ClientOptions::new().with_timeout_disabled());
        for (name, value) in $values.iter().filter(|(name, _)| name.starts_with($prefix)) {
            if let Ok(key) = name.parse() {
                builder = builder.with_config(key, value);
            }
        }
        builder.build().map(|client| Arc::new(client) as Arc<dyn ObjectStore>)
    }};
}

impl Client {
    pub fn new(location: &str, scheme: &str, bucket: &str, settings: &Values) -> Result<Self> {
        let given = settings.iter().filter(|(_, value)| !value.trim().is_empty());
        let mut values: Values =
            given.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
        let (url, mut attempts, mut endpoint) = (format!("{scheme}://{bucket}"), ATTEMPTS, None);
        let objects = match scheme {
            "gs" => build!(GoogleCloudStorageBuilder, url, values, "google_"),
            "az" => build!(MicrosoftAzureBuilder, url, values, "azure_"),
            _ => {
                complete_for_s3(location, &mut values)?;
                attempts = attempts_of(&values)?;
                endpoint = endpoint_of(&values).cloned();
                build!(AmazonS3Builder, url, values, "aws_")
            }
        };
        let is_secret = |name: &str| ["secret", "token", "key"].iter().any(|it| name.contains(it));
        let secrets = values.into_iter().filter(|(name, _)| is_secret(name)).map(|it| it.1);
        let secrets: Vec<String> = secrets.filter(|secret| secret.len() >= 6).collect();
        let objects = objects
            .map_err(|e| Error::invalid("store", location, redact(e.to_string(), &secrets)))?;
        Ok(Self { objects, attempts, endpoint, secrets })
    }

    /// The cause, with no secret in it.
    pub fn explain(&self, failure: &Failure) -> String {
        let detail = match (failure.kind, &self.endpoint) {
            (Kind::NoKeys, _) => NO_KEYS.to_owned(),
            (Kind::Denied, _) | (_, None) => failure.detail.clone(),
            (_, Some(endpoint)) => format!("{endpoint}: {}", failure.detail),
        };
        redact(detail, &self.secrets)
    }
}

/// Adds what the AWS tools would find or assume, and refuses what the client would panic on.
fn complete_for_s3(location: &str, values: &mut Values) -> Result<()> {
    profile::apply(values)?;
    if let Some(service) = values.get("aws_ec2_metadata_service_endpoint") {
        let service = service.trim_end_matches('/').to_owned();
        values.entry("aws_metadata_endpoint".into()).or_insert(service);
    }
    values.iter().try_for_each(|(name, value)| check(name, value))?;
    let pair = ["aws_access_key_id", "aws_secret_access_key"];
    if let [lone] =
        pair.into_iter().filter(|name| values.contains_key(*name)).collect::<Vec<_>>()[..]
    {
        let reason = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must both be set";
        return Err(Error::invalid("setting", lone.to_uppercase(), reason));
    }
    let is_on = |name: &str| values.get(name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
    let is_in_container = values.keys().any(|name| name.starts_with("aws_container_credentials_"));
    if is_on("aws_ec2_metadata_disabled") && !profile::has_identity(values) && !is_in_container {
        return Err(Error::Bucket { location: location.into(), detail: NO_KEYS.into() });
    }
    let is_plain = endpoint_of(values).is_some_and(|it| it.starts_with("http://"));
    // Loading certificates takes longer than a small command, and fails where there are none.
    let needs_no_tls = is_plain && values.contains_key(pair[0]);
    let defaults = [
        ("aws_allow_http", is_plain),
        ("aws_disable_system_certificates", needs_no_tls),
        // Objects go one at a time, and not every server has the bulk call.
        ("aws_disable_bulk_delete", true),
    ];
    for (name, value) in defaults {
        values.entry(name.into()).or_insert(value.to_string());
    }
    Ok(())
}

fn check(name: &str, value: &str) -> Result<()> {
    let is_used = name.starts_with("aws_") && name.parse::<AmazonS3ConfigKey>().is_ok();
    let is_address = || {
        let is_plain =
            |url: url::Url| url.has_host() && url.username().is_empty() && url.password().is_none();
        ["http://", "https://"].iter().any(|scheme| value.starts_with(scheme))
            && !value.contains(|c: char| !c.is_ascii_alphanumeric() && !"-._~:/[]%".contains(c))
            && url::Url::parse(value).is_ok_and(is_plain)
    };
    let is_word = || value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let reason = match name {
        _ if !is_used || name.ends_with("_file") || name.ends_with("_certificate") => return Ok(()),
        _ if !value.chars().all(|c| c.is_ascii() && !c.is_control()) => "be one line of ASCII",
        _ if name.contains("endpoint") && !is_address() => "look like https://host:port",
        _ if name.ends_with("region") && !is_word() => "look like us-east-1",
        _ => return Ok(()),
    };
    Err(Error::invalid("setting", name.to_uppercase(), format!("its value must {reason}")))
}

fn endpoint_of(values: &Values) -> Option<&String> {
    ENDPOINTS.iter().find_map(|name| values.get(*name))
}

fn attempts_of(values: &Values) -> Result<u32> {
    let Some(given) = values.get("aws_max_attempts") else { return Ok(ATTEMPTS) };
    let reason = "its value must be a number from 1 up";
    let attempts = given.parse().ok().filter(|&count| count > 0);
    attempts.ok_or_else(|| Error::invalid("setting", "AWS_MAX_ATTEMPTS", reason))
}

fn redact(text: String, secrets: &[String]) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::backend::{Backend, Bucket};

    fn values(pairs: &[(&str, &str)]) -> Values {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    fn complaint(pairs: &[(&str, &str)]) -> Option<String> {
        complete_for_s3("s3://b", &mut values(pairs)).err().map(|error| error.to_string())
    }

    #[test]
    fn a_bad_setting_is_named_and_its_value_is_not() {
        for (name, value) in [
            ("aws_endpoint_url", "localhost:9000"),
            ("aws_endpoint_url", "http://me:hunter2@localhost"),
            ("aws_endpoint_url_s3", "http://localhost/a b"),
            ("aws_region", "us east"),
            ("aws_session_token", "two\nlines"),
            ("aws_secret_access_key", "hunter2"),
        ] {
            let complaint = complaint(&[(name, value)]).unwrap();
            assert!(complaint.contains(&name.to_uppercase()), "{complaint}");
            assert!(!complaint.contains(value), "{complaint}");
        }
    }

    #[test]
    fn settings_of_other_tools_do_not_matter() {
        assert_eq!(complaint(&[("aws_pager", "é"), ("aws_endpoint_url_sqs", "queue")]), None);
    }

    #[test]
    fn missing_keys_are_named_at_once_when_the_metadata_service_is_off() {
        assert!(complaint(&[("aws_ec2_metadata_disabled", "true")]).unwrap().contains(NO_KEYS));
        let public = [("aws_ec2_metadata_disabled", "true"), ("aws_skip_signature", "true")];
        assert_eq!(complaint(&public), None);
    }

    #[test]
    fn missing_keys_are_named_after_one_question_to_the_metadata_service() {
        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", service.local_addr().unwrap());
        let settings =
            values(&[("AWS_METADATA_ENDPOINT", &address), ("AWS_ENDPOINT_URL", &address)]);
        let bucket = Bucket::open("s3://bucket", &settings).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut asker, _) = service.accept().unwrap();
                assert!(asker.read(&mut [0; 4096]).unwrap() > 0);
                asker.write_all(b"HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n").unwrap();
            });
            assert!(bucket.read("config", None).unwrap_err().to_string().contains(NO_KEYS));
        });
        service.set_nonblocking(true).unwrap();
        assert!(service.accept().is_err());
    }
}
