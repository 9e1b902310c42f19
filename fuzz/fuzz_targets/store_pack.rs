//! The input is a pack, a directory whose checksum holds, and the payloads of a pack that is then cut.
#![no_main]
#![allow(dead_code)]

include!("../src/store_modules.rs");

use format::pack::{Entry, PackBuilder, Directory, parse_directory, scan};
use format::record::{Header, Kind, Record};
use format::wire::{Cursor, seal};
use id::PackId;

const PACK: PackId = PackId([7; 16]);

fn assert_in_order_within(entries: &[Entry], size: u64) {
    assert!(entries.windows(2).all(|pair| pair[0].range().end <= pair[1].offset));
    assert!(entries.last().is_none_or(|last| last.range().end <= size));
}

fn as_a_directory(input: &[u8]) {
    let mut tail = seal(&PACK.key(), input.to_vec());
    tail.extend((tail.len() as u32).to_le_bytes());
    tail.extend(b"SSp1");
    let headers = Cursor(input).rest(Header::read);
    let records: u64 = headers.iter().flatten().map(Header::stored_len).sum();
    match parse_directory(PACK, records + tail.len() as u64, &tail) {
        Directory::Whole(entries) => assert_in_order_within(&entries, records),
        Directory::Unknown => assert!(headers.is_none()),
        Directory::Longer(_) | Directory::Damaged => panic!("a sealed directory was taken for damage"),
    }
}

fn as_payloads(cut: u8, input: &[u8]) {
    let mut builder = PackBuilder::new();
    builder.id = PACK;
    for payload in input.split(|&byte| byte == b',').take(8) {
        builder.push(Record::of_metadata(Kind::List(Id([1; 32])), payload).unwrap());
    }
    let pack = builder.finish().concat();
    let Directory::Whole(mut entries) = parse_directory(PACK, pack.len() as u64, &pack) else {
        panic!("a new pack has no directory");
    };
    let left = &pack[..pack.len() * usize::from(cut) / 255];
    entries.retain(|entry| entry.range().end <= left.len() as u64);
    assert!(scan(PACK, left).starts_with(&entries));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let size = input.len() as u64;
    if let Directory::Longer(len) = parse_directory(PACK, size << 8, input) {
        assert!(len > size && len <= size << 8);
    }
    assert_in_order_within(&scan(PACK, input), size);
    as_a_directory(input);
    if let Some((&cut, rest)) = input.split_first() {
        as_payloads(cut, rest);
    }
});
