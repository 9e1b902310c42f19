//! Tests of the whole crate. `tests/fixtures/make.py` wrote the fixtures.

mod files;
mod layouts;
mod programs;
mod real_tools;
mod search;

use files::{Memory, coded_len, ranges};
use shardstore_codec::{Element, cast, with_plain_kernels};
use shardstore_derive::{Derivation, Finder, Purpose, Tensor, run};

fn fixture(name: &str) -> String {
    let suffix = if name.contains('.') { "" } else { ".safetensors" };
    format!("{}/tests/fixtures/{name}{suffix}", env!("CARGO_MANIFEST_DIR"))
}

fn fixtures(names: &[&str]) -> Memory {
    Memory::of_files(&names.iter().map(|name| fixture(name)).collect::<Vec<_>>())
}

fn slices(inputs: &[Vec<u8>]) -> Vec<&[u8]> {
    inputs.iter().map(Vec::as_slice).collect()
}

fn find_all(purpose: Purpose, sources: &Memory, targets: &Memory) -> Vec<Option<Derivation>> {
    let mut finder = Finder::new(purpose, sources, targets);
    (0..targets.list.len()).map(|target| finder.find(target)).collect()
}

/// Predicts a target in ranges of `rows`, with both kinds of kernel. Returns the prediction and
/// the length of its programs.
fn predict(sources: &Memory, found: &Derivation, target: &[u8], rows: u64) -> (Vec<u8>, usize) {
    let (mut prediction, mut programs) = (Vec::new(), 0);
    for range in ranges(found, target.len(), rows) {
        let chunk = &target[range.start as usize..range.end as usize];
        let inputs = sources.gather(found, range.clone());
        let inputs = slices(&inputs);
        let Some(program) = found.program(range, &inputs, chunk).unwrap() else {
            prediction.resize(prediction.len() + chunk.len(), 0);
            continue;
        };
        let tuned = run(&program, &inputs, chunk.len()).unwrap();
        assert!(tuned == with_plain_kernels(|| run(&program, &inputs, chunk.len())).unwrap());
        prediction.extend(tuned);
        programs += program.len();
    }
    (prediction, programs)
}

/// Values that every float type of 16 bits or more holds exactly.
fn noise(seed: u64, count: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| (random.i32(-128..128) + random.i32(-127..128)) as f32 / 4096.0).collect()
}

impl Memory {
    fn add(&mut self, set: u32, name: &str, dtype: &str, shape: &[u64], values: &[f32]) {
        assert_eq!(shape.iter().product::<u64>(), values.len() as u64);
        let element = match dtype {
            "F16" => Element::F16,
            "BF16" => Element::BF16,
            _ => Element::F32,
        };
        let singles: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.bytes.push(cast(&singles, Element::F32, element).unwrap());
        self.list.push(Tensor { name: name.into(), dtype: dtype.into(), shape: shape.into(), set });
    }
}
