//! Usage: measure SOURCE... -- TARGET...
//!
//! For each target file, prints what its tensors would add to a store that has the sources, and
//! how fast that goes. With `VERBOSE` set, it also prints a line for each tensor.

#[path = "../tests/derive/files.rs"]
mod files;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use files::{Memory, coded_len, ranges};
use shardstore_derive::{Derivation, Finder, Purpose, run};

const CHUNK_ELEMENTS: u64 = 2 << 20;

#[derive(Default)]
struct Totals {
    gathered: usize,
    describing: Duration,
    running: Duration,
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let split = arguments.iter().position(|word| word == "--").expect("SOURCE... -- TARGET...");
    let sources = Memory::of_files(&arguments[..split]);
    for path in &arguments[split + 1..] {
        let targets = Memory::of_files(&[path]);
        let started = Instant::now();
        let mut finder = Finder::new(Purpose::Storing, &sources, &targets);
        let found: Vec<_> = (0..targets.list.len()).map(|target| finder.find(target)).collect();
        let finding = started.elapsed();
        let (mut kept, mut totals) = (0, Totals::default());
        for (at, (tensor, bytes)) in targets.list.iter().zip(&targets.bytes).enumerate() {
            let len = match &found[at] {
                Some(derivation) => derived_len(derivation, &sources, &targets, at, &mut totals),
                None => {
                    bytes.chunks(512 << 10).map(|chunk| coded_len(&tensor.dtype, chunk, None)).sum()
                }
            };
            kept += len;
            if std::env::var_os("VERBOSE").is_some() {
                let how = found[at].as_ref().map(|found| {
                    (found.kind(), &sources.list[found.sources()[0]].name, found.agreement())
                });
                println!(
                    "  {} {} {:?}: {len} of {}, {how:?}",
                    tensor.name,
                    tensor.dtype,
                    tensor.shape,
                    bytes.len()
                );
            }
        }
        let speed = |time: Duration| totals.gathered as f64 / time.as_secs_f64() / 1e9;
        println!(
            "{path}: {:.4} kept; {} of {} found in {} ms and {} reads; write {:.2}, run {:.2} GB/s",
            kept as f64 / targets.bytes.iter().map(Vec::len).sum::<usize>() as f64,
            found.iter().flatten().count(),
            found.len(),
            finding.as_millis(),
            sources.reads.swap(0, Ordering::Relaxed) + targets.reads.load(Ordering::Relaxed),
            speed(totals.describing),
            speed(totals.running),
        );
    }
}

/// The bytes of a tensor's programs, and of what they miss.
fn derived_len(
    derivation: &Derivation,
    sources: &Memory,
    targets: &Memory,
    target: usize,
    totals: &mut Totals,
) -> usize {
    let (tensor, bytes) = (&targets.list[target], &targets.bytes[target]);
    let columns =
        tensor.shape.iter().product::<u64>() * derivation.alignment() / bytes.len() as u64;
    let mut len = 0;
    for range in ranges(derivation, bytes.len(), CHUNK_ELEMENTS.div_ceil(columns)) {
        let chunk = &bytes[range.start as usize..range.end as usize];
        let inputs = sources.gather(derivation, range.clone());
        let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        let started = Instant::now();
        let program = derivation.program(range, &inputs, chunk).unwrap();
        let described = Instant::now();
        let prediction =
            program.as_ref().map(|program| run(program, &inputs, chunk.len()).unwrap());
        totals.running += described.elapsed();
        totals.describing += described - started;
        totals.gathered += inputs.iter().map(|input| input.len()).sum::<usize>();
        len += program.map_or(0, |program| program.len());
        len += coded_len(&tensor.dtype, chunk, prediction.as_deref());
    }
    len
}
