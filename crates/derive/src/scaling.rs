//! The scales and zero points of an 8-bit tensor, and the steps that quantise with them.

use crate::program::{Error, Grid, Program, Step};
use crate::tensors::Window;

/// An element's value is `(code - zero point) * scale`, with the numbers of its cell.
#[derive(Clone, Debug)]
pub(crate) struct Scaling {
    pub cell_rows: usize,
    pub cell_columns: usize,
    /// How many cells lie across the tensor.
    pub across: usize,
    pub scales: Vec<f32>,
    pub zero_points: Option<Vec<f32>>,
    /// The tensors that these were read from.
    pub tensors: Vec<usize>,
}

impl Scaling {
    /// Turns the codes of a window into values.
    pub fn apply(&self, window: Window, codes: &mut [f32]) {
        for (row, codes) in (window.top..).zip(codes.chunks_mut(window.columns)) {
            let first = row / self.cell_rows * self.across;
            // The window may begin inside a cell.
            let len = (self.cell_columns - window.left % self.cell_columns).min(codes.len());
            let (head, rest) = codes.split_at_mut(len);
            let runs = std::iter::once(head).chain(rest.chunks_mut(self.cell_columns));
            for (cell, codes) in (first + window.left / self.cell_columns..).zip(runs) {
                let zero_point = self.zero_points.as_ref().map_or(0.0, |points| points[cell]);
                let scale = self.scales[cell];
                codes.iter_mut().for_each(|code| *code = (*code - zero_point) * scale);
            }
        }
    }

    /// The steps that turn values into codes, for a window at the left edge.
    pub fn steps(&self, window: Window, rounding: Option<Step>) -> Vec<Step> {
        let grid = |numbers: &[f32]| {
            let (first, bottom) = (window.top / self.cell_rows, window.top + window.rows);
            let rows =
                numbers.chunks(self.across).take(bottom.div_ceil(self.cell_rows)).skip(first);
            let across = window.columns.div_ceil(self.cell_columns);
            // Only the cells' part within the window counts, which keeps these numbers small.
            let within = first + 1 == bottom.div_ceil(self.cell_rows);
            Grid {
                cell_rows: if within { window.rows } else { self.cell_rows },
                cell_columns: self.cell_columns.min(window.columns),
                rows_above: if within { 0 } else { window.top % self.cell_rows },
                numbers: rows.flat_map(|row| &row[..across]).copied().collect(),
            }
        };
        let shift = self.zero_points.as_deref().map(|points| Step::Shift(grid(points)));
        [Some(Step::DivideBy(grid(&self.scales))), rounding, shift].into_iter().flatten().collect()
    }
}

/// Replaces a division by the scales with a multiplication, if that predicts `target` better.
///
/// Many quantisers multiply by a factor and store its inverse. Inverting that again gives the
/// factor or a neighbour of it, and the last bit decides the many ties that short floats have.
pub(crate) fn try_multiplying(
    program: &mut Program,
    inputs: &[&[u8]],
    target: &[u8],
) -> Result<(), Error> {
    let division = program.steps.iter().enumerate().find_map(|(at, step)| match step {
        Step::DivideBy(grid) => Some((at, grid.clone())),
        _ => None,
    });
    let Some((at, scales)) = division else { return Ok(()) };
    let misses_by_cell = |program: &Program| {
        let (prediction, mut misses) = (program.run(inputs)?, vec![0; scales.numbers.len()]);
        let mut start = 0;
        for (len, cell) in scales.runs(program.shape.1, 0, target.len()) {
            misses[cell] += count_misses(&prediction[start..][..len], &target[start..][..len]);
            start += len;
        }
        Ok(misses)
    };
    let dividing = count_misses(&program.run(inputs)?, target);
    if dividing == 0 || dividing > target.len() / 16 {
        return Ok(());
    }
    let (mut best, mut fewest) = (scales.clone(), vec![usize::MAX; scales.numbers.len()]);
    for nudge in [0, 1, -1] {
        let factor =
            |scale: &f32| f32::from_bits(scale.recip().to_bits().wrapping_add_signed(nudge));
        let factors: Vec<_> = scales.numbers.iter().map(factor).collect();
        program.steps[at] = Step::MultiplyBy(Grid { numbers: factors.clone(), ..scales });
        for (cell, misses) in misses_by_cell(program)?.into_iter().enumerate() {
            if misses < fewest[cell] {
                (fewest[cell], best.numbers[cell]) = (misses, factors[cell]);
            }
        }
        if fewest.iter().all(|&misses| misses == 0) {
            break;
        }
    }
    let better = fewest.iter().sum::<usize>() < dividing;
    program.steps[at] = if better { Step::MultiplyBy(best) } else { Step::DivideBy(scales) };
    Ok(())
}

pub(crate) fn count_misses(prediction: &[u8], target: &[u8]) -> usize {
    let runs = prediction.chunks(128).zip(target.chunks(128));
    let misses =
        |(a, b): (&[u8], &[u8])| a.iter().zip(b).map(|(a, b)| u8::from(a != b)).sum::<u8>();
    runs.map(|run| usize::from(misses(run))).sum()
}
