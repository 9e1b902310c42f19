//! Cuts the flat partitions of a ZeRO optimiser back into parameters.
//!
//! Stages 1 and 2 lay a group's parameters end to end and give each rank a range of the whole.
//! Stage 3 pads each parameter to a multiple of the ranks, and gives each rank a range of each.

use std::collections::BTreeSet;

use super::Rank;
use super::flat::Flat;
use crate::checkpoints::stored::new_tensor;
use crate::defect::Defect;
use crate::dtype::element_count;
use crate::pieces::PiecedTensor;
use crate::torch::{ZeroModel, ZeroOptimizer};

/// Adam has three. Any beyond this many stay as each rank saved them.
const MOST_MOMENTS: usize = 16;

/// One value for every trained element: the F32 weight, or one of the optimiser's moments.
pub(super) struct Series {
    /// In an optimiser file, the name of a group's partition is its number between these two.
    before: &'static str,
    pub after: String,
}

pub(super) struct Partitions<'p, 'a> {
    pub model: &'a ZeroModel,
    pub optimizer: &'a ZeroOptimizer,
    pub ranks: &'p [Rank<'a>],
}

impl Series {
    pub fn name(&self, group: usize) -> String {
        format!("{}{group}{}", self.before, self.after)
    }
}

impl<'a> Partitions<'_, 'a> {
    pub fn masters(&self) -> Series {
        let before = match self.optimizer.cuts_parameters {
            true => "optimizer_state_dict.fp32_flat_groups.",
            false => "optimizer_state_dict.single_partition_of_fp32_groups.",
        };
        Series { before, after: String::new() }
    }

    /// Whatever the optimiser keeps for its first group. Not all of it need be a partition.
    pub fn moments(&self) -> Vec<Series> {
        let places = [
            "optimizer_state_dict.optimizer_state_dict.state.",
            "optimizer_state_dict.base_optimizer_state.state.",
            "optimizer_state_dict.base_optimizer_state.",
        ];
        let names = || self.ranks[0].tensors.keys();
        let found = places.into_iter().flat_map(|before| {
            names().filter_map(move |name| {
                Some((before, name.strip_prefix(before)?.strip_prefix("0.")?))
            })
        });
        let found: BTreeSet<_> = found.collect();
        found
            .into_iter()
            .take(MOST_MOMENTS)
            .map(|(before, key)| Series { before, after: format!(".{key}") })
            .collect()
    }

    /// How many partitions of a series each rank has. Stage 3 may split a group into several.
    pub fn count(&self) -> usize {
        let masters = self.masters();
        (0..).take_while(|&group| self.ranks[0].tensors.contains_key(&*masters.name(group))).count()
    }

    /// A tensor for each trained parameter, under its name.
    pub fn cut(&self, series: &Series) -> Result<Vec<PiecedTensor>, Defect> {
        let cut = match self.optimizer.cuts_parameters {
            true => self.cut_parameters(series),
            false => self.cut_groups(series),
        };
        let cause = "the ranks' partitions do not have the sizes that `param_shapes` calls for";
        cut.ok_or_else(|| Defect::bad_save("bad-piece", cause))
    }

    fn cut_groups(&self, series: &Series) -> Option<Vec<PiecedTensor>> {
        let mut tensors = Vec::new();
        for (group, shapes) in self.model.groups.iter().enumerate() {
            let flat = self.lay_out(series, self.ranks.iter().map(|rank| (rank, group)))?;
            let paddings = self.optimizer.paddings.get(group);
            let mut start = 0u64;
            for (at, (name, shape)) in shapes.iter().enumerate() {
                let end =
                    start.checked_add(element_count(shape)?).filter(|&end| end <= flat.len())?;
                tensors.push(new_tensor(
                    name,
                    flat.dtype,
                    shape,
                    flat.cut(start..end, 0).collect(),
                ));
                start = end.checked_add(paddings.map_or(Some(&0), |it| it.get(at)).copied()?)?;
            }
            if start.div_ceil(self.alignment()) != flat.len().div_ceil(self.alignment()) {
                return None;
            }
        }
        (self.count() == self.model.groups.len()).then_some(tensors)
    }

    fn cut_parameters(&self, series: &Series) -> Option<Vec<PiecedTensor>> {
        let count = self.count();
        let flats = self
            .ranks
            .iter()
            .map(|rank| self.lay_out(series, (0..count).map(|group| (rank, group))));
        let flats: Vec<Flat> = flats.collect::<Option<_>>()?;
        let (mut tensors, mut start) = (Vec::new(), 0);
        for (name, shape) in self.model.groups.iter().flatten() {
            let (tensor, share) = interleave(name, shape, &flats, start)?;
            tensors.push(tensor);
            start += share;
        }
        flats.iter().all(|flat| flat.len() == start).then_some(tensors)
    }

    /// Stages 1 and 2 pad a group to a multiple of this.
    fn alignment(&self) -> u64 {
        2 * self.ranks.len() as u64
    }

    /// Joins partitions end to end. Their lengths are taken from the weights, since only those are
    /// saved without padding.
    fn lay_out<'r>(
        &self,
        series: &Series,
        partitions: impl Iterator<Item = (&'r Rank<'a>, usize)>,
    ) -> Option<Flat<'a>>
    where
        'a: 'r,
    {
        let (masters, mut flat) = (self.masters(), None);
        for (rank, group) in partitions {
            let len = rank.tensors.get(&*masters.name(group))?.flat_len()?;
            let stored = rank.tensors.get(&*series.name(group))?;
            let flat = flat.get_or_insert_with(|| Flat::new(stored.dtype));
            if stored.flat_len()?.checked_sub(len)? >= self.alignment()
                || stored.dtype != flat.dtype
            {
                return None;
            }
            flat.push(rank.file, stored.offset, len);
        }
        flat.or_else(|| Some(Flat::new("F32")))
    }
}

/// The parameter of which each rank has an equal share at `start`, and the length of that share.
pub(super) fn interleave(
    name: &str,
    shape: &[u64],
    ranks: &[Flat],
    start: u64,
) -> Option<(PiecedTensor, u64)> {
    let (count, dtype) = (element_count(shape)?, ranks.first()?.dtype);
    let (share, mut pieces, mut done) = (count.div_ceil(ranks.len() as u64), Vec::new(), 0);
    for flat in ranks.iter().take(count.try_into().ok()?) {
        if flat.dtype != dtype || start.checked_add(share)? > flat.len() {
            return None;
        }
        let len = share.min(count - done);
        pieces.extend(flat.cut(start..start + len, done));
        done += len;
    }
    Some((new_tensor(name, dtype, shape, pieces), share))
}
