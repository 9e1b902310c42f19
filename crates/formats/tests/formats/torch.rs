use std::io::{self, Read, Seek, SeekFrom};

use shardstore_formats::{Format, read_layout};

use crate::files::{assert_opaque, defects, fixture, layout, replaced, tensor, tensors};
use crate::stored_zip;

#[track_caller]
fn assert_same_tensors(torch: &str, safetensors: &str, count: usize) {
    let file = fixture(torch);
    assert_eq!((layout(torch, &file).format, defects(torch, &file)), (Format::Torch, vec![]));
    let expected = tensors(safetensors, &fixture(safetensors));
    assert_eq!(expected.len(), count);
    assert_eq!(tensors(torch, &file), expected);
}

#[test]
fn a_tied_model_has_the_tensors_that_transformers_keeps() {
    for name in ["tied.bin", "tied-head-first.bin"] {
        assert_same_tensors(name, "tied.safetensors", 11);
        let spans = layout(name, &fixture(name)).tensors;
        let tied: Vec<_> = spans.iter().filter(|span| !span.aliases.is_empty()).collect();
        assert_eq!((tied.len(), &*tied[0].name), (1, "model.embed_tokens.weight"));
        assert_eq!(tied[0].aliases, ["lm_head.weight"]);
    }
}

#[test]
fn every_dtype_has_its_safetensors_name_and_shape() {
    assert_same_tensors("dtypes.pt", "dtypes.safetensors", 22);
}

#[test]
fn nested_tensors_are_named_by_their_path() {
    assert_same_tensors("optimizer.pt", "optimizer.safetensors", 6);
}

#[test]
fn a_pickled_module_has_the_names_of_its_state_dict_in_any_protocol() {
    for protocol in [1, 2, 5] {
        assert_same_tensors(&format!("module-protocol-{protocol}.pt"), "module.safetensors", 7);
    }
}

#[test]
fn views_are_spans_only_where_they_are_dense_and_disjoint() {
    let counting = |start: u8| Vec::from_iter(start..start + 6);
    let file = fixture("views.pt");
    assert_eq!(
        tensors("views.pt", &file),
        [
            tensor("a.b", "U8", &[6], counting(40)),
            tensor("a.b#2", "U8", &[6], counting(50)),
            tensor("args.mask", "U8", &[6], counting(70)),
            tensor("bare#storage", "U8", &[6], counting(80)),
            tensor("conjugate#storage", "C64", &[1], [0f32, 1.0].map(f32::to_le_bytes).concat()),
            tensor("expanded", "U8", &[1, 6], counting(30)),
            tensor("k", "U8", &[2], [4, 5]),
            tensor("list.4.0", "U8", &[6], counting(60)),
            tensor("q", "U8", &[3], [0, 1, 2]),
            tensor("transposed#storage", "U8", &[6], counting(10)),
            tensor("whole#storage", "U8", &[6], counting(20)),
        ]
    );
    let layout = layout("views.pt", &file);
    assert_eq!(layout.views, ["transposed", "whole", "part", "bare", "conjugate"]);
    assert_eq!(layout.unaccounted().unwrap().tensor.as_deref(), Some("args.table"));
}

#[test]
fn a_tensor_saved_on_its_own_has_a_name() {
    assert_eq!(tensors("a.pt", &fixture("lone.pt")), [tensor("tensor", "U8", &[3], [0, 1, 2])]);
}

#[test]
fn what_is_not_understood_is_opaque_with_a_note() {
    assert_opaque("pytorch_model.bin", b"\x80\x02}q\0.", "opaque", "torch.save");
    assert_opaque("a.pt", &fixture("deflated.pt"), "opaque", "compressed");
    assert_opaque("a.ckpt", &stored_zip::write(&[("a.txt", b"a")]), "opaque", "torch.save");
    let big = stored_zip::write(&[("a/data.pkl", b"N."), ("a/byteorder", b"big")]);
    assert_opaque("a.pt", &big, "opaque", "big-endian");
}

#[test]
fn a_cut_off_zip_is_an_error_under_any_name() {
    let file = fixture("lone.pt");
    assert_opaque("checkpoint.pth.tar", &file[..file.len() - 1], "truncated", "cut off");
    assert_eq!(defects("pictures.zip", &stored_zip::write(&[("a.png", &[1; 99])])[..60]), []);
}

#[test]
fn zeros_in_place_of_a_record_are_an_error() {
    let mut file = fixture("tied.bin");
    let storage = layout("a.pt", &file).tensors[3].offset as usize;
    file[storage - 160..storage].fill(0);
    assert_opaque("a.pt", &file, "malformed", "is damaged");
    let file = replaced(&fixture("tied.bin"), b"PK\x01\x02", &[0; 4]);
    assert_opaque("a.pt", &file, "malformed", "directory is damaged");
}

/// `bytes` after `zeros` bytes that need no memory, with `opening` over the first of them.
struct Padded {
    opening: Vec<u8>,
    zeros: u64,
    bytes: Vec<u8>,
    position: u64,
}

impl Read for Padded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        for byte in buffer.iter_mut() {
            *byte = match self.position.checked_sub(self.zeros) {
                Some(at) => self.bytes[at as usize],
                None => self.opening.get(self.position as usize).copied().unwrap_or(0),
            };
            self.position += 1;
        }
        Ok(buffer.len())
    }
}

impl Seek for Padded {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        self.position = position;
        Ok(position)
    }
}

#[test]
fn sizes_and_offsets_beyond_4_gib_are_read_from_zip64_records() {
    const SIZE: u64 = 5 << 30;
    let pickle = [
        &b"ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nByteStorage\nV0\ntQ"[..],
        format!("K\0L{SIZE}L\n").as_bytes(),
        b"\x85K\x01\x85tR.",
    ]
    .concat();
    let local = |name: &str| {
        [&b"PK\x03\x04"[..], &[0; 22], &[name.len() as u8, 0, 0, 0], name.as_bytes()].concat()
    };
    let central = |name: &str, size: u64, offset: u64| {
        let lengths = [name.len() as u8, 0, 28, 0];
        let fixed = [&b"PK\x01\x02"[..], &[0; 16], &[0xff; 8], &lengths, &[0; 10], &[0xff; 4]];
        let wide = [size, size, offset].map(u64::to_le_bytes).concat();
        [&fixed.concat(), name.as_bytes(), &[1, 0, 24, 0], &wide].concat()
    };
    let opening = local("a/data/0");
    let zeros = opening.len() as u64 + SIZE;
    let entry = [local("a/data.pkl"), pickle.clone()].concat();
    let directory =
        [central("a/data/0", SIZE, 0), central("a/data.pkl", pickle.len() as u64, zeros)].concat();
    let (start, size) = (zeros + entry.len() as u64, directory.len() as u64);
    let end = [&b"PK\x06\x06"[..], &[0; 28], &[2, size, start].map(u64::to_le_bytes).concat()];
    let locator = [&b"PK\x06\x07\0\0\0\0"[..], &(start + size).to_le_bytes(), &[0; 4]];
    let bytes =
        [entry, directory, end.concat(), locator.concat(), b"PK\x05\x06".into(), vec![0xff; 18]];

    let mut file = Padded { opening, zeros, bytes: bytes.concat(), position: 0 };
    let len = zeros + file.bytes.len() as u64;
    let span = &read_layout("a.pt", &mut file, len).unwrap().tensors[0];
    assert_eq!((span.offset, span.len, &span.shape[..]), (38, SIZE, &[SIZE][..]));
}
