use std::path::{Path, PathBuf};

use serde::Serialize;
use shardstore::{Error, PublicKey, SignatureCheck, SigningKey};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::page::{Align, Page};
use crate::units::{count, size};

/// Sign a revision, so that others can check where its files came from
///
/// The signature is in the OpenSSF Model Signing format. It does not change the revision's id, and
/// `push` and `pull` copy it along. To check it, give `checkout` or `verify` the public key with
/// --signed-by.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  # Make a pair of keys
  openssl ecparam -name prime256v1 -genkey -out release.key
  openssl ec -in release.key -pubout -out release.pub
  # Sign a revision, and check the signature
  shardstore sign my-model@best --key release.key
  shardstore verify my-model@best --signed-by release.pub")]
pub struct SignArgs {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// A PEM file with your private key, which must be ECDSA on P-256, P-384 or P-521
    #[arg(long, value_name = "KEY")]
    key: PathBuf,

    /// Also write the signature to this file, for `model_signing verify`
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// List a revision's signatures
///
/// This shows which key each signature claims to be from, and does not check that claim. To check
/// it, use `verify` with --signed-by.
#[derive(clap::Args)]
pub struct SignaturesArgs {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// List only the signatures that claim to be from this public key
    #[arg(long, value_name = "PUBLIC_KEY")]
    key: Option<PathBuf>,

    /// Write the signature to this file, for `model_signing verify`
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl SignArgs {
    pub fn run(self, context: &Context) -> Outcome {
        let key = SigningKey::read(&self.key)?;
        refuse_to_replace(self.output.as_deref(), Some(&self.key))?;
        let store = context.store()?;
        let revision = store.resolve(&self.revision)?;
        let report = store.sign(&revision, &key)?;
        self.output.iter().try_for_each(|path| write(path, &report.bundle))?;
        context.print(&report, |page| {
            let (name, key) = (revision.reference(), short(&report.key));
            let (files, bytes) = (count(report.files, "file"), size(report.bytes));
            page.line(match report.created {
                true => format!("Signed {name} with the key {key}: {files}, {bytes}"),
                false => format!("{name} is already signed with the key {key}."),
            });
            list_not_covered(page, &report.not_covered);
        })
    }
}

impl SignaturesArgs {
    pub fn run(self, context: &Context) -> Outcome {
        let wanted = self.key.as_ref().map(PublicKey::read).transpose()?.map(|it| it.fingerprint());
        refuse_to_replace(self.output.as_deref(), self.key.as_deref())?;
        let store = context.store()?;
        let revision = store.resolve(&self.revision)?;
        let mut signatures = store.signatures(&revision)?;
        signatures.retain(|signature| wanted.is_none() || signature.key == wanted);
        let (name, of_key) = (revision.reference(), wanted.map_or("", |_| " with that key"));
        if let Some(path) = &self.output {
            let Some(first) = signatures.first() else {
                return Err(Failure::usage(format!("{name} has no signature{of_key} to write")));
            };
            if signatures.iter().any(|other| other.key != first.key) {
                return Err(Failure::usage(format!(
                    "{name} has several signers; choose one with --key"
                )));
            }
            write(path, &first.bundle)?;
        }
        context.print(&signatures, |page| {
            if signatures.is_empty() {
                return page.line(format!("{name} has no signature{of_key}."));
            }
            let rows = signatures.iter().map(|signature| {
                let place = if signature.in_revision { "model.sig" } else { "in the store" };
                [signature.key.clone().unwrap_or("none named".into()), place.into()]
            });
            page.table([("KEY", Align::Left), ("WHERE", Align::Left)], rows);
            if let Some(path) = &self.output {
                page.line(format!("Wrote the signature to {}.", path.display()));
            }
        })
    }
}

/// A report with one more field, for `verify --signed-by`.
#[derive(Serialize)]
pub struct WithSignature<'a, T> {
    #[serde(flatten)]
    pub report: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<&'a SignatureCheck>,
}

/// The lines that `checkout` and `verify` add for `--signed-by`.
pub fn describe(page: &mut Page, check: &SignatureCheck) {
    let (key, files) = (short(&check.key), count(check.files, "file"));
    page.line(format!("Signed with the key {key}: {files} hashed and matched."));
    list_not_covered(page, &check.not_covered);
}

fn list_not_covered(page: &mut Page, paths: &[String]) {
    paths.iter().for_each(|path| page.line(format!("Not covered by the signature: {path}")));
}

fn short(fingerprint: &str) -> &str {
    fingerprint.get(..16).unwrap_or(fingerprint)
}

/// A wrong tab completion must not overwrite someone's key.
fn refuse_to_replace(output: Option<&Path>, key: Option<&Path>) -> Result<(), Failure> {
    let resolved = |path: Option<&Path>| path?.canonicalize().ok();
    match resolved(output).is_some_and(|output| Some(output) == resolved(key)) {
        true => {
            Err(Failure::usage("--output would overwrite the key's own file; choose another file"))
        }
        false => Ok(()),
    }
}

fn write(path: &Path, bundle: &[u8]) -> Result<(), Error> {
    std::fs::write(path, bundle).map_err(|cause| Error::io("write", path, cause))
}
