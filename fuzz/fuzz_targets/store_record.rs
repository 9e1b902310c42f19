//! The input is a record's header without its id, then its payload, then its base or sources.
#![no_main]
#![allow(dead_code)]

include!("../src/store_modules.rs");

use format::record::{Header, Record};
use format::wire::Cursor;
use id::PackId;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = Cursor(input);
    let Some(header) = Header::read_after_id(Id([0; 32]), &mut rest) else { return };
    // A record's place follows from the length of its header, so that has one spelling.
    let mut spelled = Vec::new();
    header.write_after_id(&mut spelled);
    assert_eq!(spelled, input[..input.len() - rest.0.len()]);

    let Some((payload, base)) = rest.0.split_at_checked(header.payload_len as usize) else {
        return;
    };
    let pack = PackId([7; 16]);
    let (lead, checksum) = Record::new(header.clone(), payload.to_vec().into()).frame(pack);
    let stored = [&lead, payload, &checksum].concat();
    assert!(header.is_intact(pack, &stored) && !header.is_intact(pack, &stored[1..]));
    assert_eq!(header.payload(&stored), Some(payload));
    assert!(header.decode_cost() > 0);

    // Longer ones only spend the time on filling memory.
    let mut stack = vec![base.to_vec(); header.needs().count()];
    if header.len <= 1 << 18 && header.decode(payload, &mut stack).is_some() {
        assert_eq!(stack[0].len(), header.len as usize);
    }
});
