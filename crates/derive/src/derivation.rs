//! How one tensor was made from others, and the program for any range of it.

use std::ops::Range;
use std::sync::Arc;

use shardstore_codec::MAX_CHUNK_LEN;

use crate::blocks::Method;
use crate::dtype::Dtype;
use crate::program::{Error, MAX_ELEMENTS, Operand, Program, Step};
use crate::scaling::{Scaling, try_multiplying};
use crate::tensors::{Matrix, Span, Window};
use crate::view::View;

/// The most that was done to a tensor. Each kind may include those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// One whole tensor in its own order, in the same float type or another.
    Cast,
    /// Transposed, permuted, cut from a larger tensor or joined from several.
    Rearranged,
    /// A block type, or an 8-bit type with scales.
    Quantised,
    /// A tensor with an adapter added, or a weighted mean of two.
    Merged,
}

/// The values of a range, element for element in the target's order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Values {
    /// Rearranged and merged, but not rounded to the target's dtype. Padding rows are zero.
    pub source: Vec<f32>,
    /// Dequantised, with the target's scales and zero points applied.
    pub target: Vec<f32>,
}

/// How a target tensor was made. Ranges count its bytes.
#[derive(Clone, Debug)]
pub struct Derivation {
    pub(crate) dtype: Dtype,
    pub(crate) matrix: Matrix,
    /// One for each input. Those of a product come last.
    pub(crate) views: Vec<View>,
    /// The steps that give the source's values.
    pub(crate) steps: Vec<Step>,
    /// How those were rounded on their way, as by an `F16` file between source and quantiser.
    pub(crate) rounding: Option<Step>,
    pub(crate) scaling: Option<Arc<Scaling>>,
    /// How they were rounded after the scale was applied.
    pub(crate) scaled_rounding: Option<Step>,
    pub(crate) method: Method,
    pub(crate) rearranged: bool,
    /// The share of a sample that was predicted wrongly.
    pub(crate) misses: f64,
}

impl Derivation {
    /// What was done.
    pub fn kind(&self) -> Kind {
        if self.views.len() > 1 {
            Kind::Merged
        } else if self.scaling.is_some() || matches!(self.dtype, Dtype::Blocks(_)) {
            Kind::Quantised
        } else if self.rearranged {
            Kind::Rearranged
        } else {
            Kind::Cast
        }
    }

    /// The candidates that it reads, each once. Those of an adapter come last.
    pub fn sources(&self) -> Vec<usize> {
        let mut seen = std::collections::HashSet::new();
        let patches = self.views.iter().flat_map(|view| &view.patches);
        patches.map(|patch| patch.source).filter(|&source| seen.insert(source)).collect()
    }

    /// The targets that hold this one's scales and zero points. Programs do not read them.
    pub fn scale_tensors(&self) -> &[usize] {
        self.scaling.as_ref().map_or(&[], |scaling| &scaling.tensors)
    }

    /// The share of a sample that was predicted exactly: of its bytes for a block type, and of its
    /// elements otherwise.
    pub fn agreement(&self) -> f64 {
        1.0 - self.misses
    }

    /// Whether every range reads from all along a source, so that long ranges cost less.
    pub fn transposes(&self) -> bool {
        self.views[0].patches.iter().any(|patch| patch.transposed)
    }

    /// Ranges start and end at multiples of this, which is one row.
    pub fn alignment(&self) -> u64 {
        self.dtype.bytes(self.matrix.columns as u64)
    }

    /// The length of the longest range, which is a multiple of the alignment.
    pub fn max_len(&self) -> u64 {
        let rows = (MAX_ELEMENTS / self.matrix.columns) as u64;
        rows.min(MAX_CHUNK_LEN as u64 / self.alignment()) * self.alignment()
    }

    /// For each input of a range, the spans of candidates whose bytes are to be joined.
    pub fn inputs(&self, range: Range<u64>) -> Result<Vec<Vec<Span>>, Error> {
        Ok(self.cut(self.window(range)?).map(|(_, spans)| spans).collect())
    }

    /// The program that best predicts `target`, the bytes of the range, from its inputs.
    ///
    /// `None` if the range is all padding, or if no program makes the dtype.
    pub fn program(
        &self,
        range: Range<u64>,
        inputs: &[&[u8]],
        target: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        let window = self.window_holding(range, target)?;
        if !self.reaches(window) || !self.dtype.is_predictable() {
            return Ok(None);
        }
        Ok(Some(self.draft(window, inputs, target)?.write()))
    }

    /// The values of a range on both sides, from its inputs and its own bytes.
    pub fn values(
        &self,
        range: Range<u64>,
        inputs: &[&[u8]],
        target: &[u8],
    ) -> Result<Values, Error> {
        let window = self.window_holding(range, target)?;
        Ok(Values {
            source: self.source_values(window, inputs)?,
            target: self.target_values(window, target),
        })
    }

    fn window(&self, range: Range<u64>) -> Result<Window, Error> {
        let row = self.alignment();
        let aligned = range.start.is_multiple_of(row) && range.end.is_multiple_of(row);
        let inside = !range.is_empty() && range.end / row <= self.matrix.all_rows() as u64;
        if !aligned || !inside || range.end - range.start > self.max_len() {
            return Err(Error("the range is not some whole rows of the tensor"));
        }
        let (top, bottom) = ((range.start / row) as usize, (range.end / row) as usize);
        Ok(Window { top, rows: bottom - top, ..self.matrix.whole() })
    }

    fn window_holding(&self, range: Range<u64>, target: &[u8]) -> Result<Window, Error> {
        if range.end.wrapping_sub(range.start) != target.len() as u64 {
            return Err(Error("the bytes are not as long as their range"));
        }
        self.window(range)
    }

    fn reaches(&self, window: Window) -> bool {
        self.views[0].patches.iter().any(|patch| patch.place.overlap(window).is_some())
    }

    /// Each view's operand and spans for a window.
    pub(crate) fn cut(&self, window: Window) -> impl Iterator<Item = (Operand, Vec<Span>)> {
        let product = self.steps.iter().find_map(|step| match *step {
            Step::Product { left, rank } => Some((left, rank)),
            _ => None,
        });
        self.views.iter().enumerate().map(move |(at, view)| match product {
            Some((left, rank)) if at == left => {
                view.cut(Window { left: 0, columns: rank, ..window })
            }
            Some((left, rank)) if at > left => view.cut(Window { top: 0, rows: rank, ..window }),
            _ => view.cut(window),
        })
    }

    fn source_program(&self, window: Window, dtype: Dtype) -> Program {
        let operands = self.cut(window).map(|(operand, _)| operand).collect();
        Program::new(dtype, (window.rows, window.columns), operands, self.steps.clone())
    }

    pub(crate) fn source_values(
        &self,
        window: Window,
        inputs: &[&[u8]],
    ) -> Result<Vec<f32>, Error> {
        if !self.reaches(window) {
            return Ok(vec![0.0; window.count()]);
        }
        self.source_program(window, crate::dtype::F32).values(inputs)
    }

    pub(crate) fn target_values(&self, window: Window, bytes: &[u8]) -> Vec<f32> {
        let mut values = self.dtype.values(bytes);
        if let Some(scaling) = &self.scaling {
            scaling.apply(window, &mut values);
        }
        values
    }

    /// The program that predicts `target`, the bytes of a window at the left edge.
    pub(crate) fn draft(
        &self,
        window: Window,
        inputs: &[&[u8]],
        target: &[u8],
    ) -> Result<Program, Error> {
        let mut program = self.source_program(window, self.dtype);
        program.steps.extend(self.rounding.clone());
        if let Some(scaling) = &self.scaling {
            program.steps.extend(scaling.steps(window, self.scaled_rounding.clone()));
        }
        program.method = self.method;
        program.describe(inputs, target)?;
        try_multiplying(&mut program, inputs, target)?;
        Ok(program)
    }
}
