//! Signs revisions and checks signatures, in the OpenSSF Model Signing (OMS) format.

mod accepted;
mod bundle;
mod digests;
mod keys;
mod statement;
mod stored;

use std::path::Path;

use bytes::Bytes;
use serde::Serialize;

pub(crate) use self::accepted::Accepted;
use self::accepted::STORED_FILES_AT_ONCE;
pub use self::accepted::SignatureCheck;
use self::bundle::{Bundle, MAX_BUNDLE_LEN};
use self::digests::{Algorithm, PartHasher};
pub use self::keys::{PublicKey, SigningKey};
pub(crate) use self::statement::{SIGNATURE_FILE, Statement};
use self::stored::StoredBundle;
pub(crate) use self::stored::{ModelSignatures, damaged_bundles, drop_orphans};
use crate::history::resolve;
use crate::lock::{Lock, Mode};
use crate::parallel::fan_out;
use crate::read::Reader;
use crate::snapshot::snapshot;
use crate::storage::Storage;
use crate::{Error, Id, Result, Revision, Snapshot};

/// What was signed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SignReport {
    /// The model's name.
    pub model: String,
    /// The revision, whose id has not changed.
    pub revision: Id,
    /// The fingerprint of the key.
    pub key: String,
    /// Whether the signature is new. It is `false` if the store had it already.
    pub created: bool,
    /// The number of files that it covers.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// The files that OMS leaves out: git's own, and `model.sig`.
    pub not_covered: Vec<String>,
    /// The bundle, as `model.sig` would hold it.
    #[serde(skip)]
    pub bundle: Vec<u8>,
}

/// A signature that a revision has. Nothing about it has been checked.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Signature {
    /// The fingerprint of the key that it names. It is absent for a signature made with a
    /// certificate.
    pub key: Option<String>,
    /// Whether it is the revision's own `model.sig`, and not a bundle beside the revision.
    pub in_revision: bool,
    /// The bundle, as `model.sig` would hold it.
    #[serde(skip)]
    pub bundle: Vec<u8>,
}

pub(crate) fn sign(storage: &Storage, revision: &Revision, key: &SigningKey) -> Result<SignReport> {
    let snapshot = snapshot(storage, revision)?;
    let (covered, others): (Vec<_>, Vec<_>) =
        revision.files().iter().partition(|file| Statement::would_cover(&file.path));
    let bytes = covered.iter().map(|file| file.size).sum();
    storage.observer().begin("hashing", bytes);
    let digests = fan_out(storage.workers.threads().min(STORED_FILES_AT_ONCE), &covered, |file| {
        let mut hasher = PartHasher::like(Algorithm::Sha256, &[]);
        snapshot.read_file(&file.path, .., &mut hasher)?;
        Ok((file.path.as_str(), hasher.finish()[0].digest))
    })?;
    let bundle = Bundle::write(Statement::write(revision.model(), digests).as_bytes(), key);
    if bundle.len() as u64 > MAX_BUNDLE_LEN {
        return Err(Error::invalid("signing", revision.reference(), "it has too many files"));
    }

    let lock = Lock::on_store(storage, Mode::Shared, "sign")?;
    // The revision may have been forgotten while its files were hashed.
    resolve(storage, &format!("{}@{}", revision.model(), revision.id()))?;
    lock.check()?;
    let (key, bundle) = (key.public_key().fingerprint(), Bytes::from(bundle));
    Ok(SignReport {
        model: revision.model().to_owned(),
        revision: revision.id(),
        created: StoredBundle::add(storage, revision, &key, bundle.clone())?,
        key,
        files: covered.len(),
        bytes,
        not_covered: others.into_iter().map(|file| file.path.clone()).collect(),
        bundle: bundle.into(),
    })
}

pub(crate) fn signatures(storage: &Storage, revision: &Revision) -> Result<Vec<Signature>> {
    let mut signatures = Vec::new();
    for stored in StoredBundle::of(storage, revision)? {
        if let Some(bundle) = stored.read(storage)? {
            let (key, bundle) = (Some(stored.signer), bundle.into());
            signatures.push(Signature { key, in_revision: false, bundle });
        }
    }
    if revision.find_file(SIGNATURE_FILE).is_some() {
        let bundle = read_bundle(&snapshot(storage, revision)?, SIGNATURE_FILE)?;
        let key = Bundle::parse(&bundle).ok().and_then(|parsed| parsed.key);
        signatures.push(Signature { key, in_revision: true, bundle });
    }
    Ok(signatures)
}

/// Checks the signature against the files in `folder`, or else against those in the store.
pub(crate) fn verify(
    storage: &Storage,
    revision: &Revision,
    key: &PublicKey,
    folder: Option<&Path>,
) -> Result<SignatureCheck> {
    let snapshot = snapshot(storage, revision)?;
    let accepted = accept(snapshot.reader(), revision, key)?;
    match folder {
        Some(folder) => accepted.check_folder(folder),
        None => accepted.check_stored(&snapshot),
    }
}

/// The first signature by `key` that lists the revision's paths. No file has been hashed yet.
pub(crate) fn accept(reader: &Reader, revision: &Revision, key: &PublicKey) -> Result<Accepted> {
    let (storage, fingerprint) = (reader.storage(), key.fingerprint());
    let subject = revision.reference().to_string();
    let stored = StoredBundle::of(storage, revision)?;
    let (own, others): (Vec<_>, Vec<_>) = stored.iter().partition(|it| it.signer == fingerprint);
    let mut others = Vec::from_iter(others.into_iter().map(|it| it.signer.clone()));
    let in_revision = revision.find_file(SIGNATURE_FILE).map(|_| None);
    let mut refusal = None;
    for stored in own.into_iter().map(Some).chain(in_revision) {
        let (name, bytes) = match stored {
            Some(stored) => ("its signature", stored.read(storage)?.map(Vec::from)),
            None => {
                let snapshot = Snapshot::over(reader.clone(), revision);
                ("its model.sig", Some(read_bundle(&snapshot, SIGNATURE_FILE)?))
            }
        };
        let statement = match bytes.as_deref().map_or(Err("is damaged".into()), Bundle::parse) {
            Ok(bundle) if bundle.is_signed_by(key) => Statement::parse(&bundle.payload),
            Ok(bundle) if stored.is_none() && bundle.key.as_ref() != Some(&fingerprint) => {
                others.extend(bundle.key);
                continue;
            }
            Ok(_) => Err("names this key, but was altered or made with another".into()),
            Err(reason) => Err(reason),
        };
        let paths = revision.files().iter().map(|file| file.path.as_str());
        let fitting = (statement.map_err(|reason| format!("{name} {reason}")))
            .and_then(|statement| statement.check_paths(paths).map(|()| statement));
        match fitting {
            Ok(statement) => {
                let (in_revision, workers) = (stored.is_none(), storage.workers.clone());
                let (key, revision) = (fingerprint, subject);
                return Ok(Accepted { statement, key, in_revision, revision, workers });
            }
            Err(reason) => _ = refusal.get_or_insert(reason),
        }
    }
    others.dedup();
    Err(match refusal {
        Some(reason) => Error::BadSignature { subject, key: fingerprint, reason },
        None => Error::NotSigned { revision: subject, key: fingerprint, others },
    })
}

/// A longer file is cut short, and so does not parse.
pub(crate) fn read_bundle(snapshot: &Snapshot, path: &str) -> Result<Vec<u8>> {
    let mut bundle = Vec::new();
    snapshot.read_file(path, ..MAX_BUNDLE_LEN, &mut bundle).map(|()| bundle)
}
