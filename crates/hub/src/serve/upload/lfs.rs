//! Takes large files by the git LFS protocol, as clients send them that lack Xet.

use serde::Deserialize;
use serde_json::json;
use shardstore::Depth;

use super::Writer;
use super::changes::held_in;
use super::staging::{Session, Staged, check_hash, sha256_hasher};
use crate::digest::is_hex;
use crate::serve::api;
use crate::serve::refusal::{Answer, Refusal};
use crate::serve::request::BodyReader;

#[derive(Deserialize)]
pub(super) struct Batch {
    operation: String,
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    size: u64,
}

/// Tells the client which files to send. One that the model's own `main` has can be skipped. Other
/// models are never consulted, so knowing a hash gives a client nothing.
pub(super) fn batch(writer: &Writer, model: &str, Batch { operation, objects }: Batch) -> Answer {
    if operation != "upload" || !objects.iter().all(|object| is_hex(&object.oid, 64)) {
        return Err(Refusal::bad_request("this takes only uploads of files named by SHA-256"));
    }
    let total = objects.iter().map(|object| object.size).fold(0, u64::saturating_add);
    writer.uploads.staging.check_size(total)?;
    let store = writer.view.store();
    let mut held = held_in(store, writer.parent(model, "main")?.as_slice());
    held.retain(|sha256, _| objects.iter().any(|object| object.oid == *sha256));
    if let Some((main, _)) = held.values().next()
        && !store.verify_revision(main, Depth::Metadata)?.ok
    {
        held.clear();
    }
    let address = writer.open_session(model)?;
    let answer = |Object { oid, size }| match held.contains_key(&oid) {
        true => json!({ "oid": oid, "size": size }),
        false => {
            let upload = json!({ "href": format!("{address}/lfs/{oid}") });
            json!({ "oid": oid, "size": size, "actions": { "upload": upload } })
        }
    };
    let objects = Vec::from_iter(objects.into_iter().map(answer));
    Ok(api::json(&json!({ "transfer": "basic", "objects": objects })))
}

pub(super) fn receive(session: &Session, sha256: &str, body: &mut BodyReader) -> Answer {
    let mut hasher = sha256_hasher();
    let piece = session.room.receive(body, |bytes| {
        session.touch();
        hasher.update(bytes);
    })?;
    check_hash(hasher, sha256)?;
    session.files.lock().insert(sha256.into(), Staged::Whole(piece.into()));
    Ok(api::json(&json!({})))
}
