//! The user's variables and profiles, as the SDK reads them.

use std::collections::HashMap;
use std::path::Path;

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::EnvConfigValue;
use aws_runtime::env_config::file::{EnvConfigFileKind as FileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use futures_util::FutureExt;

use super::{ENDPOINTS, Values, has_own_keys, is_true};
use crate::backend::bucket::failure::root_cause;
use crate::error::IoContext;
use crate::files::if_found;
use crate::{Error, Result};

const FILES: [(&str, FileKind); 2] =
    [("AWS_CONFIG_FILE", FileKind::Config), ("AWS_SHARED_CREDENTIALS_FILE", FileKind::Credentials)];

pub(super) struct Profiles {
    /// The variables from the settings. The library must not read the process's environment.
    variables: Env,
    texts: Vec<(FileKind, String)>,
    pub set: ProfileSet,
}

impl Profiles {
    pub fn load(values: &Values) -> Result<Self> {
        let mut variables: HashMap<_, _> = values.clone().into_iter().collect();
        for (name, older) in
            [("AWS_ENDPOINT_URL", "AWS_ENDPOINT"), ("AWS_REGION", "AWS_DEFAULT_REGION")]
        {
            values.get(older).map(|it| variables.entry(name.into()).or_insert(it.clone()));
        }
        let (variables, mut texts) = (Env::from(variables), Vec::new());
        // A broken file may be skipped only if the endpoint is set elsewhere. Otherwise requests
        // could go to the wrong server.
        let has_endpoint = ENDPOINTS.iter().any(|name| values.contains_key(*name));
        for (name, kind) in FILES {
            let Some(path) = values.get(name).map(Path::new) else { continue };
            let bytes = match if_found(std::fs::read(path)) {
                Err(_) if has_own_keys(values) => None,
                outcome => outcome.at("read", path)?,
            };
            let text = (kind, tidied(kind, &String::from_utf8_lossy(&bytes.unwrap_or_default())));
            match parse(&variables, std::slice::from_ref(&text)) {
                Ok(_) => texts.push(text),
                Err(_) if has_own_keys(values) && has_endpoint => {}
                Err(reason) => return Err(Error::invalid("AWS file", path.display(), reason)),
            }
        }
        let set =
            parse(&variables, &texts).map_err(|it| Error::invalid("setting", FILES[0].0, it))?;
        let has_identity =
            has_own_keys(values) || values.contains_key("AWS_WEB_IDENTITY_TOKEN_FILE");
        match values.get("AWS_PROFILE").filter(|name| !has_identity && *name != "default") {
            Some(name) if set.get_profile(name).is_none() => {
                let reason = "neither ~/.aws/credentials nor ~/.aws/config has it";
                Err(Error::invalid("AWS profile", name, reason))
            }
            _ => Ok(Self { variables, texts, set }),
        }
    }

    /// The value of `variable`, or else of the profile's `entry`.
    pub fn get(&self, variable: &str, entry: &str) -> Option<String> {
        self.look_up(EnvConfigValue::new().env(variable).profile(entry))
    }

    pub fn is_on(&self, variable: &str, entry: &str) -> bool {
        self.get(variable, entry).or_else(|| self.of_s3(entry)).is_some_and(|it| is_true(&it))
    }

    pub fn region(&self) -> String {
        self.get("AWS_REGION", "region")
            .or_else(|| self.of_s3("region"))
            .unwrap_or_else(|| "us-east-1".into())
    }

    /// The user's own address for `service`.
    pub fn endpoint(&self, service: &str) -> Option<String> {
        let value = EnvConfigValue::new().env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let nested = || self.of_s3("endpoint_url").filter(|_| service == "S3");
        let is_ignored =
            self.is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls");
        let found = self.look_up(value.service_id(service));
        let is_for_all = found.is_none() || found.as_deref() == self.set.get("endpoint_url");
        is_for_all.then(nested).flatten().or(found).filter(|_| !is_ignored)
    }

    /// An entry that is nested under `s3 =`, which the SDK gives as one text.
    pub fn of_s3(&self, entry: &str) -> Option<String> {
        let mut entries = self.set.get("s3")?.lines().filter_map(|line| line.split_once('='));
        let (_, value) = entries.find(|(name, _)| name.trim() == entry)?;
        value.split_whitespace().next().map(String::from)
    }

    /// The user's files, and then `more` as one further config file.
    pub fn files_with(&self, more: String) -> EnvConfigFiles {
        files(self.texts.iter().chain([&(FileKind::Config, more)]))
    }

    fn look_up(&self, value: EnvConfigValue) -> Option<String> {
        let (found, _) = value.load(&self.variables, Some(&self.set))?;
        Some(found.into_owned()).filter(|it| !it.is_empty())
    }
}

fn files<'a>(texts: impl IntoIterator<Item = &'a (FileKind, String)>) -> EnvConfigFiles {
    // The builder panics if it is given no file.
    let empty = EnvConfigFiles::builder().with_contents(FileKind::Config, "");
    texts.into_iter().fold(empty, |files, (kind, text)| files.with_contents(*kind, text)).build()
}

fn parse(variables: &Env, texts: &[(FileKind, String)]) -> Result<ProfileSet, String> {
    let (disk, files) = (Fs::from_slice(&[]), files(texts));
    let parsed = aws_config::profile::load(&disk, variables, &files, None).now_or_never();
    parsed.expect("parsing a text waits for nothing").map_err(|error| {
        let cause = root_cause(&error).replace("error parsing ", "");
        cause.split_whitespace().collect::<Vec<_>>().join(" ")
    })
}

/// Corrects what the AWS command or our first release accepts but the SDK rejects: a byte order
/// mark, stray indentation, lines that are not entries, and a section title in the other file's
/// style.
fn tidied(kind: FileKind, text: &str) -> String {
    let (mut outer_depth, mut is_in_section) = (None, false);
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| {
        let (content, depth) = (line.trim(), line.len() - line.trim_start().len());
        if content.starts_with('[') {
            (outer_depth, is_in_section) = (None, true);
            return title(kind, content);
        }
        if !is_in_section || !content.contains('=') || content.starts_with(['#', ';']) {
            return String::new();
        }
        if outer_depth.is_some_and(|outer| depth > outer) {
            return line.into();
        }
        outer_depth = content
            .split(" #")
            .next()
            .is_some_and(|it| it.trim_end().ends_with('='))
            .then_some(depth);
        content.into()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// The SDK wants `[profile name]` in the config, and `[name]` in the credentials.
fn title(kind: FileKind, line: &str) -> String {
    let words = line[1..].split_once(']').map(|(it, _)| Vec::from_iter(it.split_whitespace()));
    match (kind, words.as_deref()) {
        (FileKind::Config, Some([name])) => format!("[profile {name}]"),
        (FileKind::Credentials, Some(["profile", name])) => format!("[{name}]"),
        _ => line.into(),
    }
}
