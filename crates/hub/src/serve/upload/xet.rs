//! Takes large files by the Xet protocol, which `huggingface_hub` uses without asking the server.
//!
//! A client sends *xorbs*, which are runs of compressed chunks, and then a *shard*, which says for
//! each file which chunks make it up and what its SHA-256 is. Xet's own hashes serve only as names
//! here: the joined file is checked against that SHA-256.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use jiff::Timestamp;
use lz4_flex::frame::FrameDecoder;
use serde_json::json;
use shardstore::Error;

use super::staging::{Piece, Session, Staged, check_hash, sha256_hasher};
use crate::serve::api;
use crate::serve::refusal::{Answer, Refusal};
use crate::serve::request::BodyReader;

/// The protocol's limit is 64 MiB of chunks, to which their headers add.
const MAX_XORB_LEN: u64 = 65 << 20;
const MAX_CHUNKS: usize = 8 << 10;
const MAX_SHARD_LEN: usize = 65 << 20;
/// A bound on a session's memory, enough for 6 TB in full xorbs.
const MAX_XORBS: usize = 100_000;
/// The limit for one author. A file of identical chunks, such as zeros, has a term for every 128
/// KiB.
const MAX_TERMS: u64 = 2 << 20;
const CHUNK_HEADER_LEN: usize = 8;
/// Older clients end a xorb with a directory that begins with these bytes.
const XORB_FOOTER: &[u8] = b"XETBLOB";
const SHARD_TAG: &[u8] = b"HFRepoMetaData\0";
/// A shard is a series of records, each a hash and four numbers.
const RECORD_LEN: usize = 48;
const HAS_VERIFICATION: u32 = 1 << 31;
const HAS_SHA256: u32 = 1 << 30;
const TOKEN_SECONDS: i64 = 30 * 24 * 3600;

pub(super) struct Xorb {
    piece: Piece,
    /// Where each chunk begins, and where the last ends.
    bounds: Vec<u32>,
}

/// A run of chunks in a file.
pub(super) struct Term {
    xorb: Arc<Xorb>,
    chunks: Range<usize>,
    /// The decoded length of the chunks.
    pub len: u32,
}

impl Drop for Term {
    fn drop(&mut self) {
        self.xorb.piece.room.terms.fetch_sub(1, Relaxed);
    }
}

/// A client remembers which xorbs it has sent to an address, and never sends them there again. We
/// do not keep xorbs, so each upload gets a new address, with a token that lasts for the whole
/// upload.
pub(super) fn token(address: &str) -> Response {
    let expiry = Timestamp::now().as_second() + TOKEN_SECONDS;
    let mut answer = api::json(&json!({ "casUrl": address, "accessToken": "-", "exp": expiry }));
    let expiry = expiry.to_string();
    for (name, value) in [
        ("x-xet-cas-url", address),
        ("x-xet-access-token", "-"),
        ("x-xet-token-expiration", &expiry),
    ] {
        let value = HeaderValue::from_str(value);
        answer.headers_mut().extend(value.map(|value| (HeaderName::from_static(name), value)));
    }
    answer
}

fn malformed(what: &str) -> Refusal {
    Refusal::bad_request(format!(
        "this server cannot read the client's Xet {what}; try again with HF_HUB_DISABLE_XET=1"
    ))
}

pub(super) fn receive_xorb(session: &Session, hash: &str, body: &mut BodyReader) -> Answer {
    let piece = session.room.receive(&mut body.take(MAX_XORB_LEN + 1), |_| session.touch())?;
    let file = File::open(&piece.path).map_err(|cause| Error::io("read", &*piece.path, cause))?;
    let bounds = chunk_bounds(file, piece.len).ok_or_else(|| malformed("xorb"))?;
    let mut xorbs = session.xorbs.lock();
    if xorbs.len() >= MAX_XORBS || hash.len() != 64 {
        return Err(malformed("xorb"));
    }
    xorbs.insert(hash.into(), Xorb { piece, bounds }.into());
    Ok(api::json(&json!({ "was_inserted": true })))
}

fn chunk_bounds(file: File, len: u64) -> Option<Vec<u32>> {
    let (mut file, mut bounds, mut end) = (BufReader::with_capacity(64, file), vec![0], 0);
    while u64::from(end) < len && bounds.len() <= MAX_CHUNKS {
        let mut header = [0; CHUNK_HEADER_LEN];
        file.read_exact(&mut header).ok()?;
        if header.starts_with(XORB_FOOTER) {
            return Some(bounds);
        }
        let stored_len = three_bytes(&header[1..4]);
        file.seek_relative(stored_len.into()).ok()?;
        end += CHUNK_HEADER_LEN as u32 + stored_len;
        bounds.push(end);
    }
    (u64::from(end) == len && len <= MAX_XORB_LEN).then_some(bounds)
}

fn three_bytes(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0])
}

pub(super) fn receive_shard(session: &Session, body: &mut BodyReader) -> Answer {
    session.touch();
    let shard = body.at_most(MAX_SHARD_LEN)?;
    let files = files_of(&shard, session).ok_or_else(|| malformed("shard"))?;
    session.files.lock().extend(files);
    Ok(api::json(&json!({ "result": 1 })))
}

/// Each file with its SHA-256. `None` also if one needs a xorb that this session was not sent.
fn files_of(shard: &[u8], session: &Session) -> Option<Vec<(String, Staged)>> {
    let records = shard.starts_with(SHARD_TAG).then_some(shard)?.as_chunks::<RECORD_LEN>().0;
    let mut records = records.iter().skip(1).map(|record| {
        let (hash, numbers) = record.split_at(32);
        let numbers = numbers.as_chunks().0;
        (hex_of(hash), [0, 1, 2, 3].map(|at| u32::from_le_bytes(numbers[at])))
    });
    let (xorbs, mut files) = (session.xorbs.lock(), Vec::new());
    loop {
        let (hash, [flags, count, ..]) = records.next()?;
        if hash.bytes().all(|digit| digit == b'f') {
            return Some(files);
        }
        let terms = (0..count).map(|_| {
            let (hash, [_, len, start, end]) = records.next()?;
            let (xorb, chunks) = (xorbs.get(&hash)?.clone(), start as usize..end as usize);
            let is_allowed = session.room.terms.fetch_add(1, Relaxed) < MAX_TERMS;
            let term = Term { xorb, chunks, len };
            (is_allowed && term.chunks.end < term.xorb.bounds.len()).then_some(term)
        });
        let terms: Arc<[Term]> = terms.collect::<Option<_>>()?;
        let skipped = if flags & HAS_VERIFICATION != 0 { terms.len() } else { 0 };
        let (sha256, _) = records.nth(skipped).filter(|_| flags & HAS_SHA256 != 0)?;
        // Empty files are skipped. They come in the commit itself, and here they would get around
        // the limit on terms.
        files.extend((!terms.is_empty()).then_some((sha256, Staged::InXorbs(terms))));
    }
}

/// Xet holds a hash as four little-endian words.
fn hex_of(hash: &[u8]) -> String {
    hash.as_chunks().0.iter().map(|word| format!("{:016x}", u64::from_le_bytes(*word))).collect()
}

/// Writes the file that `terms` make up to `target`, and checks it against `sha256`.
pub(super) fn join(terms: &[Term], sha256: &str, target: &Path) -> Result<(), Refusal> {
    let cannot_write = |cause| Error::io("write", target, cause);
    let (mut out, mut hasher) = (File::create_new(target).map_err(cannot_write)?, sha256_hasher());
    for Term { xorb, chunks, len } in terms {
        let cannot_read = |cause| Error::io("read", &*xorb.piece.path, cause);
        let (file, mut left) = (File::open(&xorb.piece.path).map_err(cannot_read)?, *len as usize);
        for chunk in chunks.clone() {
            let (start, end) = (xorb.bounds[chunk], xorb.bounds[chunk + 1]);
            let mut stored = vec![0; (end - start) as usize];
            file.read_exact_at(&mut stored, start.into()).map_err(cannot_read)?;
            let bytes = decode(&stored).filter(|bytes| bytes.len() <= left);
            let bytes = bytes.ok_or_else(|| malformed("chunk"))?;
            left -= bytes.len();
            hasher.update(&bytes);
            out.write_all(&bytes).map_err(cannot_write)?;
        }
    }
    check_hash(hasher, sha256)
}

/// A chunk's header is its version, its stored length, its coding and its own length.
fn decode(chunk: &[u8]) -> Option<Vec<u8>> {
    let (header, stored) = chunk.split_first_chunk::<CHUNK_HEADER_LEN>()?;
    let len = three_bytes(&header[5..]) as usize;
    let unpacked = || {
        let mut bytes = Vec::with_capacity(len);
        FrameDecoder::new(stored).take(len as u64).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let bytes = match (header[0], header[4]) {
        (0, 0) => stored.to_vec(),
        (0, 1) => unpacked()?,
        (0, 2) => interleave(&unpacked()?),
        _ => return None,
    };
    (bytes.len() == len).then_some(bytes)
}

/// Undoes the grouping of bytes by their position modulo four.
fn interleave(mut grouped: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; grouped.len()];
    for position in 0..4 {
        let group;
        (group, grouped) = grouped.split_at((bytes.len() + 3 - position) / 4);
        bytes.iter_mut().skip(position).step_by(4).zip(group).for_each(|(to, from)| *to = *from);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_groups_take_the_odd_bytes() {
        assert_eq!(interleave(b"aeibfjcgdh"), b"abcdefghij");
        assert_eq!(interleave(b"a"), b"a");
    }
}
