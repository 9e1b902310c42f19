//! Matches each chunk that `.metadata` lists with the zip that it points to.

use super::flattened;
use super::rank::{Chunk, Rank};
use crate::checkpoints::draft::{Draft, missing_file, not_assembled, unused};
use crate::checkpoints::naming::Keys;
use crate::checkpoints::paths::{resolve, split};
use crate::checkpoints::stored::new_tensor;
use crate::checkpoints::tiling::Tiling;
use crate::dcp_metadata::{DcpMetadata, Entry, Place, Tensor};
use crate::defect::{Defect, quoted};
use crate::layout::Format;
use crate::names::LONE_TENSOR;
use crate::recognise::format_by_name;

pub(super) struct Assembly<'d, 'a> {
    draft: &'d mut Draft<'a>,
    metadata_path: &'d str,
    metadata: &'a DcpMetadata,
    /// In the metadata's order. `None` for a file that is missing or was not read.
    ranks: Vec<Option<Rank<'a>>>,
}

impl<'d, 'a> Assembly<'d, 'a> {
    pub fn new(
        draft: &'d mut Draft<'a>,
        metadata_path: &'d str,
        metadata: &'a DcpMetadata,
    ) -> Self {
        let mut is_listed = vec![false; draft.files.len()];
        let mut ranks = Vec::new();
        for name in &metadata.files {
            let path = resolve(split(metadata_path).0, name).filter(|_| !name.contains('/'));
            let number = path.as_ref().and_then(|path| draft.number_of(path));
            ranks.push(number.and_then(|number| Rank::new(number, draft.files[number as usize])));
            match (path, number) {
                (_, Some(number)) if ranks.last().is_some_and(Option::is_some) => {
                    is_listed[number as usize] = true
                }
                (_, Some(number))
                    if draft.files[number as usize].layout.unaccounted().is_some() => {}
                (Some(path), Some(_)) if format_by_name(name) == Format::Distcp => {
                    draft.fault(&path, not_assembled("the pieces were not written by torch.save"));
                }
                (Some(path), None) if format_by_name(name) == Format::Distcp => {
                    draft.fault(
                        &path,
                        missing_file("missing-rank", "`.metadata` places pieces in it"),
                    );
                }
                _ => {
                    let cause = format!(
                        "it places pieces in {}, which is no .distcp file beside it",
                        quoted(name)
                    );
                    draft.fault(metadata_path, Defect::bad_save("bad-piece", &cause));
                }
            }
        }
        for (file, is_listed) in draft.files.clone().iter().zip(is_listed) {
            if !is_listed && file.layout.format == Format::Distcp && file.size > 0 {
                draft.fault(file.path, unused("`.metadata` does not list this file"));
            }
        }
        Self { draft, metadata_path, metadata, ranks }
    }

    pub fn add_all(mut self) {
        let mut is_complete = true;
        for entry in &self.metadata.entries {
            let added = match &entry.tensor {
                Some(tensor) => self.add_tensor(entry, tensor),
                None => self.add_value(entry),
            };
            is_complete &= added.is_some();
        }
        // A tensor that failed leaves its other pieces unused, which is no further fault.
        for rank in self.ranks.iter().flatten().filter(|_| is_complete) {
            let is_unused = |&at: &usize| {
                let Chunk { tensors, is_read_whole, .. } = rank.chunk(at);
                !rank.is_used[at] && (!is_read_whole || tensors.iter().any(|it| !it.is_empty()))
            };
            if let Some(at) = (0..rank.archives.len()).find(is_unused) {
                let start = rank.archives[at].place.start;
                let subject = format!("`.metadata` has no use for the piece at byte {start}");
                self.draft.fault(rank.path, unused(&subject));
            }
        }
        self.draft.is_whole &= is_complete;
    }

    /// `None` here and below means that a fault has been reported.
    fn add_tensor(&mut self, entry: &Entry, tensor: &Tensor) -> Option<()> {
        let (name, element) = (&entry.name, tensor.element);
        let convert = |numbers: &[u64]| element.convert_shape(numbers.to_vec()).unwrap_or_default();
        let (shape, mut tiling) = (convert(&tensor.shape), Tiling::new(&tensor.shape));
        let mut pieces = Vec::with_capacity(entry.places.len());
        for (number, &place) in entry.places.iter().enumerate() {
            let (corner, sizes) = tensor.chunk(number);
            if sizes.contains(&0) {
                continue;
            }
            let (rank, at) = self.claim(name, place)?;
            let chunk = self.ranks[rank].as_ref()?.chunk(at);
            let piece = || format!("the piece of tensor {} at {corner:?}", quoted(name));
            let stored = match chunk.tensors {
                _ if !chunk.is_read_whole => {
                    let defect = not_assembled(&format!("{} is no plain tensor", piece()));
                    self.draft.fault(chunk.path, defect.about(name));
                    return None;
                }
                [stored] if stored.dtype == element.dtype && stored.shape == convert(sizes) => {
                    stored
                }
                _ => {
                    let cause = format!(
                        "{} is not {} {sizes:?}, as `.metadata` has it",
                        piece(),
                        element.dtype
                    );
                    self.draft.fault(chunk.path, Defect::bad_save("bad-piece", &cause).about(name));
                    return None;
                }
            };
            let fits = match &tensor.unflattened {
                Some(whole) => flattened::pieces((chunk.file, stored), whole, &shape, corner)
                    .map(|it| pieces.extend(it)),
                None => {
                    stored.as_box(chunk.file, &shape, &convert(corner)).map(|it| pieces.push(it))
                }
            };
            if fits.is_none() {
                let cause = format!("{} does not fit into its shape {:?}", piece(), tensor.shape);
                return self.fail(Defect::bad_save("bad-piece", &cause).about(name));
            }
            tiling.add(corner, sizes);
        }
        if let Err(defect) = tiling.prove(name) {
            return self.fail(defect);
        }
        let shape = tensor.unflattened.as_ref().filter(|_| !pieces.is_empty()).unwrap_or(&shape);
        self.draft.add(vec![keys(entry, "")], new_tensor(name, element.dtype, shape, pieces));
        Some(())
    }

    /// Any other value is pickled whole, and may have tensors inside.
    fn add_value(&mut self, entry: &Entry) -> Option<()> {
        let (rank, at) = self.claim(&entry.name, entry.places[0])?;
        let chunk = self.ranks[rank].as_ref()?.chunk(at);
        if !chunk.is_read_whole {
            self.draft.add_unread(chunk.path, keys(entry, ""));
        }
        for stored in chunk.tensors {
            let inner = stored.names().map(|name| name.split_once('.').map_or("", |it| it.1));
            let names =
                inner.map(|inner| keys(entry, if inner == LONE_TENSOR { "" } else { inner }));
            self.draft.add(names.collect(), stored.whole(chunk.file));
        }
        Some(())
    }

    /// The rank and the archive that lie at `place`, which no other chunk may have.
    fn claim(&mut self, name: &str, place: Option<Place>) -> Option<(usize, usize)> {
        let piece = || format!("a piece of {}", quoted(name));
        let Some(Place { file, offset, len }) = place else {
            let cause = format!("{} is missing: no file is named for it", piece());
            return self.fail(Defect::bad_save("missing-piece", &cause).about(name));
        };
        let rank = self.ranks[file as usize].as_mut()?;
        let end = offset.saturating_add(len);
        let (code, cause) = match rank.find(offset..end) {
            Some(at) if !std::mem::replace(&mut rank.is_used[at], true) => {
                return Some((file as usize, at));
            }
            Some(_) => ("overlapping-pieces", format!("{} has the same bytes as another", piece())),
            None if end > rank.size => (
                "truncated",
                format!("the file ends at byte {}, and {} at byte {end}", rank.size, piece()),
            ),
            None => (
                "bad-piece",
                format!("{} is not at bytes {offset} to {end}, where `.metadata` has it", piece()),
            ),
        };
        self.draft.fault(rank.path, Defect::bad_save(code, &cause).about(name));
        None
    }

    fn fail<T>(&mut self, defect: Defect) -> Option<T> {
        self.draft.fault(self.metadata_path, defect);
        None
    }
}

/// The keys of an entry, or of the tensor called `inner` within it.
fn keys(entry: &Entry, inner: &str) -> Keys {
    let name =
        if inner.is_empty() { entry.name.clone() } else { format!("{}.{inner}", entry.name) };
    let mut ends = entry.key_ends.clone().unwrap_or_else(|| megatron_key_ends(&name));
    if !inner.is_empty() && ends.last().is_none_or(|&last| last < entry.name.len()) {
        ends.push(entry.name.len());
    }
    Keys { name, ends }
}

/// Megatron flattens its keys itself. Its training state has names such as `optimizer.state.…`,
/// `chained_0.optimizer.…` and `rng_state/shard_0_1`.
fn megatron_key_ends(name: &str) -> Vec<usize> {
    let is_state =
        |key: &str| key == "optimizer" || key.starts_with("chained_") || key.ends_with("_state");
    Vec::from_iter(name.find(['.', '/']).filter(|&end| is_state(&name[..end])))
}
