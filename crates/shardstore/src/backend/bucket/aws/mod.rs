//! Interprets the user's AWS variables and profiles as the AWS tools would.

mod keys;
mod profiles;
mod sdk_http;
mod sources;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use object_store::aws::AmazonS3ConfigKey;
use object_store::{Certificate, ClientOptions};

pub(super) use self::keys::Keys;
use self::profiles::Profiles;
use self::sources::Sources;
use crate::error::IoContext;
use crate::{Error, Result};

/// Settings, named like environment variables.
type Values = BTreeMap<String, String>;

const KEY_PAIR: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

/// All that a client for one bucket is built from.
pub(super) struct Setup {
    /// The user's settings, with additions from the profile and the defaults.
    pub values: Values,
    pub options: ClientOptions,
    pub keys: Option<Arc<Keys>>,
    pub attempts: Option<usize>,
    pub endpoint: Option<String>,
}

impl Setup {
    pub fn new(bucket: &str, given: &Values) -> Result<Self> {
        given.iter().try_for_each(|(name, value)| check(name, value))?;
        if let [lone] =
            Vec::from_iter(KEY_PAIR.into_iter().filter(|it| given.contains_key(*it)))[..]
        {
            let reason = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must both be set";
            return Err(Error::invalid("setting", lone, reason));
        }
        let profiles = Profiles::load(given)?;
        let region = profiles.region();
        check("AWS_REGION", &region)?;
        let mut values = given.clone();
        values.retain(|name, _| !ENDPOINTS.contains(&&**name));
        values.insert("AWS_REGION".into(), region);
        let endpoint = address(bucket, &profiles, &mut values)?;
        let is_plain = endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));
        let defaults = [
            ("AWS_ALLOW_HTTP", is_plain.then_some(true)),
            // Loading certificates takes longer than a small command, and fails where there are none.
            ("AWS_DISABLE_SYSTEM_CERTIFICATES", is_plain.then_some(true)),
            // Objects are deleted one at a time, and not every server has the bulk call.
            ("AWS_DISABLE_BULK_DELETE", Some(true)),
        ];
        for (name, value) in defaults {
            value.map(|value| values.entry(name.into()).or_insert(value.to_string()));
        }
        let options = trust(&profiles)?;
        let sources = Sources::new(given, options.clone());
        // The SDK does not support IMDSv1, so in that case the `object_store` client fetches the
        // keys itself.
        let old_instance = sources.instance_without_token(&profiles);
        let keys =
            (!has_own_keys(given) && old_instance.is_none()).then(|| Arc::new(Keys::new(sources)));
        values.extend(old_instance.map(|address| ("AWS_METADATA_ENDPOINT".into(), address)));
        Ok(Self { values, options, keys, attempts: attempts(&profiles)?, endpoint })
    }
}

/// Puts the endpoint and the addressing style into `values`, and returns the endpoint.
fn address(bucket: &str, profiles: &Profiles, values: &mut Values) -> Result<Option<String>> {
    const IS_VIRTUAL: &str = "AWS_VIRTUAL_HOSTED_STYLE_REQUEST";
    let own = profiles.endpoint("S3");
    own.iter().try_for_each(|endpoint| check("AWS_ENDPOINT_URL", endpoint))?;
    let is_fips = profiles.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
    let wants_virtual = match profiles.of_s3("addressing_style").as_deref() {
        Some("virtual") => true,
        Some("path") => false,
        Some("auto") | None => is_fips && own.is_none(),
        Some(other) => {
            return Err(Error::invalid(
                "addressing_style",
                other,
                "it must be auto, path or virtual",
            ));
        }
    };
    // If the user set the style with `object_store`'s own variable, their endpoint already includes
    // the bucket.
    let adds_bucket = match values.get(IS_VIRTUAL) {
        Some(value) => is_true(value) && own.is_none(),
        None => wants_virtual,
    };
    let mut endpoint = own.or_else(|| special_endpoint(&values["AWS_REGION"], is_fips, profiles));
    let has_name = |endpoint: &str| url::Url::parse(endpoint).is_ok_and(|it| it.domain().is_some());
    if adds_bucket && endpoint.as_deref().is_none_or(has_name) {
        let with_bucket =
            |it: String| it.trim_end_matches('/').replacen("://", &format!("://{bucket}."), 1);
        endpoint = endpoint.map(with_bucket);
        values.insert(IS_VIRTUAL.into(), "true".into());
    }
    values.extend(endpoint.clone().map(|endpoint| (ENDPOINTS[0].into(), endpoint)));
    Ok(endpoint)
}

/// The address of S3 itself, where it is not the one that the client would assume.
fn special_endpoint(region: &str, is_fips: bool, profiles: &Profiles) -> Option<String> {
    let is_dual = profiles.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint");
    let parts = [(is_fips, "-fips"), (is_dual, ".dualstack"), (region.starts_with("cn-"), ".cn")];
    let [fips, dual, country] = parts.map(|(is_used, part)| if is_used { part } else { "" });
    let is_special = parts.iter().any(|(is_used, _)| *is_used);
    is_special.then(|| format!("https://s3{fips}{dual}.{region}.amazonaws.com{country}"))
}

/// A CA bundle takes the place of the system's certificates, as it does for the AWS tools.
fn trust(profiles: &Profiles) -> Result<ClientOptions> {
    let Some(path) = profiles.get("AWS_CA_BUNDLE", "ca_bundle") else {
        return Ok(ClientOptions::new());
    };
    let bundle = std::fs::read(&path).at("read the CA bundle", Path::new(&path))?;
    let certificates = Certificate::from_pem_bundle(&bundle).ok().filter(|it| !it.is_empty());
    let certificates = certificates
        .ok_or_else(|| Error::invalid("CA bundle", path, "it holds no certificate in PEM form"))?;
    let options = ClientOptions::new().with_no_system_certificates(true);
    Ok(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
}

fn attempts(profiles: &Profiles) -> Result<Option<usize>> {
    let Some(given) = profiles.get("AWS_MAX_ATTEMPTS", "max_attempts") else { return Ok(None) };
    let reason = "its value must be a number from 1 up";
    let attempts = given.parse().ok().filter(|&count| count > 0);
    attempts.map(Some).ok_or_else(|| Error::invalid("setting", "AWS_MAX_ATTEMPTS", reason))
}

/// Refuses what the client would panic on.
fn check(name: &str, value: &str) -> Result<()> {
    let is_used =
        name.starts_with("AWS_") && name.to_lowercase().parse::<AmazonS3ConfigKey>().is_ok();
    let is_address = || {
        let is_plain =
            |url: url::Url| url.has_host() && url.username().is_empty() && url.password().is_none();
        ["http://", "https://"].iter().any(|scheme| value.starts_with(scheme))
            && !value.contains(|c: char| !c.is_ascii_alphanumeric() && !"-._~:/[]%".contains(c))
            && url::Url::parse(value).is_ok_and(is_plain)
    };
    let is_word = || value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let reason = match name {
        _ if !is_used || name.ends_with("_FILE") || name.ends_with("_CERTIFICATE") => return Ok(()),
        _ if !is_one_line(value) => "be one line of ASCII",
        _ if name.contains("ENDPOINT") && !is_address() => "look like https://host:port",
        _ if name.ends_with("REGION") && !is_word() => "look like us-east-1",
        _ => return Ok(()),
    };
    Err(Error::invalid("setting", name, format!("its value must {reason}")))
}

/// Whether `values` give the keys, or say that none are needed.
fn has_own_keys(values: &Values) -> bool {
    values.contains_key(KEY_PAIR[0])
        || values.get("AWS_SKIP_SIGNATURE").is_some_and(|it| is_true(it))
}

fn is_true(value: &str) -> bool {
    ["true", "1", "yes", "y", "on"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

fn is_one_line(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii() && !c.is_control())
}

#[cfg(test)]
mod tests {
    use shardstore_fixtures::write_file;

    use super::*;

    const CONFIG: &str = "\u{feff}[default]\r\nregion = eu-west-1\r\n\r\n\
        [profile lab] # ours\n# region = old\n  region=lab-1 ; new\n  s3 =\n    endpoint_url = http://s3.lab:9\n\
        [profile named]\nendpoint_url = https://all.lab\nservices = own\ns3 =\n  addressing_style = virtual\n\
        [services own]\ns3 =\n  endpoint_url = https://s3.lab/\n\
        [profile odd]\ns3 =\n  addressing_style = sideways\n";

    /// Nothing is sent anywhere: keys are sought only for a request.
    fn setup(config: &str, pairs: &[(&str, &str)]) -> Result<Setup> {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("config");
        write_file(&path, config);
        let usual =
            [("AWS_CONFIG_FILE", path.to_str().unwrap()), ("AWS_EC2_METADATA_DISABLED", "true")];
        let values = usual.iter().chain(pairs).map(|&(name, value)| (name.into(), value.into()));
        Setup::new("b", &values.collect())
    }

    /// The region, the endpoint, and whether the bucket is in the host's name.
    fn place(pairs: &[(&str, &str)]) -> String {
        let values = setup(CONFIG, pairs).unwrap().values;
        let names = ["AWS_REGION", ENDPOINTS[0], "AWS_VIRTUAL_HOSTED_STYLE_REQUEST"];
        names.map(|name| values.get(name).map_or("-", |it| it)).join(" ")
    }

    fn complaint(config: &str, pairs: &[(&str, &str)]) -> String {
        setup(config, pairs).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_profile_gives_what_the_variables_do_not() {
        let named = ("AWS_PROFILE", "named");
        assert_eq!(place(&[]), "eu-west-1 - -");
        assert_eq!(place(&[("AWS_DEFAULT_REGION", "r")]), "r - -");
        assert_eq!(place(&[("AWS_PROFILE", "lab")]), "lab-1 http://s3.lab:9 -");
        assert_eq!(place(&[named]), "us-east-1 https://b.s3.lab true");
        assert_eq!(
            place(&[named, ("AWS_ENDPOINT", "http://127.0.0.1")]),
            "us-east-1 http://127.0.0.1 -"
        );
        assert_eq!(
            place(&[named, ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")]),
            "us-east-1 - true"
        );
    }

    /// The first release took these, though the SDK does not.
    #[test]
    fn a_loosely_written_profile_counts() {
        let config = "stray = 1\n[lab]\nnonsense\nendpoint_url = http://all.lab\n\
            s3 =\n  region = r\n  endpoint_url = http://s3.lab\n";
        let values = setup(config, &[("AWS_PROFILE", "lab")]).unwrap().values;
        assert_eq!([&values["AWS_REGION"], &values[ENDPOINTS[0]]], ["r", "http://s3.lab"]);
    }

    #[test]
    fn s3_itself_is_found_in_each_of_its_forms() {
        let fips = "eu-west-1 https://b.s3-fips.eu-west-1.amazonaws.com true";
        assert_eq!(place(&[("AWS_USE_FIPS_ENDPOINT", "true")]), fips);
        let china = [("AWS_REGION", "cn-north-1"), ("AWS_USE_DUALSTACK_ENDPOINT", "true")];
        assert_eq!(place(&china), "cn-north-1 https://s3.dualstack.cn-north-1.amazonaws.com.cn -");
        let own =
            [("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true"), ("AWS_ENDPOINT_URL", "https://b.lab")];
        assert_eq!(place(&own), "eu-west-1 https://b.lab true");
    }

    #[test]
    fn a_bad_setting_is_named_and_its_value_is_not() {
        for (name, value) in [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_ENDPOINT_URL", "http://me:hunter2@localhost"),
            ("AWS_ENDPOINT_URL_S3", "http://localhost/a b"),
            ("AWS_REGION", "us east"),
            ("AWS_SESSION_TOKEN", "two\nlines"),
            ("AWS_SECRET_ACCESS_KEY", "hunter2"),
            ("AWS_MAX_ATTEMPTS", "many"),
        ] {
            let complaint = complaint("", &[(name, value)]);
            assert!(complaint.contains(name) && !complaint.contains(value), "{complaint}");
        }
        assert_eq!(complaint("", &[("AWS_PAGER", "é"), ("AWS_ENDPOINT_URL_SQS", "queue")]), "");
    }

    #[test]
    fn a_bad_profile_is_not_passed_over() {
        assert!(
            complaint(CONFIG, &[("AWS_PROFILE", "typo")]).contains("`typo` is not valid: neither")
        );
        assert!(complaint(CONFIG, &[("AWS_PROFILE", "odd")]).contains("auto, path or virtual"));
        assert!(complaint("[default]\nca_bundle = /dev/null", &[]).contains("no certificate"));
        let broken = complaint("[default]\n[lab", &[]);
        assert!(broken.contains("/config") && broken.contains("line 2"), "{broken}");
        let complete =
            [(KEY_PAIR[0], "a"), (KEY_PAIR[1], "b"), ("AWS_ENDPOINT_URL", "http://s3.lab")];
        assert_eq!(complaint("[default]\n[lab", &complete), "");
    }
}
