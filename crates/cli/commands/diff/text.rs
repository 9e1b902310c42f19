//! A diff on a terminal: folded and cut to fit a screen, unless all of it is asked for.

use std::cmp::Reverse;

use shardstore::diff::{Change, Diff, DiffOptions, TensorChange};
use shardstore_views::diff::heat::{Heat, HeatMap};
use shardstore_views::diff::patterns::{self, Pattern};
use shardstore_views::diff::summary::{self, Totals, clip};
use shardstore_views::diff::verdict::{is_beyond_rounding, is_conversion};

use crate::page::Align::{Left, Right};
use crate::page::{self, Page, escape};
use crate::units::{count, figure, grouped, share};

const MOST_FILE_LINES: usize = 9;
const FEWEST_KEY_LINES: usize = 3;
const MOST_PATTERN_LINES: usize = 24;
/// Fewer lines are shown with `--values`, which also prints the heat map and the largest changes.
const MOST_MEASURED_PATTERNS: usize = 12;
/// The most added or removed patterns to list before a conversion's tensors. An ONNX graph adds
/// hundreds of constants.
const MOST_UNPAIRED_PATTERNS: usize = 4;
const MOST_MOVERS: usize = 5;
const MOST_MODULES: usize = 12;
const MOST_COLUMNS: u64 = 64;
const WIDEST_MODULE: usize = 34;
const WIDEST_NAME: usize = 72;
const WIDEST_VALUE: usize = 36;

/// From the smallest change to the largest, each with its colour.
const SHADES: [(char, u8); 8] =
    [('▁', 69), ('▂', 75), ('▃', 79), ('▄', 149), ('▅', 221), ('▆', 214), ('▇', 202), ('█', 196)];

pub fn describe(page: &mut Page, diff: &Diff, options: &DiffOptions, all: bool) {
    let view =
        View { diff, all, measured: options.values, names_sets: has_several_sets(&diff.tensors) };
    page.line(format!("{} -> {}", diff.old.name, diff.new.name));
    summary::sentences(diff, options).iter().for_each(|sentence| page.line(sentence));
    view.files(page);
    view.tensors(page);
    view.rows(page);
    view.movers(page);
    view.heat_map(page);
    let is_measurable =
        |it: &TensorChange| !matches!(it.change, Change::Added | Change::Removed | Change::Renamed);
    if !options.values && diff.tensors.iter().any(is_measurable) {
        page.line("Values were not compared; --values measures the changes.");
    }
    if let Some(outcome) = summary::expectation(diff, options, view.limit(3)) {
        page.blank();
        page.line(outcome);
    }
}

/// A set that was converted under another name is still one set.
fn has_several_sets(tensors: &[TensorChange]) -> bool {
    let is_converted = tensors.iter().any(|tensor| tensor.from.is_some());
    let (removed, others): (Vec<_>, Vec<_>) =
        tensors.iter().partition(|it| is_converted && it.change == Change::Removed);
    [removed, others].iter().any(|side| side.iter().any(|tensor| tensor.set != side[0].set))
}

struct View<'a> {
    diff: &'a Diff,
    all: bool,
    measured: bool,
    names_sets: bool,
}

impl View<'_> {
    fn limit(&self, most: usize) -> usize {
        if self.all { usize::MAX } else { most }
    }

    fn label(&self, tensor: &TensorChange, name: &str) -> String {
        let name = if self.names_sets { format!("{}: {name}", tensor.set) } else { name.into() };
        clip(&name, self.limit(WIDEST_NAME))
    }

    fn files(&self, page: &mut Page) {
        let (shards, mut others): (Vec<_>, Vec<_>) =
            self.diff.files.iter().partition(|file| file.in_weight_set && !self.all);
        let mut lines = Vec::new();
        match shards[..] {
            [] => {}
            [only] => lines.push(summary::file(only)),
            _ => {
                let counts = summary::count_changes(shards.iter().map(|file| file.change));
                lines.push(format!("shards and shard indexes: {}", counts.join(", ")));
            }
        }
        // JSON keys get the lines that are left after the files, and those of `config.json` come
        // first.
        others.sort_by_key(|file| file.path != "config.json");
        let most = self.limit(MOST_FILE_LINES);
        let mut spare = most.saturating_sub(lines.len() + others.len()).max(FEWEST_KEY_LINES);
        let mut hidden = 0;
        for file in others {
            let keys = file.keys.as_deref().unwrap_or_default();
            let shown = &keys[..keys.len().min(spare)];
            spare -= shown.len();
            hidden += keys.len() - shown.len();
            lines.push(summary::file(file));
            let width = self.limit(WIDEST_VALUE);
            lines.extend(shown.iter().map(|key| format!("  {}", summary::key(key, width))));
        }
        if !lines.is_empty() {
            page.blank();
            page.line(format!("{} changed:", count(self.diff.files.len(), "file")));
        }
        lines.iter().take(most).for_each(|line| page.line(format!("  {line}")));
        say_left_out(page, hidden + lines.len().saturating_sub(most), "more change");
    }

    fn tensors(&self, page: &mut Page) {
        let mut patterns = match self.all {
            true => self.diff.tensors.iter().map(|it| Pattern { tensors: vec![it] }).collect(),
            false => patterns::fold(&self.diff.tensors),
        };
        if patterns.is_empty() {
            return;
        }
        if !self.all {
            // Show the most surprising first: added, removed or reshaped tensors, then changed
            // values, and then faithful conversions.
            patterns.sort_by_key(|pattern| {
                let tensor = pattern.tensors[0];
                let rank = match tensor.change {
                    Change::Added | Change::Removed | Change::Reshaped => 0,
                    _ if is_beyond_rounding(tensor) => 1,
                    Change::Quantised | Change::Dequantised | Change::Rearranged => 2,
                    _ => 3,
                };
                (tensor.training_state, rank, tensor.change, tensor.from.is_none())
            });
            if self.diff.tensors.iter().any(is_conversion) {
                let is_unpaired =
                    |it: &&Pattern| it.tensors[0].old.is_none() || it.tensors[0].new.is_none();
                let unpaired = patterns.iter().take_while(is_unpaired).count();
                // The largest are the likeliest to be weights.
                patterns[..unpaired].sort_by_cached_key(|it| Reverse(it.bytes()));
                let shown = unpaired.min(MOST_UNPAIRED_PATTERNS);
                patterns[shown..].rotate_left(unpaired - shown);
            }
        }
        let most = if self.measured { self.limit(MOST_MEASURED_PATTERNS) } else { usize::MAX };
        let (mut rows, mut shown) = (Vec::new(), 0);
        for pattern in patterns.iter().take(most) {
            if rows.len() >= self.limit(MOST_PATTERN_LINES) {
                break;
            }
            shown += 1;
            let tensor = pattern.tensors[0];
            let totals = Totals::of(pattern.tensors.iter().copied());
            let [changed, relative_l2, _] = self.figures(totals);
            let number =
                if self.all { String::new() } else { grouped(pattern.tensors.len() as u64) };
            let name = self.label(tensor, &pattern.name());
            rows.push([
                tensor.change.to_string(),
                number,
                name,
                changed,
                relative_l2,
                summary::form(tensor),
            ]);
            if let Some(old_name) = pattern.old_name() {
                let mut row: [String; 6] = Default::default();
                row[2] = clip(&format!("  from {old_name}"), self.limit(WIDEST_NAME));
                rows.push(row);
            }
        }
        let heading = |text, is_shown| if is_shown { text } else { "" };
        page.blank();
        page.table(
            [
                ("change", Left),
                (heading("count", !self.all), Right),
                ("tensor", Left),
                (heading("changed", self.measured), Right),
                (heading("rel. L2", self.measured), Right),
                ("", Left),
            ],
            rows,
        );
        say_left_out(
            page,
            patterns[shown..].iter().map(|pattern| pattern.tensors.len()).sum(),
            "more tensor",
        );
    }

    /// The share of changed elements, the relative L2 and the largest difference.
    fn figures(&self, totals: Totals) -> [String; 3] {
        let changed = match (totals.compared, totals.changed) {
            _ if !self.measured => return Default::default(),
            (0, _) => "-".into(),
            (compared, changed) if changed <= compared / 10_000 => grouped(changed),
            (compared, changed) => share(changed, compared),
        };
        [changed, figure(totals.relative_l2()), figure(totals.max_abs)]
    }

    fn rows(&self, page: &mut Page) {
        let weights = self
            .diff
            .tensors
            .iter()
            .filter(|it| matches!(it.change, Change::Modified | Change::Reshaped));
        let lines = weights.filter_map(|it| Some((it, summary::rows(it, self.limit(4))?)));
        for (tensor, rows) in lines.take(self.limit(3)) {
            page.line(format!("{}: {rows}", self.label(tensor, &tensor.name)));
        }
    }

    fn movers(&self, page: &mut Page) {
        let weights = self.diff.tensors.iter().filter(|tensor| !tensor.training_state);
        let mut movers: Vec<_> = weights
            .filter_map(|it| Some((it.values.as_ref()?.relative_l2.filter(|it| *it > 0.0)?, it)))
            .collect();
        if movers.is_empty() {
            return;
        }
        movers.sort_by(|a, b| b.0.total_cmp(&a.0));
        let rows = movers.into_iter().take(MOST_MOVERS).map(|(_, tensor)| {
            let [changed, relative_l2, max_abs] = self.figures(Totals::of([tensor]));
            let cosine = tensor.values.as_ref().and_then(|values| values.cosine);
            let cosine = cosine.map_or("-".into(), |cosine| format!("{cosine:.6}"));
            [self.label(tensor, &tensor.name), changed, relative_l2, max_abs, cosine]
        });
        page.blank();
        let columns = ["largest movers", "changed", "rel. L2", "max abs", "cosine"];
        page.table(columns.map(|it| (it, if it == columns[0] { Left } else { Right })), rows);
    }

    fn heat_map(&self, page: &mut Page) {
        let Some(mut map) = HeatMap::of(&self.diff.tensors, MOST_COLUMNS) else { return };
        let dropped = map.keep_hottest(self.limit(MOST_MODULES));
        let labels = map.rows.iter().map(|row| {
            let module = row.module.strip_suffix(".weight").unwrap_or(&row.module);
            clip(&escape(module), self.limit(WIDEST_MODULE))
        });
        let labels: Vec<String> = ["layer".to_owned()].into_iter().chain(labels).collect();
        let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0) + 2;
        let cell_width = (MOST_COLUMNS as usize / map.columns.len()).clamp(1, 3);
        let per_tick = if cell_width == 3 { 1 } else { 10 / cell_width };
        let ticks = map.columns.iter().step_by(per_tick);
        let ticks = ticks.map(|layers| format!("{:<1$}", layers.start(), per_tick * cell_width));
        page.blank();
        page.line(format!("{:width$}{}", labels[0], ticks.collect::<String>()));

        let has_colour = page::stdout_takes_colour();
        let paint = |(glyph, colour): (char, u8), times: usize| {
            (glyph.to_string().repeat(times), has_colour.then_some(colour))
        };
        for (row, label) in map.rows.iter().zip(&labels[1..]) {
            let cells =
                row.cells.iter().map(|&cell| paint(glyph(Heat::of(cell, map.scale)), cell_width));
            page.coloured_line([(format!("{label:width$}"), None)].into_iter().chain(cells));
        }
        let mut legend = Vec::new();
        if let Some([low, high]) = map.scale {
            legend.push((format!("rel. L2 {} ", figure(Some(low))), None));
            legend.extend(SHADES.map(|shade| paint(shade, 1)));
            legend.push((format!(" {} (log scale)   ", figure(Some(high))), None));
        }
        legend.push(("· unchanged   + not measured   ! NaN or Inf".into(), None));
        page.coloured_line(legend);
        say_left_out(page, dropped, "less changed module");
    }
}

fn glyph(heat: Heat) -> (char, u8) {
    match heat {
        Heat::Unchanged => ('·', 244),
        Heat::Level(level) => {
            SHADES[((level * SHADES.len() as f64) as usize).min(SHADES.len() - 1)]
        }
        Heat::Unmeasured => ('+', 37),
        Heat::Spoilt => ('!', 201),
    }
}

fn say_left_out(page: &mut Page, number: usize, noun: &str) {
    if number > 0 {
        page.line(format!("  … and {}; --all lists them", count(number, noun)));
    }
}
