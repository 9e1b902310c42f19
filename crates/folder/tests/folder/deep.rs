//! Reading the tensors' data.

use std::sync::Mutex;

use shardstore_folder::{CheckOptions, FolderErrorKind, check};

use crate::model::{Model, safetensors, summary};

const FILE: &str = "model.safetensors";

fn deep_messages(dtype: &str, bytes: &[u8]) -> Vec<String> {
    let model = Model::empty();
    model.write(FILE, safetensors(&[("pad", "U8", &[1]), ("w", dtype, bytes)])).expect(&[]);
    let report = model.check_deep();
    assert!(report.contents_read);
    assert_eq!(report.ok, report.findings.iter().all(|finding| finding.code != "nan"));
    let causes = report.findings.iter().map(|finding| finding.message.split(';').next().unwrap());
    causes.map(|cause| cause.strip_prefix(r#"tensor "w" holds "#).unwrap().to_owned()).collect()
}

#[test]
fn nan_and_inf_are_counted_in_every_float_that_has_them() {
    let cases: [(&str, &[u8], &[u8]); 5] = [
        ("F64", &f64::NAN.to_le_bytes(), &f64::INFINITY.to_le_bytes()),
        ("F32", &f32::NAN.to_le_bytes(), &f32::NEG_INFINITY.to_le_bytes()),
        ("BF16", &[0x81, 0xff], &[0x80, 0x7f]),
        ("F16", &[0x01, 0x7c], &[0x00, 0xfc]),
        ("F8_E5M2", &[0x7d], &[0x7c]),
    ];
    for (dtype, nan, inf) in cases {
        let bytes = [nan, &[1; 400_000], inf, nan].concat();
        assert_eq!(deep_messages(dtype, &bytes), ["2 NaN values", "1 infinite value"], "{dtype}");
    }
    assert_eq!(deep_messages("F8_E4M3", &[0x7e, 0x7f]), ["1 NaN value"]);
    assert!(deep_messages("I32", &[0xff; 64]).is_empty());
}

#[test]
fn a_long_run_of_zeros_is_measured_across_the_threads_pieces() {
    let around = |before: usize, zeros| [vec![1; before], vec![0; zeros], vec![1; 9]].concat();
    assert!(deep_messages("U8", &around(3, 65_535)).is_empty());
    assert_eq!(deep_messages("U8", &around(3, 65_536)), ["a run of 65536 zero bytes"]);
    assert_eq!(deep_messages("U8", &around((12 << 20) - 7, 70_001)), ["a run of 70001 zero bytes"]);
}

#[test]
fn an_optimiser_may_hold_zeros() {
    let model = Model::empty();
    model.shard(FILE, &["a"]);
    model.write("optimizer.safetensors", safetensors(&[("exp_avg", "F32", &[0; 1 << 17])]));
    assert!(summary(&model.check_deep()).is_empty());
}

#[test]
fn progress_counts_every_byte_and_can_cancel() {
    let model = Model::empty();
    let size = model.write(FILE, safetensors(&[("w", "U8", &vec![1; 1 << 20])])).read(FILE).len();
    let mut options = CheckOptions::default();
    options.deep = true;
    let furthest = Mutex::new((0, 0));
    let record = |done, total| {
        let mut furthest = furthest.lock().unwrap();
        *furthest = (done, total).max(*furthest);
        true
    };
    check(&model.root, &options, &record).unwrap();
    assert_eq!(furthest.into_inner().unwrap(), (size as u64, size as u64));
    let error = check(&model.root, &options, &|done, _| done == 0).unwrap_err();
    assert_eq!(error.kind, FolderErrorKind::Cancelled);
}
