//! The keys that OMS signs with: ECDSA on P-256, P-384 or P-521, each with the hash of its size.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use p256::ecdsa::signature::{Signer, Verifier};
use p256::elliptic_curve::zeroize::Zeroizing;
use p256::pkcs8::{DecodePublicKey, EncodePublicKey, LineEnding};
use sha2::{Digest, Sha256};

use crate::error::IoContext;
use crate::shell::shell_word;
use crate::{Error, Result};

const MAX_FILE_LEN: u64 = 1 << 20;
const CURVES: &str = "the key must be an elliptic-curve key on P-256, P-384 or P-521";

/// A private key to sign with.
#[derive(Clone)]
pub struct SigningKey(Secret);

#[derive(Clone)]
enum Secret {
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
    P521(p521::ecdsa::SigningKey),
}

/// A key to check signatures with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(Public);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Public {
    P256(p256::PublicKey),
    P384(p384::PublicKey),
    P521(p521::PublicKey),
}

impl SigningKey {
    /// Reads a PEM file, in PKCS #8 or SEC 1 and without a password. It may be a pipe.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&read(path)?, &shell_word(&path.to_string_lossy()))
            .map_err(|it| Error::invalid("private key", path.display(), it))
    }

    /// Like [`Self::read`], from the file's bytes.
    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        Self::parse(pem, "key.pem").map_err(|reason| Error::invalid("private key", "PEM", reason))
    }

    /// `file` is the name to use in the commands that an error suggests.
    fn parse(pem: &[u8], file: &str) -> Result<Self, String> {
        let text = text_of(pem);
        if text.contains("ENCRYPTED PRIVATE KEY-----") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(format!("it has a password; pass it as `<(openssl pkey -in {file})`"));
        }
        let Some(der) = block(&text, "PRIVATE KEY") else {
            return Err(match block(&text, "PUBLIC KEY") {
                Some(_) => "it is a public key, and signing takes the private one".into(),
                None => format!("it holds no private key in PEM; {CURVES}"),
            });
        };
        (p256::SecretKey::from_der(&der).map(|key| Secret::P256(key.into())))
            .or_else(|_| p384::SecretKey::from_der(&der).map(|key| Secret::P384(key.into())))
            .or_else(|_| p521::SecretKey::from_der(&der).map(|key| Secret::P521(key.into())))
            .map(Self)
            .map_err(|_| format!("it is damaged or of another kind; {CURVES}"))
    }

    /// The key that checks its signatures.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(match &self.0 {
            Secret::P256(key) => Public::P256(key.verifying_key().into()),
            Secret::P384(key) => Public::P384(key.verifying_key().into()),
            Secret::P521(key) => Public::P521(key.verifying_key().into()),
        })
    }

    /// The signature in DER. The same message always gets the same one (RFC 6979).
    pub(super) fn sign(&self, message: &[u8]) -> Vec<u8> {
        match &self.0 {
            Secret::P256(key) => bytes_of::<p256::ecdsa::DerSignature>(key.sign(message)),
            Secret::P384(key) => bytes_of::<p384::ecdsa::DerSignature>(key.sign(message)),
            Secret::P521(key) => bytes_of::<p521::ecdsa::DerSignature>(key.sign(message)),
        }
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SigningKey").field(&self.public_key().fingerprint()).finish()
    }
}

impl PublicKey {
    /// Reads a PEM file, as `openssl pkey -pubout` writes it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&read(path)?, &shell_word(&path.to_string_lossy()))
            .map_err(|it| Error::invalid("public key", path.display(), it))
    }

    /// Like [`Self::read`], from the file's bytes.
    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        Self::parse(pem, "key.pem").map_err(|reason| Error::invalid("public key", "PEM", reason))
    }

    /// `file` is the name to use in the commands that an error suggests.
    fn parse(pem: &[u8], file: &str) -> Result<Self, String> {
        let text = text_of(pem);
        let Some(der) = block(&text, "PUBLIC KEY") else {
            return Err(match text.contains("PRIVATE KEY-----") {
                true => {
                    format!("it is private; `openssl pkey -in {file} -pubout` gives its public key")
                }
                false => format!("it holds no public key in PEM; {CURVES}"),
            });
        };
        (p256::PublicKey::from_public_key_der(&der).map(Public::P256))
            .or_else(|_| p384::PublicKey::from_public_key_der(&der).map(Public::P384))
            .or_else(|_| p521::PublicKey::from_public_key_der(&der).map(Public::P521))
            .map(Self)
            .map_err(|_| format!("it is damaged or of another kind; {CURVES}"))
    }

    /// The SHA-256 of its PEM as OpenSSL writes it, in hex. A bundle names its key by this.
    pub fn fingerprint(&self) -> String {
        let pem = match &self.0 {
            Public::P256(key) => key.to_public_key_pem(LineEnding::LF),
            Public::P384(key) => key.to_public_key_pem(LineEnding::LF),
            Public::P521(key) => key.to_public_key_pem(LineEnding::LF),
        };
        hex::encode(Sha256::digest(pem.expect("every point has an encoding")))
    }

    pub(super) fn has_signed(&self, message: &[u8], der: &[u8]) -> bool {
        let outcome = match &self.0 {
            Public::P256(key) => p256::ecdsa::Signature::from_der(der)
                .and_then(|it| p256::ecdsa::VerifyingKey::from(key).verify(message, &it)),
            Public::P384(key) => p384::ecdsa::Signature::from_der(der)
                .and_then(|it| p384::ecdsa::VerifyingKey::from(key).verify(message, &it)),
            Public::P521(key) => p521::ecdsa::Signature::from_der(der)
                .and_then(|it| p521::ecdsa::VerifyingKey::from(key).verify(message, &it)),
        };
        outcome.is_ok()
    }
}

fn bytes_of<S: AsRef<[u8]>>(signature: S) -> Vec<u8> {
    signature.as_ref().to_vec()
}

fn read(path: &Path) -> Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::new());
    let file = File::open(path).at("read", path)?;
    file.take(MAX_FILE_LEN).read_to_end(&mut bytes).at("read", path)?;
    Ok(bytes)
}

/// PEM is ASCII. Dropping the rest removes a byte order mark, and undoes PowerShell's UTF-16.
fn text_of(pem: &[u8]) -> Zeroizing<String> {
    let ascii = pem.iter().filter(|&&byte| byte != 0 && byte.is_ascii());
    Zeroizing::new(ascii.map(|&byte| char::from(byte)).collect())
}

/// The first block whose label ends in `kind`. The crates' own reader is not used, as it refuses
/// the block of parameters that `openssl ecparam -genkey` puts first, and lines of other lengths.
fn block(text: &str, kind: &str) -> Option<Zeroizing<Vec<u8>>> {
    let mut blocks = text.split("-----BEGIN ").filter_map(|block| block.split_once("-----"));
    let (_, rest) = blocks.find(|(label, _)| label.ends_with(kind))?;
    let (body, _) = rest.split_once("-----END ")?;
    let digits = Zeroizing::new(body.split_whitespace().collect::<String>());
    BASE64_STANDARD.decode(&*digits).ok().map(Zeroizing::new)
}
