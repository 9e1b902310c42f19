//! What a store needs to know of the machine it runs on.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::author;

/// How to reach a store and work on it. Only the author affects what is stored.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Threads for hashing and coding. Zero means one per core.
    pub threads: usize,
    /// Where the index is kept for a bucket, a network filesystem or a read-only store. Without
    /// it, such an index is built anew for each operation.
    pub cache_dir: Option<PathBuf>,
    /// Keys, region and endpoint of a bucket, named like the provider's environment variables.
    /// AWS profiles are read from `AWS_CONFIG_FILE` and `AWS_SHARED_CREDENTIALS_FILE`, if given.
    pub bucket: BTreeMap<String, String>,
    /// The author that is recorded in new revisions and tag moves.
    pub author: String,
    /// The store to use when the user names none.
    pub default_store: Option<OsString>,
    /// How long this process may go without renewing its lock on the store before others may take
    /// it for dead. A minute by default.
    pub lease: Option<Duration>,
    /// Write even a large checkout or export through the page cache. On a slow disk, the program
    /// that loads the files next then need not wait for the disk again.
    pub cache_writes: bool,
}

impl Settings {
    /// The settings that these environment variables stand for, as in
    /// `Settings::from_variables(std::env::vars_os())`.
    ///
    /// If the variables name no author, this runs the `git` on their `PATH` to get one.
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let variables: BTreeMap<String, OsString> = (variables.into_iter())
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
            .collect();
        let given = |name: &str| variables.get(name).filter(|value| !value.is_empty());
        let user_folder = |name: &str, in_home: &str| {
            let named = given(name).map(PathBuf::from).filter(|path| path.is_absolute());
            let folder = named.or_else(|| Some(PathBuf::from(given("HOME")?).join(in_home)))?;
            Some(folder.join("shardstore"))
        };
        let of_provider =
            |name: &str| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|it| name.starts_with(it));
        let mut bucket: BTreeMap<_, _> = (variables.iter())
            .filter(|(name, value)| of_provider(name) && !value.is_empty())
            .map(|(name, value)| (name.clone(), value.to_string_lossy().into()))
            .collect();
        if let Some(home) = given("HOME").map(|home| home.to_string_lossy()) {
            for (name, file) in
                [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
            {
                bucket.entry(name.into()).or_insert(format!("{home}/.aws/{file}"));
            }
        }
        Self {
            threads: 0,
            cache_dir: (given("SHARDSTORE_CACHE").map(PathBuf::from))
                .or_else(|| user_folder("XDG_CACHE_HOME", ".cache")),
            bucket,
            author: author::from_variables(&variables),
            lease: (given("SHARDSTORE_LEASE_SECONDS").and_then(|it| it.to_str()?.parse().ok()))
                .filter(|seconds| *seconds > 0)
                .map(Duration::from_secs),
            cache_writes: given("SHARDSTORE_CACHE_WRITES").is_some_and(|it| it != "0"),
            default_store: (variables.get("SHARDSTORE_STORE").cloned())
                .or_else(|| user_folder("XDG_DATA_HOME", ".local/share").map(Into::into)),
        }
    }
}
