//! A heat map as a table.

use maud::{Markup, html};

use crate::diff::heat::Heat;
use crate::diff::summary::Totals;
use crate::units::figure;

/// The classes `heat-0` and up, in the style.
const SHADES: f64 = 12.0;
/// With more columns, a cell is too narrow for its figure.
const MOST_FIGURES: usize = 12;
const MOST_TICKS: usize = 16;

pub struct Grid {
    /// What the columns are.
    pub corner: &'static str,
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
    pub scale: Option<[f64; 2]>,
}

pub struct Row {
    pub label: Markup,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub totals: Option<Totals>,
    pub link: Option<String>,
}

impl Grid {
    pub fn render(&self) -> Markup {
        let per_tick = self.columns.len().div_ceil(MOST_TICKS).max(1);
        let is_dense = self.columns.len() > MOST_FIGURES;
        html! {
            table.heat.dense[is_dense] {
                colgroup { col.labels; col span=(self.columns.len()); }
                tr {
                    th scope="row" { (self.corner) }
                    @for columns in self.columns.chunks(per_tick) {
                        th scope="col" colspan=(columns.len()) {
                            // A short last group has no room for its label.
                            @if columns.len() == per_tick {
                                span { (columns[0].split('–').next().unwrap_or_default()) }
                            }
                        }
                    }
                }
                @for row in &self.rows {
                    tr {
                        th scope="row" { (row.label) }
                        @for (cell, column) in row.cells.iter().zip(&self.columns) {
                            (self.cell(cell, column))
                        }
                    }
                }
            }
            (self.legend())
        }
    }

    fn cell(&self, cell: &Cell, column: &str) -> Markup {
        let (class, meaning) = match Heat::of(cell.totals, self.scale) {
            Heat::Unchanged => {
                return html! { td title={ (self.corner) " " (column) ": unchanged" } {} };
            }
            Heat::Level(level) => (
                format!("level heat-{}", (level * (SHADES - 1.0)).round()),
                figure(cell.totals.and_then(|totals| totals.relative_l2())),
            ),
            Heat::Unmeasured => ("unmeasured".into(), "no figure".into()),
            Heat::Spoilt => ("spoilt".into(), "NaN or Inf".into()),
        };
        html! {
            td class=(class) title={ (self.corner) " " (column) ": " (meaning) } {
                // Only row labels are tab stops, since there may be thousands of cells.
                @if let Some(link) = &cell.link {
                    a href=(link) tabindex="-1" { span { (meaning) } }
                } @else {
                    span { (meaning) }
                }
            }
        }
    }

    fn legend(&self) -> Markup {
        let cells = || self.rows.iter().flat_map(|row| &row.cells);
        let has =
            |is_it: fn(Heat) -> bool| cells().any(|it| is_it(Heat::of(it.totals, self.scale)));
        html! {
            p.legend {
                @if let Some([low, high]) = self.scale {
                    span { (figure(Some(low))) i.scale {} (figure(Some(high))) " (log scale)" }
                }
                @if has(|it| matches!(it, Heat::Unchanged)) { span { i {} "unchanged" } }
                @if has(|it| matches!(it, Heat::Unmeasured)) {
                    span { i.unmeasured {} "no figure" }
                }
                @if has(|it| matches!(it, Heat::Spoilt)) { span { i.spoilt {} "new NaN or Inf" } }
            }
        }
    }
}
