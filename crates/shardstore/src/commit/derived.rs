//! Predicts a tensor from the stored tensors that it was made from.

use std::ops::Range;

use shardstore_derive::{Derivation, Tensors};

use super::recipes::{Inputs, Predictor};
use crate::Result;
use crate::format::segments::element_of;
use crate::weights::candidates::Candidates;

pub(crate) struct Derived<'a> {
    pub sources: &'a Candidates,
    pub derivation: Derivation,
    pub targets: &'a dyn Tensors,
    /// The tensor's place among those.
    pub target: usize,
}

impl Derived<'_> {
    /// The whole rows that hold `bytes`.
    fn rows_around(&self, bytes: &Range<u64>) -> Range<u64> {
        let row = self.derivation.alignment();
        bytes.start - bytes.start % row..bytes.end.next_multiple_of(row)
    }

    /// The prediction of at least the first `len` bytes.
    pub fn predict_start(&self, len: u64) -> Result<Option<Vec<u8>>> {
        let rows = self.rows_around(&(0..len));
        let Ok(spans) = self.derivation.inputs(rows.clone()) else { return Ok(None) };
        let inputs = spans.iter().map(|spans| self.sources.read_spans(spans));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let Some(program) = self.program_for_rows(rows.clone(), &inputs) else { return Ok(None) };
        let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        Ok(shardstore_derive::run(&program, &inputs, rows.end as usize).ok())
    }

    fn program_for_rows(&self, rows: Range<u64>, inputs: &[Vec<u8>]) -> Option<Vec<u8>> {
        let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
        // The margins may lie in other windows. Should the file have changed since the chunk was
        // read, only the prediction suffers.
        let target = self.targets.read(self.target, rows.clone())?;
        self.derivation.program(rows, &inputs, &target).ok()?
    }
}

impl Predictor for Derived<'_> {
    fn max_len(&self) -> u64 {
        self.derivation.max_len().saturating_sub(2 * self.derivation.alignment())
    }

    fn inputs(&self, bytes: Range<u64>) -> Result<Inputs> {
        let rows = self.rows_around(&bytes);
        let margins = [bytes.start - rows.start, rows.end - bytes.end].map(|it| it as u32);
        let mut gathers = Vec::new();
        for spans in self.derivation.inputs(rows).unwrap_or_default() {
            let dtype = spans.first().map_or("", |span| &self.sources.list()[span.tensor].dtype);
            gathers.push((self.sources.gather(&spans)?, element_of(dtype)));
        }
        Ok(Inputs { gathers, margins })
    }

    fn program(&self, bytes: Range<u64>, inputs: &[Vec<u8>], _: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.program_for_rows(self.rows_around(&bytes), inputs))
    }
}
