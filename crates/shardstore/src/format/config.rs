//! The `config` object, which makes a place a store.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::id::unique_name;
use crate::{Error, Id, Result};

pub(crate) const KEY: &str = "config";
const FORMAT: u64 = 1;

/// Something that a store may hold only if its config says so, as older versions cannot read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Recipes,
}

impl Feature {
    pub const ALL: [Self; 1] = [Self::Recipes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Recipes => "recipes",
        }
    }

    pub fn benefit(self) -> &'static str {
        match self {
            Self::Recipes => "tensors that are split or converted anew are coded on stored ones",
        }
    }
}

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
    features: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Config {
    format: u64,
    features: BTreeSet<String>,
    pub id: String,
    pub lock: LockKind,
    checksum: Id,
    /// What a later version has added, which must outlast a rewrite.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Config {
    /// With no features.
    pub fn new(lock: LockKind) -> Self {
        let (id, (features, unknown)) = (unique_name(), Default::default());
        Self { format: FORMAT, features, checksum: checksum(&id, lock), id, lock, unknown }
    }

    /// Takes the place of the `damaged` bytes, and keeps whatever they still say beyond the basics.
    pub fn in_place_of(damaged: &[u8], lock: LockKind) -> Self {
        let mut config = Self::new(lock);
        config.unknown = serde_json::from_slice(damaged).unwrap_or_default();
        config
            .unknown
            .retain(|name, _| !["format", "features", "id", "lock", "checksum"].contains(&&**name));
        let required = serde_json::from_slice::<Requirements>(damaged);
        config.with(required.map(|it| it.features).unwrap_or_default())
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(feature.name())
    }

    pub fn with(mut self, features: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.features.extend(features.into_iter().map(Into::into));
        self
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
        let is_known = |name: &&String| Feature::ALL.iter().any(|known| known.name() == *name);
        if let Some(feature) = required.features.iter().find(|name| !is_known(name)) {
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
