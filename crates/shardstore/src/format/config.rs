//! The `config` object, which makes a place a store.

use serde::{Deserialize, Serialize};

use crate::id::unique_name;
use crate::{Error, Id, Result};

pub(crate) const KEY: &str = "config";
const FORMAT: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LockKind {
    Flock,
    Objects,
}

/// The part that every format has.
#[derive(Deserialize)]
struct Requirements {
    format: u64,
    #[serde(default)]
    features: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Config {
    format: u64,
    features: Vec<String>,
    pub id: String,
    pub lock: LockKind,
    checksum: Id,
}

impl Config {
    pub fn new(lock: LockKind) -> Self {
        let id = unique_name();
        Self { format: FORMAT, features: Vec::new(), checksum: checksum(&id, lock), id, lock }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("a config is plain data");
        bytes.push(b'\n');
        bytes
    }

    pub fn parse(bytes: &[u8], location: &str) -> Result<Self> {
        let damaged = |detail: String| Error::damaged(format!("{location}/{KEY}"), detail);
        let newer = |needs| Error::NewerFormat { location: location.to_owned(), needs };
        let required: Requirements =
            serde_json::from_slice(bytes).map_err(|e| damaged(e.to_string()))?;
        if required.format > FORMAT {
            return Err(newer(format!("format {}", required.format)));
        }
        if let Some(feature) = required.features.first() {
            return Err(newer(format!("the feature `{feature}`")));
        }
        let config: Self = serde_json::from_slice(bytes).map_err(|e| damaged(e.to_string()))?;
        match config.format == FORMAT && config.checksum == checksum(&config.id, config.lock) {
            true => Ok(config),
            false => Err(damaged("its checksum does not match".into())),
        }
    }
}

fn checksum(id: &str, lock: LockKind) -> Id {
    let lock = match lock {
        LockKind::Flock => "flock",
        LockKind::Objects => "objects",
    };
    Id::of(format!("{id} {lock}").as_bytes())
}
