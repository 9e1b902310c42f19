//! Where keys come from when the settings hold none.
//!
//! The SDK's default chain of providers reads the process's environment, and cannot be given other
//! variables. So the providers are called one by one here, each configured from the settings.

use std::time::{Duration, UNIX_EPOCH};

use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::{Profile, ProfileFileCredentialsProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, imds};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use bytes::Bytes;
use object_store::ClientOptions;
use object_store::aws::AmazonS3ConfigKey;
use serde::Deserialize;

use super::profiles::Profiles;
use super::sdk_http::{self, Cause, Metadata};
use super::{Values, is_one_line, is_true};
use crate::backend::bucket::failure::{Failure, Kind, root_cause};

const NO_KEYS: &str = "no keys were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
    AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket";
const SSO_ENTRIES: [&str; 2] = ["sso_session", "sso_start_url"];
const OTHER_ENTRIES: [&str; 5] =
    ["aws_access_key_id", "role_arn", "credential_process", "credential_source", "login_session"];
/// The name of the profile that is added to the user's, to pass settings to the SDK.
const ADDED: &str = "shardstore-settings";
const CONTAINER_HOST: &str = "169.254.170.2";
/// Besides this machine, the hosts that may be asked for a container's keys without TLS.
const CONTAINER_HOSTS: [&str; 4] =
    [CONTAINER_HOST, "169.254.170.23", "[fd00:ec2::23]", "localhost"];

pub(super) struct Sources {
    values: Values,
    options: ClientOptions,
}

enum Source {
    WebIdentity,
    Profile,
    Container,
    Instance,
}

impl Sources {
    /// Any proxy, timeouts and other client options in `values` also apply to the requests for
    /// keys.
    pub fn new(values: &Values, mut options: ClientOptions) -> Self {
        for (name, value) in values.iter().filter(|(name, _)| name.starts_with("AWS_")) {
            if let Ok(AmazonS3ConfigKey::Client(key)) = name.to_lowercase().parse() {
                options = options.with_config(key, value);
            }
        }
        Self { values: values.clone(), options }
    }

    /// The address of the instance metadata service, if it is the source and may be asked by IMDSv1.
    pub fn instance_without_token(&self, profiles: &Profiles) -> Option<String> {
        let is_allowed = self.values.get("AWS_IMDSV1_FALLBACK").is_some_and(|it| is_true(it));
        let is_source = matches!(self.source(profiles), Source::Instance);
        self.instance_address(profiles).filter(|_| is_allowed && is_source)
    }

    fn source(&self, profiles: &Profiles) -> Source {
        let has = |name: &str| self.values.contains_key(name);
        if has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN") {
            Source::WebIdentity
        } else if SSO_ENTRIES.iter().chain(&OTHER_ENTRIES).any(|it| profiles.set.get(it).is_some())
        {
            Source::Profile
        } else if self.container_address().is_some() {
            Source::Container
        } else {
            Source::Instance
        }
    }

    /// The profiles are read each time, since other tools write new keys into them.
    pub async fn ask(&self) -> Result<Credentials, Failure> {
        let failed = |detail| Failure { kind: Kind::KeysFailed, detail };
        let profiles = Profiles::load(&self.values).map_err(|error| failed(error.to_string()))?;
        let name = profiles.set.selected_profile();
        let (source, found) = match self.source(&profiles) {
            Source::WebIdentity => {
                ("the web identity".into(), self.of_web_identity(&profiles).await.map(Some))
            }
            Source::Profile => {
                (format!("the AWS profile `{name}`"), self.of_profile(&profiles).await.map(Some))
            }
            Source::Container => ("the container".into(), self.of_container().await),
            Source::Instance => {
                ("the instance metadata service".into(), self.of_instance(&profiles).await)
            }
        };
        let is_usable = |keys: &Credentials| {
            [keys.access_key_id(), keys.session_token().unwrap_or_default()]
                .into_iter()
                .all(is_one_line)
        };
        match found {
            Ok(Some(keys)) if is_usable(&keys) => Ok(keys),
            Ok(Some(_)) => {
                Err(failed(format!("{source} gave keys that are not one line of ASCII")))
            }
            Ok(None) => Err(Failure { kind: Kind::NoKeys, detail: NO_KEYS.into() }),
            Err(cause) => Err(failed(format!("{source} gave no keys: {}", root_cause(&*cause)))),
        }
    }

    async fn of_web_identity(&self, profiles: &Profiles) -> Result<Credentials, Cause> {
        let mut added = format!("[profile {ADDED}]\nrole_session_name = WebIdentitySession\n");
        for entry in ["web_identity_token_file", "role_arn", "role_session_name"] {
            let value = self.values.get(&format!("AWS_{}", entry.to_uppercase()));
            added.extend(value.map(|value| format!("{entry} = {value}\n")));
        }
        // An endpoint for all services is most often meant for S3, which must not be sent the token.
        let for_sts =
            || profiles.endpoint("STS").filter(|it| profiles.endpoint("All").as_ref() != Some(it));
        let endpoint = self.values.get("AWS_ENDPOINT_URL_STS").cloned().or_else(for_sts);
        added.extend(endpoint.map(|endpoint| format!("endpoint_url = {endpoint}\n")));
        self.of_chain(profiles, ADDED, added).await
    }

    async fn of_profile(&self, profiles: &Profiles) -> Result<Credentials, Cause> {
        let name = profiles.set.selected_profile();
        let added = format!("[profile {name}]\n{}", endpoints(profiles));
        let source_of = |it: &&Profile| profiles.set.get_profile(it.get("source_profile")?);
        let root = std::iter::successors(profiles.set.get_profile(name), source_of).take(32).last();
        let entry = |entry: &str| root.and_then(|root| root.get(entry));
        let mut provider = ProfileFileCredentialsProvider::builder();
        if let Some(source) = entry("credential_source") {
            let (source, keys) = match source.to_lowercase().as_str() {
                "ec2instancemetadata" => ("Ec2InstanceMetadata", self.of_instance(profiles).await?),
                "ecscontainer" => ("EcsContainer", self.of_container().await?),
                _ => ("Environment", None),
            };
            provider = provider
                .with_custom_provider(source, keys.ok_or("its credential_source has none")?);
        } else if SSO_ENTRIES.into_iter().all(|it| entry(it).is_none()) {
            return self.of_chain(profiles, name, added).await;
        }
        // The SDK handles SSO and `credential_source` only with the process's environment, where it
        // finds the SSO cache.
        let provider = provider.configure(&self.config(profiles, Metadata::IsLeftAlone));
        let provider =
            provider.profile_files(profiles.files_with(added)).profile_name(name).build();
        match provider.provide_credentials().await {
            Err(error) if entry("credential_source").is_none() => {
                Err(format!("{}; try `aws sso login`", root_cause(&error)).into())
            }
            outcome => Ok(outcome?),
        }
    }

    /// What the SDK's chain makes of the profile `name`, when it sees no environment.
    async fn of_chain(
        &self,
        profiles: &Profiles,
        name: &str,
        added: String,
    ) -> Result<Credentials, Cause> {
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .empty_test_environment()
            .http_client(sdk_http::client(&self.options, Metadata::IsLeftAlone))
            .region(Region::new(profiles.region()))
            .profile_files(profiles.files_with(added))
            .profile_name(name);
        let provider = loader.load().await.credentials_provider().ok_or("it names none")?;
        match provider.provide_credentials().await {
            Err(CredentialsError::CredentialsNotLoaded(_)) => Err("it leads to none".into()),
            outcome => Ok(outcome?),
        }
    }

    fn container_address(&self) -> Option<String> {
        let path = self.values.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
        let full = || self.values.get("AWS_CONTAINER_CREDENTIALS_FULL_URI").cloned();
        path.map(|path| format!("http://{CONTAINER_HOST}{path}")).or_else(full)
    }

    /// Fetches a container's keys directly, because the SDK's provider can be configured only
    /// through the process's environment.
    async fn of_container(&self) -> Result<Option<Credentials>, Cause> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Answer {
            access_key_id: String,
            secret_access_key: String,
            token: Option<String>,
            expiration: Option<jiff::Timestamp>,
        }
        let Some(address) = self.container_address() else { return Ok(None) };
        let url = url::Url::parse(&address)?;
        let host = url.host_str().unwrap_or_default();
        let is_own = host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let token_file = self.values.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
        // The first release accepted any host if there was a token file, and that must keep
        // working.
        let is_trusted = is_own || CONTAINER_HOSTS.contains(&host) || token_file.is_some();
        if url.scheme() != "https" && !is_trusted {
            return Err("the address for them needs https, as it is on another machine".into());
        }
        let token = match token_file {
            Some(path) => Some(std::fs::read_to_string(path).map_err(|e| format!("{path}: {e}"))?),
            None => self.values.get("AWS_CONTAINER_AUTHORIZATION_TOKEN").cloned(),
        };
        let request = token.iter().fold(http::Request::get(url.as_str()), |request, token| {
            request.header("Authorization", token.trim())
        });
        let answer = sdk_http::send(&self.options, request.body(Bytes::new())?).await?;
        if !answer.status().is_success() {
            return Err(answer.status().to_string().into());
        }
        let Answer { access_key_id, secret_access_key, token, expiration } =
            serde_json::from_slice(answer.body()).map_err(|_| "its answer holds none")?;
        let seconds = expiration.map(|it| u64::try_from(it.as_second()).unwrap_or(0));
        let expiry = seconds.map(|it| UNIX_EPOCH + Duration::from_secs(it));
        Ok(Some(Credentials::new(access_key_id, secret_access_key, token, expiry, "container")))
    }

    /// `None` where the instance metadata service is switched off.
    fn instance_address(&self, profiles: &Profiles) -> Option<String> {
        if profiles.is_on("AWS_EC2_METADATA_DISABLED", "ec2_metadata_disabled") {
            return None;
        }
        let mode = profiles
            .get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ec2_metadata_service_endpoint_mode");
        let is_v6 = mode.is_some_and(|mode| mode.eq_ignore_ascii_case("ipv6"));
        let usual = if is_v6 { "http://[fd00:ec2::254]" } else { "http://169.254.169.254" };
        let named = (self.values.get("AWS_METADATA_ENDPOINT").cloned()).or_else(|| {
            profiles.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint")
        });
        Some(named.unwrap_or_else(|| usual.into()))
    }

    /// `None` where the service is switched off, is not there, or knows of no role.
    async fn of_instance(&self, profiles: &Profiles) -> Result<Option<Credentials>, Cause> {
        let Some(address) = self.instance_address(profiles) else { return Ok(None) };
        let config = self.config(profiles, Metadata::MayBeAsked);
        let client = imds::Client::builder().configure(&config).max_attempts(1);
        let client = client.endpoint(address)?.build();
        let provider = ImdsCredentialsProvider::builder().configure(&config).imds_client(client);
        match provider.build().provide_credentials().await {
            Err(CredentialsError::CredentialsNotLoaded(_)) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn config(&self, profiles: &Profiles, metadata: Metadata) -> ProviderConfig {
        ProviderConfig::without_region()
            .with_region(Some(Region::new(profiles.region())))
            .with_http_client(sdk_http::client(&self.options, metadata))
    }
}

/// Lines to append to a profile, which point STS and SSO at the endpoints in the settings.
fn endpoints(profiles: &Profiles) -> String {
    let entries = ["STS", "SSO", "SSO OIDC"].into_iter().filter_map(|service| {
        let (name, endpoint) =
            (service.to_lowercase().replace(' ', "-"), profiles.endpoint(service)?);
        Some(format!("{name} =\n  endpoint_url = {endpoint}\n"))
    });
    format!("services = {ADDED}\n[services {ADDED}]\n{}", String::from_iter(entries))
}
