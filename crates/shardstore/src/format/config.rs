//! The `config` object, which makes a place a store.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::parity::SHARES;
use crate::id::unique_name;
use crate::{Error, Id, Result};

pub(crate) const KEY: &str = "config";
const FORMAT: u64 = 1;

/// Something that a store may hold only if its config says so, as older versions cannot read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Recipes,
    Parity,
    TagMoves,
    Leases,
}

impl Feature {
    pub const ALL: [Self; 4] = [Self::Recipes, Self::Parity, Self::TagMoves, Self::Leases];

    pub fn name(self) -> &'static str {
        match self {
            Self::Recipes => "recipes",
            Self::Parity => "parity",
            Self::TagMoves => "tag-moves",
            Self::Leases => "leases",
        }
    }

    pub fn benefit(self) -> &'static str {
        match self {
            Self::Recipes => "tensors that are split or converted anew are coded on stored ones",
            Self::Parity => {
                "`protect` can keep parity, and `verify` notices a revision that vanishes"
            }
            Self::TagMoves => "tags move without a lock, and no paused process can set one back",
            Self::Leases => "gc runs beside writers, and the lock of a killed process lapses",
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
    /// The share of parity that packs get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parity: Option<f64>,
    /// What a later version has added, which must outlast a rewrite.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Config {
    /// With no features.
    pub fn new(lock: LockKind) -> Self {
        let (id, (features, unknown)) = (unique_name(), Default::default());
        let checksum = checksum(&id, lock);
        Self { format: FORMAT, features, checksum, id, lock, parity: None, unknown }
    }

    /// Takes the place of the `damaged` bytes, and keeps whatever they still say beyond the basics.
    pub fn in_place_of(damaged: &[u8], lock: LockKind) -> Self {
        let mut config = Self::new(lock);
        config.unknown = serde_json::from_slice(damaged).unwrap_or_default();
        let parity = config.unknown.remove("parity").and_then(|share| share.as_f64());
        config.parity = parity.filter(|share| SHARES.contains(share));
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
        if config.parity.is_some_and(|share| !SHARES.contains(&share)) {
            return Err(damaged("its `parity` is no share that can be set".into()));
        }
        match config.format == FORMAT && config.checksum == checksum(&config.id, config.lock) {
            true => Ok(config),
            false => Err(damaged("its checksum does not match".into())),
        }
    }
}

/// The `format` that `bytes` state, if it is not the one for which their checksum was made. Each
/// later format has to compute its checksum in another way.
pub(crate) fn changed_format(bytes: &[u8]) -> Option<u64> {
    let config: Config = serde_json::from_slice(bytes).ok()?;
    let is_of_this_format = config.checksum == checksum(&config.id, config.lock);
    Some(config.format).filter(|format| is_of_this_format && *format != FORMAT)
}

fn checksum(id: &str, lock: LockKind) -> Id {
    let lock = match lock {
        LockKind::Flock => "flock",
        LockKind::Objects => "objects",
    };
    Id::of(format!("{id} {lock}").as_bytes())
}
