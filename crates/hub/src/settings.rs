//! Where the Hub and its cache are, and which token to send.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::IoContext;
use crate::{Error, Result};

/// A bearer token. Its `Debug` output hides the secret.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Makes a token from `text`, ignoring surrounding whitespace and a byte order mark.
    pub fn new(text: &str) -> Self {
        Self(text.trim_start_matches('\u{feff}').trim().to_owned())
    }

    /// Reads a token from a file that holds nothing else.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(&std::fs::read_to_string(path).at("read", path)?))
    }

    pub(crate) fn secret(&self) -> Result<&str> {
        match !self.0.is_empty() && self.0.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(&self.0),
            false => Err(Error::invalid("token", "***", "it must be one word of ASCII characters")),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(***)")
    }
}

/// How to reach the Hub and its local cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HubSettings {
    /// The address of the Hub or of a mirror.
    pub endpoint: String,
    /// Sent to the endpoint, and to no other scheme, host or port.
    pub token: Option<Token>,
    /// Where a login may have saved a token, which is used if `token` is absent.
    pub token_file: Option<PathBuf>,
    /// The folder in which `huggingface_hub` keeps its downloads.
    pub cache: Option<PathBuf>,
    /// Refuse to use the network.
    pub offline: bool,
    /// How long a connection may stay silent before it is made again.
    pub timeout: Duration,
}

impl Default for HubSettings {
    fn default() -> Self {
        Self::from_variables([])
    }
}

impl HubSettings {
    /// What these environment variables mean to `huggingface_hub`, as in
    /// `HubSettings::from_variables(std::env::vars_os())`.
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let variables: BTreeMap<OsString, OsString> = variables.into_iter().collect();
        let given = |name: &str| variables.get(&OsString::from(name)).filter(|it| !it.is_empty());
        let text = |name: &str| given(name).map(|value| value.to_string_lossy().into_owned());
        let is_on = |name: &str| {
            text(name).is_some_and(|it| ["1", "on", "yes", "true"].contains(&&*it.to_lowercase()))
        };
        let user = given("HOME").map(Path::new);
        let path = |name: &str| {
            let path = Path::new(given(name)?);
            Some(match (path.strip_prefix("~"), user) {
                (Ok(rest), Some(user)) => user.join(rest),
                _ => path.to_owned(),
            })
        };
        let home = path("HF_HOME").or_else(|| {
            Some(path("XDG_CACHE_HOME").or_else(|| Some(user?.join(".cache")))?.join("huggingface"))
        });
        let in_home = |name: &str| home.as_ref().map(|home| home.join(name));
        let sends_token = !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN"));
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.parse::<u32>().ok());
        Self {
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: token.map(|it| Token::new(&it)).filter(|it| sends_token && !it.0.is_empty()),
            token_file: path("HF_TOKEN_PATH").or_else(|| in_home("token")).filter(|_| sends_token),
            cache: (path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")))
                .or_else(|| in_home("hub")),
            offline: is_on("HF_HUB_OFFLINE"),
            timeout: Duration::from_secs(seconds.filter(|it| *it > 0).unwrap_or(30).into()),
        }
    }

    pub(crate) fn find_token(&self) -> Result<Option<Token>> {
        match (&self.token, &self.token_file) {
            (None, Some(file)) if file.exists() => {
                Ok(Some(Token::read(file)?).filter(|token| !token.0.is_empty()))
            }
            (token, _) => Ok(token.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)]) -> HubSettings {
        HubSettings::from_variables(variables.iter().map(|(a, b)| (a.into(), b.into())))
    }

    #[test]
    fn folders_are_found_as_the_python_client_finds_them() {
        let cache = |more: (&str, &str)| settings(&[("HOME", "/u"), more]).cache.unwrap();
        assert_eq!(cache(("HF_HOME", "")), Path::new("/u/.cache/huggingface/hub"));
        assert_eq!(cache(("XDG_CACHE_HOME", "/x")), Path::new("/x/huggingface/hub"));
        assert_eq!(cache(("HF_HOME", "~/hf")), Path::new("/u/hf/hub"));
        assert_eq!(cache(("HF_HUB_CACHE", "/c")), Path::new("/c"));
    }

    #[test]
    fn the_token_does_not_print_and_can_be_withheld() {
        let given = settings(&[("HF_TOKEN", " hf_secret\r\n")]);
        assert!(!format!("{given:?}").contains("hf_secret"));
        assert_eq!(given.token.unwrap().secret().unwrap(), "hf_secret");
        let withheld = settings(&[("HF_TOKEN", "x"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True")]);
        assert!(withheld.find_token().unwrap().is_none());
    }
}
