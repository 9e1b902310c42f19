//! Files from llama.cpp, transformers, torch and peft.

use shardstore_derive::{Kind, Purpose, block_size, dequantise};

use super::*;

/// A fixture, the fixtures that it was made from, and the most bytes that its prediction may miss.
pub const CASES: [(&str, &[&str], usize); 27] = [
    ("Q4_0.gguf", &["source"], 0),
    ("Q4_1.gguf", &["source"], 0),
    ("Q5_0.gguf", &["source"], 0),
    ("Q5_1.gguf", &["source"], 0),
    ("Q8_0.gguf", &["source"], 0),
    ("Q2_K.gguf", &["source"], 0),
    ("Q3_K.gguf", &["source"], 0),
    ("Q4_K.gguf", &["source"], 0),
    ("Q5_K.gguf", &["source"], 0),
    ("Q6_K.gguf", &["source"], 0),
    ("Q4_0-imatrix.gguf", &["source"], 0),
    ("Q5_0-imatrix.gguf", &["source"], 0),
    ("Q5_1-imatrix.gguf", &["source"], 200),
    ("Q4_K-imatrix.gguf", &["source"], 0),
    ("Q6_K-imatrix.gguf", &["source"], 0),
    ("fp8-block", &["source"], 0),
    ("fp8-channel", &["source"], 0),
    ("uint8-channel", &["source"], 4),
    ("int8-tensor", &["source"], 0),
    ("lora-bf16", &["source", "adapter"], 0),
    ("lora-bf16-safe", &["source", "adapter"], 0),
    ("lora-f16", &["source", "adapter"], 0),
    ("lora-f32", &["source", "adapter"], 0),
    ("lora-f32-conv", &["source", "adapter"], 0),
    ("mean-half", &["source", "other"], 0),
    ("mean-products", &["source", "other"], 0),
    ("mean-lerp", &["source", "other"], 0),
];

/// The derivation of a fixture's weight, and that weight's bytes.
pub fn derive(purpose: Purpose, sources: &Memory, name: &str) -> (Derivation, Vec<u8>) {
    let mut targets = fixtures(&[name]);
    let weight = (0..targets.list.len()).max_by_key(|&at| targets.bytes[at].len()).unwrap();
    let found = find_all(purpose, sources, &targets).swap_remove(weight);
    (found.unwrap_or_else(|| panic!("{name} has no source")), targets.bytes.swap_remove(weight))
}

#[test]
fn predictions_are_exact_wherever_the_tensor_is_cut() {
    for (name, sources, allowed) in CASES {
        let kind = if sources.len() > 1 { Kind::Merged } else { Kind::Quantised };
        let sources = fixtures(sources);
        let (found, target) = derive(Purpose::Storing, &sources, name);
        assert_eq!(found.kind(), kind, "{name}");
        for rows in [1, 5, 1000] {
            let (prediction, _) = predict(&sources, &found, &target, rows);
            let misses = prediction.iter().zip(&target).filter(|(a, b)| a != b).count();
            assert!(misses <= allowed, "{name} in ranges of {rows} rows has {misses} misses");
        }
    }
}

#[test]
fn side_data_is_smaller_than_the_scales_that_it_stands_for() {
    let sources = fixtures(&["source"]);
    for (name, most) in [("Q4_0.gguf", 20), ("Q4_K.gguf", 16 * 16), ("Q6_K.gguf", 16 * 12)] {
        let (found, target) = derive(Purpose::Storing, &sources, name);
        let (prediction, programs) = predict(&sources, &found, &target, 1000);
        let kept = programs + coded_len("U8", &target, Some(&prediction));
        assert!(kept <= most, "{name} takes {kept}");
    }
}

#[test]
fn zero_points_may_be_varints_as_in_onnx() {
    let (sources, mut targets) = (fixtures(&["source"]), fixtures(&["uint8-channel"]));
    let place = |word| targets.list.iter().position(|tensor| tensor.name.ends_with(word)).unwrap();
    let (points, weight) = (place("zero_point"), place("quantized"));
    let varint = |&point: &u8| if point < 0x80 { vec![point] } else { vec![point, 1] };
    targets.bytes[points] = targets.bytes[points].iter().flat_map(varint).collect();
    targets.list[points].dtype = "U8_VARINT".into();
    assert!(targets.bytes[points].len() > 16);
    let found = find_all(Purpose::Storing, &sources, &targets).swap_remove(weight).unwrap();
    assert!(found.agreement() > 0.999 && found.scale_tensors().contains(&points));
}

#[test]
fn the_true_source_is_chosen_over_a_near_one_that_comes_first() {
    let sources = fixtures(&["other", "source"]);
    for name in ["Q4_K.gguf", "Q8_0.gguf", "fp8-block"] {
        assert_eq!(derive(Purpose::Storing, &sources, name).0.sources(), [1], "{name}");
    }
}

#[test]
fn dequantising_gives_the_bits_that_pythons_gguf_does() {
    let sums = std::fs::read_to_string(fixture("dequantised.txt")).unwrap();
    assert_eq!(sums.lines().count(), 17);
    for (name, sum) in sums.lines().map(|line| line.split_once(' ').unwrap()) {
        let (file, mut values) = (fixtures(&[name]), Vec::new());
        assert!(dequantise(&file.list[0].dtype, &file.bytes[0], &mut values));
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        assert_eq!(format!("{:08x}", crc32fast::hash(&bytes)), sum, "{name}");
        let block = block_size(&file.list[0].dtype).unwrap();
        assert_eq!(file.bytes[0].len() / block.bytes * block.elements, 16 * 256);
    }
    assert!(!dequantise("IQ2_XS", &[0; 74], &mut Vec::new()));
}

#[test]
fn values_give_the_error_of_the_quantiser() {
    let sources = fixtures(&["source"]);
    for (name, least, most) in [
        ("Q8_0.gguf", 0.004, 0.007),
        ("Q2_K.gguf", 0.25, 0.35),
        ("IQ4_XS.gguf", 0.06, 0.09),
        ("IQ4_NL.gguf", 0.06, 0.09),
        ("fp8-block", 0.02, 0.03),
        ("uint8-channel", 0.004, 0.01),
        ("other", 0.1, 0.2),
    ] {
        let (found, target) = derive(Purpose::Comparing, &sources, name);
        let (mut error, mut size) = (0.0, 0.0);
        for range in ranges(&found, target.len(), 3) {
            let chunk = &target[range.start as usize..range.end as usize];
            let inputs = sources.gather(&found, range.clone());
            let values = found.values(range, &slices(&inputs), chunk).unwrap();
            for (source, target) in values.source.iter().zip(&values.target) {
                (error, size) = (error + (source - target).powi(2), size + source * source);
            }
        }
        let relative = (error / size).sqrt();
        assert!((least..most).contains(&relative), "{name} is off by {relative}");
    }
}
