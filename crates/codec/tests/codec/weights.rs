//! Seeded stand-ins for weights and for what training does to them.

use shardstore_codec::{Element, cast};

/// SplitMix64, which will give the same numbers for ever.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.next() % end as u64) as usize
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.next() as u8).collect()
    }

    /// Close to normal, with a standard deviation of 1.
    fn normal(&mut self) -> f64 {
        let sum: f64 = (0..3).map(|_| (self.next() >> 11) as f64 / (1u64 << 52) as f64).sum();
        sum - 3.0
    }

    pub fn weights(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| 0.2 * self.normal()).collect()
    }

    pub fn step(&mut self, weights: &[f64], size: f64) -> Vec<f64> {
        weights.iter().map(|weight| weight + size * self.normal()).collect()
    }
}

/// Weights as a checkpoint holds them. Integer types get them quantised.
pub fn saved(weights: &[f64], element: Element) -> Vec<u8> {
    let doubles: Vec<u8> = weights.iter().flat_map(|weight| weight.to_le_bytes()).collect();
    let quantised = |weight: &f64| ((weight * 200.0) as i64).to_le_bytes();
    cast(&doubles, Element::F64, element).unwrap_or_else(|| {
        weights.iter().flat_map(|w| quantised(w).into_iter().take(element.width())).collect()
    })
}
