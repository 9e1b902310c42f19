//! A folder that `torch.distributed.checkpoint` wrote: `.metadata`, and `.distcp` files of pieces.

use super::draft::{Draft, missing_file, not_assembled, unused};
use super::naming::Keys;
use super::paths::{by_folder, find, join, resolve, split};
use super::stored::{Stored, new_tensor, tensors_of};
use super::tiling::Tiling;
use super::{Checkpoint, FileView, flattened};
use crate::contents::{Archive, Part};
use crate::dcp_metadata::{DcpMetadata, Entry, Place, Tensor};
use crate::defect::{Defect, Severity, quoted};
use crate::layout::Format;
use crate::names::LONE_TENSOR;
use crate::recognise::format_by_name;

const METADATA: &str = ".metadata";
/// Where Megatron keeps what all ranks have in common.
const COMMON: &str = "common.pt";

pub(super) fn read(files: &[FileView]) -> Vec<Checkpoint> {
    let folders = by_folder(files, |name, file| {
        format_by_name(name) == Format::Distcp
            || (name.ends_with(METADATA) && file.layout.format == Format::DcpMetadata)
    });
    folders.into_iter().map(|(folder, own)| read_folder(folder, own, files)).collect()
}

fn read_folder<'a>(folder: &str, mut own: Vec<FileView<'a>>, files: &[FileView<'a>]) -> Checkpoint {
    let path = join(folder, METADATA);
    let metadata_file = find(files, &path);
    let metadata = metadata_file.and_then(|file| match &file.layout.contents.part {
        Part::DcpMetadata(metadata) => Some(metadata),
        _ => None,
    });
    let has_rank_metadata = own.iter().any(|file| file.layout.format == Format::DcpMetadata);
    let common = find(files, &join(folder, COMMON));
    own.extend(metadata_file.into_iter().chain(common));
    let mut draft = Draft::new(join(folder, "model"), own);

    match (metadata, metadata_file) {
        (Some(metadata), _) => Assembly::new(&mut draft, &path, metadata).add_all(),
        (None, Some(file)) if file.layout.unaccounted().is_some() => {}
        (None, Some(_)) => {
            draft.fault(&path, Defect::bad_save("malformed", "this is not the metadata of a save"));
        }
        (None, None) if has_rank_metadata => {
            draft.fault(&path, not_assembled("each rank has written metadata of its own"));
        }
        (None, None) => {
            let message = "the file is missing, and the pieces cannot be loaded without it. It is \
                           written last, so the save is unfinished, or a copy left out hidden files";
            draft.fault(&path, Defect::new(Severity::Error, "missing-metadata", message));
        }
    }
    if let Some((file, number)) = common.and_then(|it| Some((it, draft.number_of(it.path)?))) {
        for stored in tensors_of(file.layout) {
            draft.add_stored(number, &stored);
        }
    }
    draft.finish()
}

/// One `.distcp` file.
struct Rank<'a> {
    number: u32,
    path: &'a str,
    size: u64,
    archives: &'a [Archive],
    /// Each with the number of its archive, and sorted by that.
    tensors: Vec<(usize, Stored<'a>)>,
    is_used: Vec<bool>,
}

/// The zip that holds one chunk.
struct Chunk<'r, 'a> {
    file: u32,
    path: &'a str,
    is_read_whole: bool,
    tensors: &'r [(usize, Stored<'a>)],
}

struct Assembly<'d, 'a> {
    draft: &'d mut Draft<'a>,
    metadata_path: &'d str,
    metadata: &'a DcpMetadata,
    /// In the metadata's order. `None` for a file that is missing or was not read.
    ranks: Vec<Option<Rank<'a>>>,
}

impl<'d, 'a> Assembly<'d, 'a> {
    fn new(draft: &'d mut Draft<'a>, metadata_path: &'d str, metadata: &'a DcpMetadata) -> Self {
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

    fn add_all(mut self) {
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
                !rank.is_used[at] && (!is_read_whole || tensors.iter().any(|it| !it.1.is_empty()))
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
                [(_, stored)]
                    if stored.dtype == element.dtype && stored.shape == convert(sizes) =>
                {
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
        for (_, stored) in chunk.tensors {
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
        let found =
            rank.archives.binary_search_by_key(&(offset, end), |it| (it.place.start, it.place.end));
        let (code, cause) = match found {
            Ok(at) if !std::mem::replace(&mut rank.is_used[at], true) => {
                return Some((file as usize, at));
            }
            Ok(_) => ("overlapping-pieces", format!("{} has the same bytes as another", piece())),
            Err(_) if end > rank.size => (
                "truncated",
                format!("the file ends at byte {}, and {} at byte {end}", rank.size, piece()),
            ),
            Err(_) => (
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

impl<'a> Rank<'a> {
    fn new(number: u32, file: FileView<'a>) -> Option<Self> {
        let Part::Archives(archives) = &file.layout.contents.part else {
            return None;
        };
        let archive_of = |stored: &Stored| stored.name.split_once('.')?.0.parse().ok();
        let mut tensors: Vec<_> =
            tensors_of(file.layout).filter_map(|it| Some((archive_of(&it)?, it))).collect();
        tensors.sort_by_key(|&(archive, _)| archive);
        tensors.shrink_to_fit();
        let is_used = vec![false; archives.len()];
        Some(Self { number, path: file.path, size: file.size, archives, tensors, is_used })
    }

    fn chunk(&self, archive: usize) -> Chunk<'_, 'a> {
        let [start, end] =
            [archive, archive + 1].map(|it| self.tensors.partition_point(|(at, _)| *at < it));
        let is_read_whole = self.archives[archive].is_read_whole;
        Chunk {
            file: self.number,
            path: self.path,
            is_read_whole,
            tensors: &self.tensors[start..end],
        }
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
