//! Fits tables to counted values: a range is split only where that saves more than it costs.

use super::model::{Bucket, Model, Table, covering_bits};
use super::{BIT, Keys, log2};

/// What a bucket adds to the header.
const BUCKET_COST: u64 = 10 * BIT;

/// `log2(e)` bits.
const NAT: u64 = 94_548;

/// How often each key occurs in each context, among all values or a sample of them.
pub(crate) struct Histogram {
    keys: Keys,
    counts: Vec<u32>,
    counted: u64,
    population: u64,
}

impl Histogram {
    /// An empty histogram that will stand for `population` values.
    pub fn new(keys: Keys, contexts: usize, population: usize) -> Self {
        let counts = vec![0; keys.count() * contexts];
        Self { keys, counts, counted: 0, population: population as u64 }
    }

    /// Counts symbols: a symbol is `context * keys.count() + key`.
    pub fn add(&mut self, symbols: &[u16]) {
        for &symbol in symbols {
            self.counts[usize::from(symbol)] += 1;
        }
        self.counted += symbols.len() as u64;
    }

    /// The bytes that the values and their tables are likely to take.
    pub fn cost(&self, precision: u32) -> usize {
        let costs = self.counts.chunks(self.keys.count()).map(|c| self.prune(c, precision, 1).cost);
        let bits = costs.sum::<u64>() / (BIT / 16) * self.population / self.counted.max(1) / 16;
        (bits / 8) as usize
    }

    /// Tables of at most `2^precision` slots that can code the whole population.
    pub fn fit(&self, precision: u32) -> Model {
        let table = |counts| {
            let Pruned { mut buckets, escaped, precision, .. } = self.prune(counts, precision, 2);
            if buckets.is_empty() {
                let everything = Bucket { start: 0, bits: self.keys.width(), frequency: 1 };
                return Table { escape: 0, buckets: vec![everything] };
            }
            // A sample misses some values, and those take the escape.
            let escaped = escaped + u32::from(self.counted < self.population);
            let counts: Vec<_> = buckets.iter().map(|b| b.frequency).chain([escaped]).collect();
            let frequencies = apportion(&counts, 1 << precision);
            for (bucket, &frequency) in buckets.iter_mut().zip(&frequencies) {
                bucket.frequency = frequency;
            }
            Table { escape: frequencies[buckets.len()], buckets }
        };
        let tables = self.counts.chunks(self.keys.count()).map(table).collect();
        Model { width: self.keys.width(), tables }
    }

    /// A `caution` of 1 prices a sample fairly, and 2 gives tables that hold up better outside it.
    fn prune(&self, counts: &[u32], precision: u32, caution: u64) -> Pruned {
        let (ranges, total) = self.ranges(counts);
        if total == 0 {
            return Pruned { buckets: ranges, escaped: 0, cost: 0, precision: 0 };
        }
        // Frequencies finer than the counts they stand for would only lengthen the header.
        let values = u64::from(total) * self.population / self.counted;
        let precision = precision.min(values.ilog2().max(4) - 1);
        // In a sample a bucket has less to earn back, but part of what it earns is chance.
        let missed = self.population - self.counted;
        let mut prices = Prices {
            total: total.into(),
            log_total: log2(total),
            precision,
            bucket: (BUCKET_COST * self.counted + caution * NAT * missed) / self.population,
            skip: caution * caution * BIT / 2,
            escape: u64::from(self.keys.width() + precision.min(total.ilog2())) * BIT,
        };
        loop {
            let mut buckets = Vec::with_capacity(ranges.len());
            let (count, cost) = prices.choose(&ranges, &mut buckets);
            if buckets.len() < 1 << precision {
                let cost = cost + u64::from(total - count) * prices.escape;
                let escaped = total - buckets.iter().map(|b| b.frequency).sum::<u32>();
                return Pruned { buckets, escaped, cost, precision };
            }
            prices.bucket *= 2;
        }
    }

    /// The keys that occur, as buckets with their counts, and the number of values.
    fn ranges(&self, counts: &[u32]) -> (Vec<Bucket>, u32) {
        let mut ranges = Vec::with_capacity(256);
        let mut total = 0;
        for (first, group) in (0..).step_by(16).zip(counts.as_chunks::<16>().0) {
            if group.iter().fold(0, |any, count| any | count) == 0 {
                continue;
            }
            let mut present = (0..16).fold(0u32, |set, i| set | u32::from(group[i] != 0) << i);
            while present != 0 {
                let i = present.trailing_zeros();
                present &= present - 1;
                let frequency = group[i as usize];
                total += frequency;
                if let Some((start, bits)) = self.keys.range(first + i) {
                    ranges.push(Bucket { start, bits, frequency });
                }
            }
        }
        (ranges, total)
    }
}

/// The buckets worth keeping, with counts for frequencies.
struct Pruned {
    buckets: Vec<Bucket>,
    escaped: u32,
    cost: u64,
    precision: u32,
}

struct Prices {
    total: u64,
    log_total: u64,
    precision: u32,
    /// Of having one more bucket.
    bucket: u64,
    /// Of halving a range because the other half is empty, which in a sample may be chance.
    skip: u64,
    /// Of one value that has no bucket.
    escape: u64,
}

/// Neighbouring ranges that are coded together, with the cheapest buckets for them chosen.
#[derive(Clone, Copy, Default)]
struct Subtree {
    /// It lies among the `2^bits` values around `start`.
    start: u32,
    bits: u32,
    count: u32,
    cost: u64,
    /// Where its buckets begin in the list of all.
    first_bucket: usize,
}

impl Prices {
    /// Appends the cheapest buckets for `ranges`, and returns their count of values and cost.
    ///
    /// The ranges are the leaves of a binary tree over the values. Going up from them, each subtree
    /// becomes one bucket if that is cheaper than what was chosen for its two halves.
    fn choose(&self, ranges: &[Bucket], buckets: &mut Vec<Bucket>) -> (u32, u64) {
        // Lower halves that wait for their upper halves, each with the `bits` of the two together.
        let (mut waiting, mut depth) = ([(Subtree::default(), 0); 33], 0);
        for (at, &range) in ranges.iter().enumerate() {
            let Bucket { start, bits, frequency: count } = range;
            let cost = u64::from(count) * self.escape;
            let mut tree = Subtree { start, bits, count, cost, first_bucket: buckets.len() };
            self.unite_if_cheaper(&mut tree, buckets);
            let with_next = ranges.get(at + 1).map_or(u32::MAX, |&next| covering_bits(range, next));
            while depth > 0 && waiting[depth - 1].1 < with_next {
                depth -= 1;
                let (low, bits) = waiting[depth];
                let skipped = (bits - 1 - low.bits) + (bits - 1 - tree.bits);
                let cost = low.cost + tree.cost + u64::from(skipped.min(8)) * self.skip;
                tree = Subtree { bits, count: low.count + tree.count, cost, ..low };
                self.unite_if_cheaper(&mut tree, buckets);
            }
            waiting[depth] = (tree, with_next);
            depth += 1;
        }
        (waiting[0].0.count, waiting[0].0.cost)
    }

    #[inline(always)]
    fn unite_if_cheaper(&self, tree: &mut Subtree, buckets: &mut Vec<Bucket>) {
        let whole = self.as_bucket(tree.count, tree.bits);
        if whole <= tree.cost {
            tree.cost = whole;
            let start = (u64::from(tree.start) >> tree.bits << tree.bits) as u32;
            buckets.truncate(tree.first_bucket);
            buckets.push(Bucket { start, bits: tree.bits, frequency: tree.count });
        }
    }

    #[inline(always)]
    fn as_bucket(&self, count: u32, bits: u32) -> u64 {
        let values = u64::from(count);
        let naming = match self.total.checked_sub(values << self.precision) {
            // Even the rarest bucket has a whole slot, which the others pay for.
            Some(unearned) => {
                values * u64::from(self.precision) * BIT + ((unearned * NAT) >> self.precision)
            }
            None => values * (self.log_total - log2(count)),
        };
        self.bucket + naming + values * u64::from(bits) * BIT
    }
}

/// Shares out `slots` in proportion to `counts`, with at least one for any count but zero.
fn apportion(counts: &[u32], slots: u32) -> Vec<u32> {
    let total: u64 = counts.iter().map(|&count| u64::from(count)).sum();
    let slots_per_count = (u64::from(slots) << 32) / total;
    let share = |&count: &u32| {
        (((u64::from(count) * slots_per_count + (1 << 31)) >> 32) as u32).max(count.min(1))
    };
    let mut shares: Vec<u32> = counts.iter().map(share).collect();
    let given: u32 = shares.iter().sum();
    // A slot is worth about count / share to its bucket. The order compares that across.
    let by_worth = |a: &(u32, &mut u32), b: &(u32, &mut u32), half: i64| {
        let across = |count: u32, share: u32| i64::from(count) * (2 * i64::from(share) + half);
        across(a.0, *b.1).cmp(&across(b.0, *a.1))
    };
    for _ in given..slots {
        let entries = counts.iter().copied().zip(&mut shares);
        *entries.max_by(|a, b| by_worth(a, b, 1)).expect("a table has a bucket").1 += 1;
    }
    for _ in slots..given {
        let entries = counts.iter().copied().zip(&mut shares).filter(|entry| *entry.1 > 1);
        *entries.min_by(|a, b| by_worth(a, b, -1)).expect("slots outnumber buckets").1 -= 1;
    }
    shares
}
