//! Finds, for each tensor, the tensor of an earlier revision that it most likely grew from.

use std::hash::{DefaultHasher, Hash, Hasher};

use shardstore_codec::Element;
use shardstore_formats::TensorSpan;

use crate::error::unless_damaged;
use crate::format::segments::{Blob, element_of};
use crate::read::Reader;
use crate::tensor_names::{canonical, without_first_part};
use crate::{Result, Revision};

/// A tensor of the base. Names and shapes are kept as hashes: a false match only costs bytes.
#[derive(Clone, Copy)]
pub(super) struct BaseTensor {
    pub blob: Blob,
    pub element: Element,
    name: u64,
    path: u64,
    /// The file's path without its shard numbers.
    family: u64,
    row_shape: u64,
}

pub(super) struct Bases {
    pub revision: Revision,
    tensors: Vec<BaseTensor>,
    /// The hash of a name by which a tensor may be known, and that tensor's position. Sorted.
    by_name: Vec<(u64, usize)>,
}

impl Bases {
    /// Files whose tables are damaged offer no bases.
    pub fn load(reader: &Reader, revision: Revision) -> Result<Self> {
        let (mut tensors, mut by_name) = (Vec::new(), Vec::new());
        let shards = revision.weight_sets().iter().flat_map(|set| &set.files);
        for (file, table) in reader.tables(shards.filter_map(|path| revision.find_file(path))) {
            let (path, family) = (hash(&file.path), family_of(&file.path));
            for segment in unless_damaged(table)?.into_iter().flat_map(|table| table.segments) {
                let Some(info) = segment.tensor.filter(|_| segment.blob.len > 0) else { continue };
                for name in [&info.name].into_iter().chain(&info.aliases).map(|it| canonical(it)) {
                    let keys = [Some(&*name), without_first_part(&name)];
                    by_name
                        .extend(keys.into_iter().flatten().map(|key| (hash(key), tensors.len())));
                    let (element, row_shape) = (element_of(&info.dtype), hash(info.shape.get(1..)));
                    let (blob, name) = (segment.blob, hash(&*name));
                    tensors.push(BaseTensor { blob, element, name, path, family, row_shape });
                }
            }
        }
        by_name.sort_unstable();
        Ok(Self { revision, tensors, by_name })
    }

    /// The best base for `tensor` of the file at `path`.
    pub fn find(&self, path: &str, tensor: &TensorSpan) -> Option<BaseTensor> {
        let (element, row_shape) = (element_of(&tensor.dtype), hash(tensor.shape.get(1..)));
        let name = canonical(&tensor.name);
        let known_as = |key: u64| {
            let first = self.by_name.partition_point(|&(other, _)| other < key);
            let found = self.by_name[first..].iter().take_while(move |&&(other, _)| other == key);
            // Hundreds of ranks may each save a tensor of one name; the bound keeps this linear.
            found.take(1024).map(|&(_, position)| self.tensors[position])
        };
        // One side may have a first part that the other lacks, but not each a different one.
        let shorter = without_first_part(&name).map(hash);
        let unprefixed =
            shorter.into_iter().flat_map(|key| known_as(key).filter(move |it| it.name == key));
        let is_as_long = |base: &BaseTensor| base.has_as_many_elements(tensor.len, element);
        let (name, path, family) = (hash(&*name), hash(path), family_of(path));
        (known_as(name).chain(unprefixed))
            .filter(|base| {
                base.element == element || (base.element.is_float() && element.is_float())
            })
            .filter(|base| base.row_shape == row_shape || is_as_long(base))
            .max_by_key(|base| {
                (
                    base.family == family,
                    base.name == name,
                    base.path == path,
                    is_as_long(base),
                    base.element == element,
                )
            })
    }
}

impl BaseTensor {
    pub fn has_as_many_elements(&self, len: u64, element: Element) -> bool {
        self.blob.len / self.element.width() as u64 == len / element.width() as u64
    }
}

fn family_of(path: &str) -> u64 {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let letters: String = name.replace("-of-", "").chars().filter(|c| c.is_alphabetic()).collect();
    hash((folder, letters))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
