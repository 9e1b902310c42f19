//! The outer layers of an OMS signature: a Sigstore bundle, and the DSSE envelope in it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use super::keys::{PublicKey, SigningKey};

/// Enough for a quarter of a million files.
pub(super) const MAX_BUNDLE_LEN: u64 = 64 << 20;

const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

/// A bundle that has been parsed, and not checked.
pub(super) struct Bundle {
    pub payload: Vec<u8>,
    signatures: Vec<Vec<u8>>,
    /// The fingerprint of the key that it says it was made with.
    pub key: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outer {
    media_type: String,
    verification_material: Material,
    dsse_envelope: Envelope,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Material {
    public_key: Option<KeyName>,
}

#[derive(Deserialize)]
struct KeyName {
    hint: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: String,
    payload_type: String,
    signatures: Vec<Signed>,
}

#[derive(Deserialize)]
struct Signed {
    sig: String,
}

impl Bundle {
    /// The JSON of a bundle in which `key` has signed `payload`.
    pub fn write(payload: &[u8], key: &SigningKey) -> String {
        let signature = BASE64_STANDARD.encode(key.sign(&message_for(payload)));
        let bundle = json!({
            "mediaType": MEDIA_TYPE,
            "verificationMaterial": {
                "publicKey": { "hint": key.public_key().fingerprint() },
                "tlogEntries": [],
            },
            "dsseEnvelope": {
                "payload": BASE64_STANDARD.encode(payload),
                "payloadType": PAYLOAD_TYPE,
                "signatures": [{ "sig": signature, "keyid": "" }],
            },
        });
        format!("{bundle}\n")
    }

    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let foreign = |cause: &dyn std::fmt::Display| format!("is no OMS bundle ({cause})");
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let outer: Outer = serde_json::from_slice(json).map_err(|cause| foreign(&cause))?;
        let envelope = outer.dsse_envelope;
        if outer.media_type != MEDIA_TYPE || envelope.payload_type != PAYLOAD_TYPE {
            return Err(foreign(&"it has another media type"));
        }
        let decode = |text: &str| BASE64_STANDARD.decode(text).map_err(|cause| foreign(&cause));
        // OMS uses one signature. The limit keeps a hostile bundle from making us hash its payload
        // thousands of times.
        let signatures = envelope.signatures.iter().take(8).map(|signed| decode(&signed.sig));
        Ok(Self {
            payload: decode(&envelope.payload)?,
            signatures: signatures.collect::<Result<_, _>>()?,
            key: outer.verification_material.public_key.and_then(|key| key.hint),
        })
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let message = message_for(&self.payload);
        self.signatures.iter().any(|signature| key.has_signed(&message, signature))
    }
}

/// DSSE signs the payload together with its type and both lengths.
fn message_for(payload: &[u8]) -> Vec<u8> {
    let head = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
    [head.as_bytes(), payload].concat()
}
