//! The relative change of each module in each layer, with experts taken together.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use shardstore::diff::TensorChange;

use super::patterns::{number, starred};
use super::summary::Totals;

pub struct HeatMap {
    pub rows: Vec<Row>,
    /// The layers of each column.
    pub columns: Vec<RangeInclusive<u64>>,
    /// See [`scale_of`].
    pub scale: Option<[f64; 2]>,
}

pub struct Row {
    pub module: String,
    /// The names of its tensors, with a star for each number.
    pub pattern: String,
    /// Absent where no tensor differs.
    pub cells: Vec<Option<Totals>>,
}

#[derive(Clone, Copy)]
pub enum Heat {
    Unchanged,
    /// From 0 to 1 along the scale, which is logarithmic.
    Level(f64),
    /// It differs, but there is no figure: it was added, removed or all zeros.
    Unmeasured,
    /// It has new NaN or Inf.
    Spoilt,
}

impl Heat {
    pub fn of(cell: Option<Totals>, scale: Option<[f64; 2]>) -> Self {
        let Some(cell) = cell else { return Self::Unchanged };
        match (cell.relative_l2(), scale) {
            _ if cell.is_spoilt() => Self::Spoilt,
            (Some(0.0), _) => Self::Unchanged,
            (Some(figure), Some([low, high])) if low < high => {
                Self::Level((figure / low).ln() / (high / low).ln())
            }
            (Some(_), _) => Self::Level(1.0),
            (None, _) => Self::Unmeasured,
        }
    }
}

/// The smallest and the largest relative L2 above zero.
pub fn scale_of<'a>(cells: impl Iterator<Item = &'a Totals>) -> Option<[f64; 2]> {
    let figures = cells.filter_map(Totals::relative_l2).filter(|figure| *figure > 0.0);
    figures.map(|it| [it, it]).reduce(|[low, high], [it, _]| [low.min(it), high.max(it)])
}

impl HeatMap {
    /// Neighbouring layers share a column where there are more than `most_columns`. `None` if no
    /// layer's values changed.
    pub fn of(tensors: &[TensorChange], most_columns: u64) -> Option<Self> {
        let layered = || {
            let weights = tensors.iter().filter(|tensor| !tensor.training_state);
            weights.filter_map(|it| {
                Some((it, it.name.split('.').find_map(number)?, it.values.as_ref()?))
            })
        };
        let last = layered().map(|(_, layer, _)| layer).max()?;
        let step = (last / most_columns).saturating_add(1);
        let columns: Vec<_> = (0..=last / step)
            .map(|column| column * step..=(column * step).saturating_add(step - 1).min(last))
            .collect();
        let has_many_sets = layered().zip(layered().skip(1)).any(|(a, b)| a.0.set != b.0.set);

        let (mut rows, mut places) = (Vec::new(), HashMap::new());
        for (tensor, layer, values) in layered() {
            let mut module = starred(&tensor.name);
            if has_many_sets {
                module = format!("{}: {module}", tensor.set);
            }
            let at = *places.entry(module).or_insert_with_key(|module| {
                let (module, pattern) = (module.clone(), starred(&tensor.name));
                rows.push(Row { module, pattern, cells: vec![None; columns.len()] });
                rows.len() - 1
            });
            rows[at].cells[(layer / step) as usize].get_or_insert_default().add(values);
        }
        shorten(&mut rows);

        let cells = || rows.iter().flat_map(|row| row.cells.iter().flatten());
        let scale = scale_of(cells());
        let has_news = cells().any(|cell| cell.changed > 0 || cell.is_spoilt());
        has_news.then_some(Self { rows, columns, scale })
    }

    /// Keeps the `most` rows that changed most, in their order, and says how many went.
    pub fn keep_hottest(&mut self, most: usize) -> usize {
        let rank = |cell: &Totals| match cell.is_spoilt() {
            true => f64::INFINITY,
            false => cell.relative_l2().unwrap_or(0.0),
        };
        let peak = |row: &Row| row.cells.iter().flatten().map(rank).fold(0.0, f64::max);
        let mut rows: Vec<_> =
            self.rows.drain(..).map(|row| (peak(&row), row)).enumerate().collect();
        rows.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
        let dropped = rows.len().saturating_sub(most);
        rows.truncate(most);
        rows.sort_by_key(|(at, _)| *at);
        self.rows.extend(rows.into_iter().map(|(_, (_, row))| row));
        dropped
    }
}

/// Drops what comes before the layer's number, if all rows have it in common.
fn shorten(rows: &mut [Row]) {
    let stack_len = rows[0].module.find("*.").map_or(0, |star| star + 2);
    let stack = rows[0].module[..stack_len].to_owned();
    if rows.iter().all(|row| row.module.starts_with(&stack)) {
        rows.iter_mut().for_each(|row| row.module.replace_range(..stack_len, ""));
    }
}
