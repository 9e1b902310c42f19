//! Finds where a candidate has the target's elements, by comparing corners.
//!
//! The first rows of two tensors share a corner even if one is transposed, so a guess mostly costs
//! one read on each side.

use super::measure::{distance, is_constant};
use super::names::{likeness, numbers};
use super::target::Target;
use super::{Finder, Purpose};
use crate::program::{Order, Tile};
use crate::tensors::{Matrix, Window};
use crate::view::{Patch, View};

/// Corners that are farther apart than this are taken for strangers.
const NEAR: f64 = 0.4;

/// The most rows that are permuted among each other.
const LONGEST_GROUP: usize = 512;

/// What comparing two corners is counted as, in bytes decoded.
const COMPARISON_COST: u64 = 16 << 10;

impl Finder<'_> {
    /// The view that begins in `candidate`. `lesson` is the view of a like-named tensor.
    pub(super) fn locate(
        &mut self,
        target: &Target,
        candidate: usize,
        lesson: &[Patch],
    ) -> Option<View> {
        let matrix = target.matrix;
        let room = Window { rows: matrix.rows, ..matrix.whole() };
        let mut patches = vec![self.place(target, room, candidate, lesson.first())?];
        while let Some(room) = room_after(patches[patches.len() - 1].place, matrix) {
            let hint = lesson.get(patches.len()).or(patches.last()).copied();
            let sequels = self.sequels(target, &patches, lesson.get(patches.len()));
            let next =
                sequels.into_iter().find_map(|at| self.place(target, room, at, hint.as_ref()));
            match next {
                Some(patch) if patches.len() < Tile::MOST => patches.push(patch),
                _ => break,
            }
        }
        // An order that is not known here may keep the first rows. That costs a store a few bytes,
        // but a comparison would report an error that is not there.
        if self.purpose == Purpose::Comparing && !self.holds_further_down(target, patches[0])? {
            return None;
        }
        // What is left may be padding, as a vocabulary often has.
        let covered: usize = patches.iter().map(|patch| patch.place.count()).sum();
        (covered >= matrix.count() - matrix.count() / 8)
            .then(|| View { dtype: self.candidates.dtype(candidate), patches })
    }

    fn holds_further_down(&mut self, target: &Target, patch: Patch) -> Option<bool> {
        let (place, skipped) = (patch.place, patch.place.rows * 2 / 5);
        let lower = Window { top: place.top + skipped, rows: place.rows - skipped, ..place };
        let corner = lower.corner(32, 1024);
        let source = self.patch_values(patch, corner)?;
        Some(self.nearest_reading(target, corner, &source)?.0 < NEAR)
    }

    /// The scaling under which a window of the target is nearest to `source`: the distance, the
    /// scaling's number and the values.
    fn nearest_reading(
        &mut self,
        target: &Target,
        window: Window,
        source: &[f32],
    ) -> Option<(f64, usize, Vec<f32>)> {
        let readings = (0..target.scalings.len().max(1)).filter_map(|scaling| {
            let values = target.values(window, scaling, &mut self.targets)?;
            Some((distance(source, &values), scaling, values))
        });
        readings.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// The candidates in which a view may go on.
    fn sequels(&self, target: &Target, patches: &[Patch], lesson: Option<&Patch>) -> Vec<usize> {
        let (candidates, last) = (&self.candidates, patches[patches.len() - 1].source);
        let (tensor, own) = (&candidates.list[last], numbers(target.name));
        let mut sequels = Vec::from_iter((candidates.matrix(last).stack > 1).then_some(last));
        if target.matrix.stack > 1 {
            for patch in &patches[patches.len().saturating_sub(3)..] {
                let mut next = numbers(&candidates.list[patch.source].name);
                next.last_mut().into_iter().for_each(|expert| *expert = expert.wrapping_add(1));
                sequels.extend(candidates.renumbered(patch.source, &next));
            }
        }
        sequels.extend(lesson.and_then(|patch| candidates.renumbered(patch.source, &own)));
        let mut siblings: Vec<_> =
            candidates.numbered(tensor.set, &numbers(&tensor.name)).collect();
        siblings.retain(|&at| (candidates.matrix(at).columns == 1) == (target.matrix.columns == 1));
        siblings.sort_by_cached_key(|&at| {
            usize::MAX - likeness(&tensor.name, &candidates.list[at].name)
        });
        sequels.extend(siblings.into_iter().take(8));
        sequels.retain(|&at| {
            let fresh = || patches.iter().rev().take(8).all(|patch| patch.source != at);
            candidates.dtype(at) == candidates.dtype(last)
                && (candidates.matrix(at).stack > 1 || fresh())
        });
        sequels
    }

    /// The patch at the top left of `room`, if the candidate has those elements.
    fn place(
        &mut self,
        target: &Target,
        room: Window,
        candidate: usize,
        hint: Option<&Patch>,
    ) -> Option<Patch> {
        let source = self.candidates.matrix(candidate);
        let mut patches = placements(target, room, candidate, source);
        let within = |patch: &Patch| patch.start % (source.rows * source.columns);
        patches.sort_by_key(|patch| match hint {
            Some(hint) => (patch.transposed != hint.transposed, within(patch) != within(hint)),
            None => (false, false),
        });
        let order = hint.map_or(Order::KEPT, |hint| hint.order);
        patches.into_iter().find_map(|patch| self.confirm(target, patch, order))
    }

    /// The patch with its rows in the right order, if its corner is like the target's.
    fn confirm(&mut self, target: &Target, patch: Patch, likely: Order) -> Option<Patch> {
        self.comparing += COMPARISON_COST;
        let corner = patch.place.corner(if patch.transposed { 32 } else { 64 }, 1024);
        let source = self.patch_values(patch, corner)?;
        let (kept, scaling, wanted) = self.nearest_reading(target, corner, &source)?;

        // Every order keeps the first row, so that row shows how near the others should be.
        let first_row = &wanted[..corner.columns];
        let first = match corner.columns {
            1 => 0.0,
            _ if is_constant(first_row) => 1.0,
            _ => distance(&source[..corner.columns], first_row),
        };
        let enough = 3.0 * first + 0.002;
        if kept <= enough || first > NEAR / 2.0 {
            return (kept < NEAR).then_some(patch);
        }
        if likely != Order::KEPT && patch.place.rows.is_multiple_of(likely.group()) {
            let patch = Patch { order: likely, ..patch };
            if distance(&self.patch_values(patch, corner)?, &wanted) <= enough.min(NEAR) {
                return Some(patch);
            }
        }
        let tall = Window { rows: patch.place.rows.min(LONGEST_GROUP), ..corner.corner(16, 1) };
        let source = self.patch_values(patch, tall)?;
        let wanted = target.values(tall, scaling, &mut self.targets)?;
        let (nearest, order) = best_order(patch.place.rows, tall, &source, &wanted);
        self.comparing += 16 * COMPARISON_COST;
        (nearest < NEAR).then_some(Patch { order, ..patch })
    }

    fn patch_values(&mut self, patch: Patch, window: Window) -> Option<Vec<f32>> {
        let dtype = self.candidates.dtype(patch.source);
        self.view_values(&View { dtype, patches: vec![patch] }, window)
    }

    pub(super) fn view_values(&mut self, view: &View, window: Window) -> Option<Vec<f32>> {
        let (operand, spans) = view.cut(window);
        let input = self.sources.gather(&spans)?;
        Some(view.dtype.values(&operand.arrange(&input, (window.rows, window.columns)).ok()?))
    }
}

/// What is left of the target's matrix beside a patch, or else below it.
fn room_after(last: Window, matrix: Matrix) -> Option<Window> {
    let (left, top) = (last.left + last.columns, last.top + last.rows);
    if left < matrix.columns {
        return Some(Window { left, columns: matrix.columns - left, ..last });
    }
    let rows = matrix.rows - top % matrix.rows;
    (top < matrix.all_rows()).then_some(Window { top, rows, ..matrix.whole() })
}

/// The ways in which the shapes allow a source to fill the top left of `room`.
fn placements(target: &Target, room: Window, source: usize, from: Matrix) -> Vec<Patch> {
    let to = target.matrix;
    let patch = |place, start, stride, transposed| Patch {
        place,
        source,
        start,
        stride,
        transposed,
        order: Order::KEPT,
    };
    let mut patches = Vec::new();
    let reshaped = (room.top, room.left) == (0, 0) && from.count() == to.count();
    let mirrored = from.stack == to.stack && from.rows == to.columns && from != to;
    if reshaped && !mirrored {
        patches.push(patch(to.whole(), 0, to.columns, false));
    }
    let own = numbers(target.name).last().map_or(0, |&number| number as usize);
    let matrix = if to.stack > 1 { room.top / to.rows } else { own } % from.stack;
    for transposed in [false, true] {
        let (lines, len) =
            if transposed { (from.columns, from.rows) } else { (from.rows, from.columns) };
        let (line_step, column_step) =
            if transposed { (1, from.columns) } else { (from.columns, 1) };
        let (place, spare, size, step) =
            if (transposed && from.columns.min(to.columns) == 1) || (!transposed && from == to) {
                continue;
            } else if len == to.columns && room.left == 0 {
                let rows = lines.min(room.rows);
                (Window { rows, ..room }, lines - rows, rows, line_step)
            } else if lines == room.rows && len.min(to.columns) > 1 {
                let columns = len.min(room.columns);
                (Window { columns, ..room }, len - columns, columns, column_step)
            } else {
                continue;
            };
        // Of up to three parts, each is first, last, or as long as one of its neighbours.
        let mut offsets = vec![0, spare, spare.saturating_sub(size), size.min(spare)];
        offsets.sort();
        offsets.dedup();
        let first = matrix * from.rows * from.columns;
        let starts = offsets.into_iter().map(|offset| first + offset * step);
        patches.extend(starts.map(|start| patch(place, start, from.columns, transposed)));
    }
    patches
}

/// The order that brings the source's rows nearest to the target's, and how near that is.
fn best_order(all_rows: usize, window: Window, source: &[f32], target: &[f32]) -> (f64, Order) {
    let halves = (2..=window.rows / 2).filter(|half| all_rows.is_multiple_of(2 * half));
    let orders =
        halves.flat_map(|half| [Order { ways: 2, len: half }, Order { ways: half, len: 2 }]);
    let mut best = (distance(source, target), Order::KEPT);
    for order in orders {
        let lines = (0..window.rows - window.rows % order.group()).map(|row| order.line_of(row));
        let rows: Vec<_> =
            lines.map(|line| &source[line * window.columns..][..window.columns]).collect();
        let ordered = rows.concat();
        let apart = distance(&ordered, &target[..ordered.len()]);
        // An order must be clearly better, since fewer rows of it may have been compared.
        if apart < best.0 / 2.0 {
            best = (apart, order);
        }
    }
    best
}
