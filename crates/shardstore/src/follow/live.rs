//! A tensor in use, and the stored tensor that it stands for.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use shardstore_formats::{Piece, dtype_bits, element_len};

use crate::weights::Tensor;
use crate::{Error, Result, TensorData, names};

/// A tensor in memory that a [`Follower`](crate::Follower) keeps up to date.
pub struct LiveTensor<'a> {
    pub(super) name: &'a str,
    aliases: &'a [String],
    dtype: &'a str,
    shape: &'a [u64],
    slice: &'a [Range<u64>],
    pub(super) bytes: &'a mut [u8],
}

impl<'a> LiveTensor<'a> {
    /// The arguments are those of [`TensorData::new`]. A packed or quantised tensor is `U8`.
    pub fn new(
        name: &'a str,
        dtype: &'a str,
        shape: &'a [u64],
        bytes: &'a mut [u8],
    ) -> Result<Self> {
        TensorData::new(name, dtype, shape, bytes)?;
        Ok(Self { name, aliases: &[], dtype, shape, slice: &[], bytes })
    }

    /// Declares that this tensor holds only a slice of the stored one. `slice` has a range for each
    /// of the first dimensions, and each range is clamped to the stored tensor's size.
    pub fn as_slice(self, slice: &'a [Range<u64>]) -> Self {
        Self { slice, ..self }
    }

    /// Gives the tensor further names, as tied weights have. A revision needs to have only one of
    /// them.
    pub fn with_aliases(self, aliases: &'a [String]) -> Self {
        Self { aliases, ..self }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        [self.name].into_iter().chain(self.aliases.iter().map(String::as_str))
    }

    /// The elements of `stored` that it holds, or `None` if it holds none. Fails unless it fits them.
    pub(super) fn part_of(&self, stored: &Tensor) -> Result<Option<Piece>> {
        let is_packed = dtype_bits(&stored.dtype).is_none_or(|bits| bits % 8 != 0);
        let (mut corner, mut sizes) = (vec![0; stored.shape.len()], stored.shape.clone());
        for ((range, start), size) in self.slice.iter().zip(&mut corner).zip(&mut sizes) {
            (*start, *size) = (range.start, range.end.min(*size).saturating_sub(range.start));
        }
        let fits = match is_packed {
            true => self.slice.is_empty() && self.bytes.len() as u64 == stored.bytes,
            false => self.slice.len() <= sizes.len() && sizes == self.shape,
        };
        if !fits || (self.dtype != stored.dtype && !(is_packed && self.dtype == "U8")) {
            let mut reason = format!(
                "it is {} of shape {:?}, but the revision has {} of shape {:?}",
                self.dtype, self.shape, stored.dtype, stored.shape
            );
            if !self.slice.is_empty() {
                reason += &format!(", of which the slice takes {sizes:?}");
            }
            return Err(Error::invalid("tensor", self.name, reason));
        }
        if self.bytes.is_empty() {
            return Ok(None);
        }
        let part = match is_packed {
            true => Some(Piece::of_range(0, 0, 0, stored.bytes)),
            false => Piece::of_box((0, 0), &stored.shape, &corner, &sizes, None),
        };
        let width = element_len(&stored.dtype);
        let part = part.filter(|part| part.end().saturating_mul(width) <= stored.bytes);
        part.map(Some).ok_or_else(|| Error::damaged(self.name, "its bytes do not fill its shape"))
    }
}

/// The tensors of one weight set, under each of their names.
pub(super) struct StoredSet<'a>(HashMap<&'a str, &'a Tensor>);

impl<'a> StoredSet<'a> {
    pub fn choose(stored: &'a [Tensor], live: &[LiveTensor], name: Option<&str>) -> Result<Self> {
        let mut sets: BTreeMap<&str, HashMap<&str, &Tensor>> = BTreeMap::new();
        for tensor in stored {
            let names = [&tensor.name].into_iter().chain(&tensor.aliases);
            sets.entry(&tensor.set).or_default().extend(names.map(|name| (&**name, tensor)));
        }
        let listed = |names: Vec<&str>| names.join(", ");
        if let Some(name) = name {
            let reason = format!("the revision has {}", listed(sets.keys().copied().collect()));
            return sets.remove(name).map(Self).ok_or(Error::invalid("weight set", name, reason));
        }
        let rank = |(name, set): (&&str, &HashMap<&str, &Tensor>)| {
            let found = live.iter().filter(|it| it.names().any(|name| set.contains_key(name)));
            (found.count(), set.values().any(|it| !it.training_state), *name == "model")
        };
        let best = sets.iter().map(rank).max().unwrap_or_default();
        sets.retain(|name, set| rank((name, set)) == best);
        if sets.len() > 1 && best.0 > 0 {
            let names = listed(sets.into_keys().collect());
            return Err(Error::invalid("choice of weight set", names, "each fits; name one"));
        }
        Ok(Self(sets.into_values().next().unwrap_or_default()))
    }

    /// The stored tensors that have one of the names of `live`. There is at least one.
    pub fn find(&self, live: &LiveTensor) -> Result<Vec<&'a Tensor>> {
        let mut found: Vec<_> = live.names().filter_map(|it| self.0.get(it).copied()).collect();
        found.dedup_by_key(|tensor| tensor.name.clone());
        if found.is_empty() {
            let near = names::nearest(live.name, self.0.keys().copied());
            return Err(Error::UnknownTensor { name: live.name.into(), near });
        }
        Ok(found)
    }
}
