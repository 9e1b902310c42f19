//! The profiles in `~/.aws`, as far as they hold plain values.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::IoContext;
use crate::files::if_found;
use crate::{Error, Result};

/// Settings by their names in lower case.
pub(super) type Values = BTreeMap<String, String>;

const KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
/// Ways to get keys that only the AWS tools know.
const INDIRECT: [&str; 5] =
    ["role_arn", "credential_process", "sso_session", "sso_start_url", "login_session"];

/// Whether `values` already say who is asking.
pub(super) fn has_identity(values: &Values) -> bool {
    [KEYS[0], KEYS[1], "aws_web_identity_token_file"].iter().any(|name| values.contains_key(*name))
        || values.get("aws_skip_signature").is_some_and(|it| it.eq_ignore_ascii_case("true"))
}

/// Fills in the keys, the region and the endpoint that `values` lack.
pub(super) fn apply(values: &mut Values) -> Result<()> {
    let named = values.get("aws_profile").cloned();
    let name = named.as_deref().unwrap_or("default");
    let mut profile = None;
    for file in ["aws_config_file", "aws_shared_credentials_file"] {
        let Some(path) = values.get(file).map(Path::new) else { continue };
        let bytes = match if_found(std::fs::read(path)) {
            Err(_) if has_identity(values) => None,
            outcome => outcome.at("read", path)?,
        };
        if let Some(found) = bytes.and_then(|it| section(&String::from_utf8_lossy(&it), name)) {
            profile.get_or_insert_with(Values::new).extend(found);
        }
    }
    let invalid = |reason| Err(Error::invalid("AWS profile", name, reason));
    let Some(mut profile) = profile else {
        return match named.is_some() && !has_identity(values) {
            true => invalid("neither ~/.aws/credentials nor ~/.aws/config has it"),
            false => Ok(()),
        };
    };
    if !has_identity(values) {
        if INDIRECT.iter().any(|way| profile.contains_key(*way)) {
            return invalid(
                "it gets its keys through the AWS tools; first run \
                 `eval \"$(aws configure export-credentials --format env)\"`",
            );
        }
        values.extend(KEYS.iter().filter_map(|key| profile.remove_entry(*key)));
    }
    for (entry, setting, rival) in [
        ("region", "aws_region", "aws_default_region"),
        ("endpoint_url", "aws_endpoint_url", "aws_endpoint"),
    ] {
        if let Some(value) = profile.remove(entry).filter(|_| !values.contains_key(rival)) {
            values.entry(setting.into()).or_insert(value);
        }
    }
    Ok(())
}

/// The entries under `[name]` or `[profile name]`. Those nested under `s3 =` count as its own.
fn section(text: &str, name: &str) -> Option<Values> {
    let (mut found, mut is_inside) = (None, false);
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some((title, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let title = title.trim();
            is_inside = title.strip_prefix("profile ").unwrap_or(title).trim() == name;
            if is_inside {
                found.get_or_insert_with(Values::new);
            }
        } else if is_inside && let Some((key, value)) = line.split_once('=') {
            // No value that is used here has a space, so what follows one is a comment.
            let value = value.split_whitespace().next();
            found.as_mut()?.extend(value.map(|it| (key.trim().to_lowercase(), it.to_owned())));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use shardstore_fixtures::write_file;

    use super::*;
    use crate::Settings;

    const CONFIG: &str = "[default]\nregion = eu-west-1\n\n[profile lab] # ours\n\
        # region = old\nregion=lab-1 ; new\ns3 =\n  endpoint_url = http://127.0.0.1:9\n\
        [profile sso]\nsso_session = work\n";
    const CREDENTIALS: &str = "\u{feff}[default]\r\naws_access_key_id = A\r\n\
        aws_secret_access_key = a=\r\naws_session_token = t\r\n\
        [lab]\r\nAWS_ACCESS_KEY_ID = B\r\naws_secret_access_key = b\r\n";

    /// The key, its secret, the token, the region and the endpoint.
    fn found(variables: &[(&str, &str)]) -> Result<String> {
        let home = tempfile::tempdir().unwrap();
        write_file(&home.path().join(".aws/config"), CONFIG);
        write_file(&home.path().join(".aws/credentials"), CREDENTIALS);
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let settings =
            Settings::from_variables(variables.chain([("HOME".into(), home.path().into())]));
        let mut values: Values =
            settings.bucket.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
        apply(&mut values)?;
        let names = KEYS.into_iter().chain(["aws_region", "aws_endpoint_url"]);
        Ok(names.map(|name| values.get(name).map_or("-", |it| it)).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_profile_gives_what_the_environment_does_not() {
        assert_eq!(found(&[]).unwrap(), "A a= t eu-west-1 -");
        assert_eq!(found(&[("AWS_PROFILE", "lab")]).unwrap(), "B b - lab-1 http://127.0.0.1:9");
        let own = [("AWS_ACCESS_KEY_ID", "C"), ("AWS_SECRET_ACCESS_KEY", "c"), ("AWS_REGION", "r")];
        assert_eq!(found(&own).unwrap(), "C c - r -");
    }

    #[test]
    fn a_profile_that_gives_no_keys_is_not_passed_over() {
        let complaint = |name| found(&[("AWS_PROFILE", name)]).unwrap_err().to_string();
        assert!(complaint("typo").contains("`typo` is not valid: neither"));
        assert!(complaint("sso").contains("aws configure export-credentials"));
    }
}
