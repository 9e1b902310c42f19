//! The input is a chunk list and a segment table. Each is given the length and the id that it
//! claims, which a fuzzer could not guess.
#![no_main]
#![allow(dead_code)]

include!("../src/store_modules.rs");

use format::segments::{Blob, content_id, parse_table};
use format::wire::Cursor;

/// The length and id of the next segment's blob, by a reading that checks nothing.
fn claimed_blob(bytes: &mut Cursor) -> Option<(u64, Id)> {
    let (flags, len, id) = (bytes.byte()?, bytes.number()?, bytes.id()?);
    if flags & 1 != 0 {
        bytes.id()?;
    }
    if flags & 2 != 0 {
        bytes.text().and(bytes.text())?;
        bytes.counted(u32::MAX, Cursor::number).and(bytes.counted(u32::MAX, Cursor::text))?;
    }
    Some((len, id))
}

fn total(blobs: &[(u64, Id)]) -> u64 {
    blobs.iter().fold(0, |sum, (len, _)| sum.wrapping_add(*len))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let blobs = Cursor(input).rest(claimed_blob).unwrap_or_default();
    if let Some(segments) = parse_table(input, total(&blobs), content_id(blobs.iter().copied())) {
        let (mut spelled, mut end) = (Vec::new(), 0u64);
        for segment in segments {
            assert_eq!(segment.offset, end);
            end += segment.blob.len;
            if segment.blob.list.is_none() {
                let chunks = segment.blob.own_chunks();
                assert_eq!(
                    chunks.iter().map(|it| u64::from(it.len)).sum::<u64>(),
                    segment.blob.len
                );
            }
            segment.write(&mut spelled);
        }
        assert_eq!(spelled, input);
    }

    let mut rest = Cursor(input);
    let Some(id) = rest.id() else { return };
    let chunks = rest.rest(|bytes| bytes.id().and_then(|id| Some((bytes.number()?, id))));
    let blob = Blob { id, len: total(&chunks.unwrap_or_default()), list: None };
    if let Some(chunks) = blob.parse_list(input) {
        assert!(chunks.iter().all(|chunk| chunk.len > 0));
        assert_eq!(Blob::encode_list(id, &chunks), input);
    }
});
