//! Proposes, from samples, which old weights each new one was made from.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use shardstore_derive::{self as derive, Derivation, Finder, Kind, Purpose, Tensors};

use super::weight::{NUMBER_LEN, Weight};
use crate::diff::contents::Contents;
use crate::diff::pairing::digest;
use crate::parallel::Workers;
use crate::tensor_names::is_number;
use crate::{Error, Result};

/// The search gives up after reading this many bytes without finding a source, as happens with
/// unrelated models.
const PATIENCE: u64 = 1 << 30;

/// Each read counts as at least this many bytes, since it decodes a whole chunk.
const LEAST_READ: u64 = 64 << 10;

/// Weights that look like `F32` tensors, so that a quantised one can be a source too.
struct AsFloats<'a> {
    side: &'a Contents,
    weights: &'a [Weight<'a>],
    list: Vec<derive::Tensor>,
    bytes_read: AtomicU64,
    failure: OnceLock<Error>,
}

impl<'a> AsFloats<'a> {
    fn new(side: &'a Contents, weights: &'a [Weight<'a>]) -> Self {
        let list = weights.iter().map(|weight| derive::Tensor {
            name: weight.tensor.name.clone(),
            dtype: "F32".into(),
            shape: weight.tensor.shape.clone(),
            set: 0,
        });
        let (bytes_read, failure) = Default::default();
        Self { side, weights, list: list.collect(), bytes_read, failure }
    }
}

impl Tensors for AsFloats<'_> {
    fn list(&self) -> &[derive::Tensor] {
        &self.list
    }

    fn read(&self, tensor: usize, bytes: Range<u64>) -> Option<Vec<u8>> {
        let weight = &self.weights[tensor];
        let elements = bytes.start / NUMBER_LEN..bytes.end.div_ceil(NUMBER_LEN);
        if elements.is_empty() || elements.end > weight.len() || self.failure.get().is_some() {
            return None;
        }
        let len = bytes.end - bytes.start;
        self.bytes_read.fetch_add(len.max(LEAST_READ), Ordering::Relaxed);
        let numbers = (weight.read(self.side, elements))
            .map_err(|error| self.failure.set(error.reaching(&weight.tensor.name)));
        let mut out = as_bytes(&numbers.ok()?.values);
        out.drain(..(bytes.start % NUMBER_LEN) as usize);
        out.truncate(len as usize);
        Some(out)
    }
}

pub(in crate::diff) fn as_bytes(numbers: &[f32]) -> Vec<u8> {
    numbers.iter().map(|number| number.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

/// For each new weight, how it may have been made from the old ones, both taken as `F32`.
pub(super) fn derivations(
    workers: &Workers,
    sides: [&Contents; 2],
    [old, new]: [&[Weight]; 2],
) -> Result<Vec<Option<Derivation>>> {
    let (old, new) = (AsFloats::new(sides[0], old), AsFloats::new(sides[1], new));
    let mut finder = Finder::new(Purpose::Comparing, &old, &new);
    let bytes_read = || [&old, &new].map(|it| it.bytes_read.load(Ordering::Relaxed)).iter().sum();
    let (mut found, mut misses, mut read_by_last_find) = (Vec::new(), HashMap::new(), 0u64);
    workers.observer().begin("pairing", new.weights.iter().map(|it| it.tensor.bytes).sum());
    for (at, Weight { tensor, .. }) in new.weights.iter().enumerate() {
        workers.go_on()?;
        // A module that has no source in one layer after another is tried ever more rarely.
        let module = Vec::from_iter(tensor.name.split('.').filter(|part| !is_number(part)));
        let misses: &mut u32 = misses.entry(digest(module)).or_default();
        let is_due = (*misses < 8 || misses.is_power_of_two())
            && read_by_last_find + PATIENCE > bytes_read();
        let derivation = is_due.then(|| finder.find(at)).flatten();
        let derivation = derivation.filter(|it| it.kind() != Kind::Merged);
        match derivation {
            Some(_) => (*misses, read_by_last_find) = (0, bytes_read()),
            None => *misses += 1,
        }
        found.push(derivation);
        workers.observer().advance(tensor.bytes);
    }
    drop(finder);
    old.failure.into_inner().or(new.failure.into_inner()).map_or(Ok(found), Err)
}
