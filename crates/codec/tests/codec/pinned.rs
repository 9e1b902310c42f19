//! Payloads as released versions wrote them, which must decode for ever.
//!
//! The files in `pinned/` never change. When the encoder learns to do better on a case, move the
//! case's name to [`DECODE_ONLY`] and pin the new payload under another.

use std::path::Path;

use shardstore_codec::Element::{BF16, Byte, F8E4M3, F8E5M2, F16, F32, F64};
use shardstore_codec::{Codec, Element, cast, decode};

use crate::weights::{Random, saved};
use crate::{base, round_trip};

/// Cases that the encoder need not reproduce. zstd's output depends on its version.
const DECODE_ONLY: [&str; 1] = ["zstd"];

struct Case {
    name: &'static str,
    codec: Codec,
    data: (Vec<u8>, Element),
    base: (Vec<u8>, Element),
}

fn cases() -> Vec<Case> {
    let before = |count: usize, element| (saved(&Random(1).weights(count), element), element);
    let after = |count: usize, size: f64, element| {
        (saved(&Random(2).step(&Random(1).weights(count), size), element), element)
    };
    let recast = |(bytes, from): (Vec<u8>, Element), to| (cast(&bytes, from, to).unwrap(), to);
    let trailed = |(bytes, element): (Vec<u8>, Element)| ([&bytes[..], b"end"].concat(), element);
    let none = || (Vec::new(), Byte);
    let case = |name, codec, data, base| Case { name, codec, data, base };
    vec![
        case("raw", Codec::Raw, (Random(3).bytes(40), Byte), none()),
        case("zstd", Codec::Zstd, (b"model.layers.0.weight\n".repeat(50), Byte), none()),
        case("float-e4m3", Codec::Float, before(500, F8E4M3), none()),
        case("float-bf16", Codec::Float, before(2100, BF16), none()),
        case("float-f32-trailing", Codec::Float, trailed(before(200, F32)), none()),
        case("float-f64", Codec::Float, before(200, F64), none()),
        case("float-upcast-f16", Codec::Float, recast(before(300, F16), F32), none()),
        case("delta-byte", Codec::Delta, after(1000, 1e-2, Byte), before(1000, Byte)),
        case("delta-e5m2", Codec::Delta, after(4200, 1e-2, F8E5M2), before(4200, F8E5M2)),
        case("delta-bf16", Codec::Delta, after(131_100, 3e-5, BF16), before(131_100, BF16)),
        case("delta-f32", Codec::Delta, after(2100, 1e-4, F32), before(2100, F32)),
        case("delta-f64", Codec::Delta, after(200, 1e-9, F64), before(200, F64)),
        case("delta-grown", Codec::Delta, after(1100, 4e-4, F16), before(1000, F16)),
        case("delta-on-cast", Codec::Delta, after(500, 1e-4, F32), before(600, BF16)),
        case("sparse-byte", Codec::Sparse, after(5000, 1e-4, Byte), before(5000, Byte)),
        case("sparse-e4m3", Codec::Sparse, after(200_000, 2e-4, F8E4M3), before(200_000, F8E4M3)),
        case("sparse-bf16", Codec::Sparse, after(400_000, 2e-6, BF16), before(400_000, BF16)),
        case("sparse-f32", Codec::Sparse, after(200_000, 3e-11, F32), before(200_000, F32)),
        case("sparse-grown", Codec::Sparse, after(5100, 2e-6, BF16), before(5000, BF16)),
        case("sparse-exact-cast", Codec::Sparse, before(5000, F16), before(5000, F32)),
    ]
}

#[test]
fn pinned_payloads_decode_and_every_cpu_writes_them() {
    for Case { name, codec, data: (data, element), base: (old, base_element) } in cases() {
        let written = round_trip(&data, element, base(&old, base_element));
        assert_eq!(written.0, codec, "{name}");
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/codec/pinned/{name}.bin"));
        if !path.exists() && std::env::var_os("PIN_NEW_PAYLOADS").is_some() {
            std::fs::write(&path, &written.1).unwrap();
        }
        let pinned = std::fs::read(path).expect("set PIN_NEW_PAYLOADS=1 to pin a new case");
        let mut chunk = old;
        assert_eq!(decode(codec, &pinned, data.len(), &mut chunk), Ok(()), "{name}");
        assert!(chunk == data, "{name} decodes to other bytes");
        assert!(
            written.1 == pinned || DECODE_ONLY.contains(&name),
            "{name} encodes to other bytes"
        );
    }
}

#[test]
fn codec_bytes_and_names() {
    let known = (0..=255).filter_map(Codec::from_byte).map(|codec| (codec.byte(), codec.name()));
    assert!(known.eq([(0, "raw"), (1, "zstd"), (2, "float"), (3, "delta"), (4, "sparse")]));
}
