//! What the search reads, and when it gives up.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use shardstore_derive::{Kind, Tensors};

use super::*;

/// Tensors of noise that take no memory. Those with the same seed have the same values.
#[derive(Default)]
struct Generated {
    list: Vec<Tensor>,
    seeds: Vec<u64>,
    reads: AtomicU64,
}

impl Generated {
    fn add(&mut self, set: u32, name: String, shape: &[u64], seed: u64) {
        self.list.push(Tensor { name, dtype: "BF16".into(), shape: shape.into(), set });
        self.seeds.push(seed);
    }

    /// 24 layers, and 400 MB.
    fn add_model(&mut self, set: u32, prefix: &str, seed: u64) {
        for (layer, part) in (0..24).flat_map(|layer| (0..8).map(move |part| (layer, part))) {
            let seed = 1000 * seed + 8 * layer + part;
            self.add(set, format!("{prefix}.{layer}.{prefix}{part}"), &[1024, 1024], seed);
        }
    }
}

impl Tensors for Generated {
    fn list(&self) -> &[Tensor] {
        &self.list
    }

    fn read(&self, tensor: usize, bytes: Range<u64>) -> Option<Vec<u8>> {
        self.reads.fetch_add(1, Relaxed);
        let mut out = vec![0; (bytes.end - bytes.start) as usize];
        for (page, out) in (bytes.start / 4096..).zip(out.chunks_mut(4096)) {
            fastrand::Rng::with_seed(self.seeds[tensor] << 32 | page).fill(out);
        }
        for word in out.as_chunks_mut::<2>().0 {
            word[1] = word[1] & 0x80 | 0x3c;
        }
        Some(out)
    }
}

/// The source of each target, and the reads on both sides.
fn search(sources: &Generated, targets: &Generated) -> (Vec<Option<usize>>, u64) {
    let mut finder = Finder::new(Purpose::Storing, sources, targets);
    let found = (0..targets.list.len()).map(|at| finder.find(at).map(|found| found.sources()[0]));
    (found.collect(), sources.reads.load(Relaxed) + targets.reads.load(Relaxed))
}

#[test]
fn an_unrelated_model_is_given_up_after_a_few_reads() {
    let (mut sources, mut targets) = (Generated::default(), Generated::default());
    (0..20).for_each(|set| sources.add_model(set, "layers", set.into()));
    targets.add_model(0, "layers", 99);
    let (found, reads) = search(&sources, &targets);
    assert!(found.iter().all(Option::is_none));
    // The targets are 768 chunks.
    assert!(reads <= 25, "{reads} reads");
}

#[test]
fn what_was_learned_leaves_one_read_on_each_side() {
    let (mut sources, mut targets) = (Generated::default(), Generated::default());
    (0..5).for_each(|set| sources.add_model(set, "layers", set.into()));
    targets.add_model(0, "blk", 3);
    let (found, reads) = search(&sources, &targets);
    assert_eq!(found, (3 * 192..4 * 192).map(Some).collect::<Vec<_>>());
    assert!(reads <= 2 * 192 + 10, "{reads} reads");
}

#[test]
fn many_tensors_cost_no_more_each_whether_or_not_names_help() {
    const COUNT: u64 = 10_000;
    for numbered in [true, false] {
        let (mut sources, mut targets) = (Generated::default(), Generated::default());
        for at in 0..COUNT {
            let (layer, expert) = (at / 100, at % 100);
            sources.add(0, format!("layers.{layer}.experts.{expert}.w1"), &[16, 16], at);
            let name =
                if numbered { format!("blk.{layer}.up.{expert}") } else { format!("MatMul_{at}") };
            targets.add(0, name, &[16, 16], at);
        }
        let (found, reads) = search(&sources, &targets);
        assert!(found == (0..COUNT as usize).map(Some).collect::<Vec<_>>());
        assert_eq!(reads, 2 * COUNT);
    }
}

#[test]
fn a_later_version_is_paired_but_left_to_the_ordinary_base() {
    let (sources, targets) = (fixtures(&["source", "adapter"]), fixtures(&["other"]));
    assert!(find_all(Purpose::Storing, &sources, &targets)[0].is_none());
    let found = find_all(Purpose::Comparing, &sources, &targets).remove(0).unwrap();
    assert_eq!((found.kind(), found.sources()), (Kind::Cast, vec![0]));
    assert!(found.agreement() < 0.1);
}

#[test]
fn vectors_that_are_all_alike_are_paired_with_the_nearest() {
    let (mut sources, mut targets) = (Memory::default(), Memory::default());
    for (seed, (from, to)) in (1..).zip([("a", "z"), ("b", "y"), ("c", "x")]) {
        let values = noise(0, 64).into_iter().zip(noise(seed, 64)).map(|(a, b)| 1.0 + a + b / 4.0);
        let values: Vec<_> = values.collect();
        sources.add(0, &format!("layers.0.{from}"), "F32", &[64], &values);
        targets.add(0, &format!("blk.0.{to}"), "F16", &[64], &values);
    }
    let found = find_all(Purpose::Comparing, &sources, &targets);
    assert_eq!(found.iter().flatten().flat_map(Derivation::sources).collect::<Vec<_>>(), [0, 1, 2]);
}

#[test]
fn tensors_that_cannot_be_read_or_make_no_sense_are_passed_over() {
    /// Reads give nothing, or too little.
    struct Damaged(Vec<Tensor>);
    impl Tensors for Damaged {
        fn list(&self) -> &[Tensor] {
            &self.0
        }

        fn read(&self, tensor: usize, _: Range<u64>) -> Option<Vec<u8>> {
            tensor.is_multiple_of(2).then(|| vec![1])
        }
    }
    let shapes: [&[u64]; 9] = [
        &[16, 256],
        &[16, 256],
        &[],
        &[0, 4],
        &[u64::MAX, 2],
        &[1 << 40],
        &[3, 7],
        &[256],
        &[2, 1 << 30],
    ];
    let mut list = Vec::new();
    for (dtype, shape) in
        ["BF16", "Q4_K", "I8", "BOOL", "?"].iter().flat_map(|a| shapes.map(|b| (a, b)))
    {
        let name = format!("layers.0.é{}", list.len());
        list.push(Tensor { name, dtype: dtype.to_string(), shape: shape.into(), set: 0 });
    }
    let (damaged, whole) = (Damaged(list), fixtures(&["source"]));
    let pairs: [(&dyn Tensors, &dyn Tensors); 3] =
        [(&damaged, &whole), (&whole, &damaged), (&damaged, &damaged)];
    for (sources, targets) in pairs {
        let mut finder = Finder::new(Purpose::Comparing, sources, targets);
        assert!((0..=targets.list().len()).all(|target| finder.find(target).is_none()));
    }
}
