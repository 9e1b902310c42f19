//! Where in the live tensors each chunk of a revision belongs.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::live::{LiveTensor, StoredSet};
use super::patch::Patch;
use crate::format::recipe::Stretches;
use crate::format::segments::ChunkRef;
use crate::gather::{Blocks, Gather, Wanted};
use crate::read::Reader;
use crate::read::layouts::PlacedChunk;
use crate::weights::Tensor;
use crate::{Error, Id, Result, Snapshot};

/// A tensor is laid out in windows of this size, since the offsets of a gather have 32 bits.
const WINDOW_LEN: u64 = 2 << 30;
const MOST_EARLIER: usize = 48;

/// One chunk, and the bytes of one live tensor that come from it.
pub(super) struct Site {
    /// The tensor's position among the live ones.
    pub tensor: usize,
    /// The offset in the tensor from which `copies` count.
    pub window: usize,
    pub chunk: ChunkRef,
    pub copies: Vec<Stretches>,
    pub held: Option<Held>,
}

/// The chunk that a site was last seen to hold.
pub(super) struct Held {
    pub id: Id,
    /// Its bytes, unless they lie in the tensor in one piece.
    pub copy: Option<Vec<u8>>,
    /// Earlier versions of the chunk that differ in a few words, oldest first. Each has the patch
    /// that leads back to it from the next version.
    ///
    /// A norm's weights often flip back to an earlier value. The store has that chunk already and
    /// adds no delta for it, so without these it would have to be fetched along its chain, through
    /// many packs.
    pub earlier: Vec<(Id, Patch)>,
}

impl Held {
    pub fn new(id: Id) -> Self {
        Self { id, copy: None, earlier: Vec::new() }
    }

    /// Notes that `patch` is about to turn `bytes` into the chunk `id`.
    pub fn move_to(&mut self, id: Id, patch: Option<&Patch>, bytes: &[u8]) {
        match patch.and_then(|patch| patch.undo(bytes)) {
            Some(undo) => self.earlier.push((self.id, undo)),
            None if patch.is_none() && id == self.id => {}
            None => self.earlier.clear(),
        }
        self.earlier.drain(..self.earlier.len().saturating_sub(MOST_EARLIER));
        self.id = id;
    }
}

/// Identifies a site across all revisions that are cut into the same chunks.
pub(super) type SiteKey = (String, usize, u32);

impl Site {
    pub fn key(&self, tensors: &[LiveTensor]) -> SiteKey {
        let start = self.copies.first().map_or(0, |first| first.to as usize);
        (tensors[self.tensor].name.to_owned(), self.window + start, self.chunk.len)
    }

    /// The part of the tensor that is the whole chunk, if there is one.
    pub fn own_range(&self) -> Option<Range<usize>> {
        let [only] = self.copies[..] else { return None };
        let start = self.window + only.to as usize;
        (only.count == 1 && only.len == self.chunk.len).then(|| start..start + only.len as usize)
    }

    /// The bytes that are believed to be the chunk [`Self::held`].
    pub fn held_bytes<'a>(&'a self, tensors: &'a [LiveTensor]) -> Option<&'a [u8]> {
        match self.own_range() {
            Some(range) => Some(&tensors[self.tensor].bytes[range]),
            None => self.held.as_ref()?.copy.as_deref(),
        }
    }

    /// Whether the tensor has, at this site, what it would get from `chunk`.
    pub fn agrees_with(&self, chunk: &[u8], tensors: &[LiveTensor]) -> bool {
        let window = &tensors[self.tensor].bytes[self.window..];
        self.copies.iter().all(|it| {
            (0..it.count as usize).all(|number| {
                let from = it.from as usize + number * it.from_stride as usize;
                let to = it.to as usize + number * it.to_stride as usize;
                chunk.get(from..from + it.len as usize) == window.get(to..to + it.len as usize)
            })
        })
    }
}

/// The sites of `tensors`, in their order.
pub(super) fn of(
    snapshot: &Snapshot,
    tensors: &[LiveTensor],
    weight_set: Option<&str>,
) -> Result<Vec<Site>> {
    let mut names = HashSet::new();
    if let Some(name) = tensors.iter().flat_map(LiveTensor::names).find(|it| !names.insert(*it)) {
        return Err(Error::invalid("tensor", name, "it is given twice"));
    }
    if tensors.is_empty() {
        let model = snapshot.revision().model();
        return Err(Error::invalid("follower of", model, "it has no tensors"));
    }
    let stored = snapshot.with_reading(|reading| reading.outline(&snapshot.files))?;
    let set = StoredSet::choose(&stored, tensors, weight_set)?;
    let found = tensors.iter().map(|it| set.find(it)).collect::<Result<Vec<_>>>()?;
    let files =
        Layouts::load(snapshot, found.iter().flatten().flat_map(|it| it.paths()).collect())?;
    let mut sites = Vec::new();
    for (number, (live, found)) in tensors.iter().zip(found).enumerate() {
        let own = files.sites(number, live, found[0])?;
        for tied in &found[1..] {
            let content = |site: &Site| (site.window, site.chunk, site.copies.clone());
            let is_same_blob = tied.blob().is_some_and(|it| it.id == found[0].blake3);
            let others = files.sites(number, live, tied)?;
            if !is_same_blob && !own.iter().map(content).eq(others.iter().map(content)) {
                let reason =
                    format!("it is tied to `{}` here, but not in the revision", found[0].name);
                return Err(Error::invalid("tensor", &tied.name, reason));
            }
        }
        sites.extend(own);
    }
    Ok(sites)
}

/// The chunks of some files, whose lists were fetched together.
struct Layouts<'a> {
    reader: &'a Reader,
    /// By path, each with a number for the file.
    files: HashMap<&'a str, (usize, Vec<PlacedChunk>)>,
}

impl<'a> Layouts<'a> {
    fn load(snapshot: &'a Snapshot, paths: HashSet<&str>) -> Result<Self> {
        let (reader, mut files) = (snapshot.reader(), HashMap::new());
        let wanted = snapshot.revision().files().iter().filter(|it| paths.contains(&*it.path));
        for (file, layout) in reader.layouts_of(Vec::from_iter(wanted)) {
            let chunks = layout?.into_chunks().map_err(|error| error.reaching(&file.path))?;
            files.insert(&*file.path, (files.len(), chunks));
        }
        Ok(Self { reader, files })
    }

    fn sites(&self, tensor: usize, live: &LiveTensor, stored: &Tensor) -> Result<Vec<Site>> {
        let (pieces, mut sites) = (stored.as_pieces(), Vec::new());
        let Some(part) = live.part_of(stored)? else { return Ok(sites) };
        let (width, bytes) = (pieces.element_len, live.bytes.len() as u64);
        for window in (0..bytes).step_by(WINDOW_LEN as usize) {
            let (first, mut gather) = (window / width, Gather::new(WINDOW_LEN.min(bytes - window)));
            let runs = part.runs(first..first + gather.len / width);
            let runs = runs.map(|it| Wanted {
                in_tensor: it.in_tensor,
                len: it.len,
                to: it.in_file - first,
            });
            gather.add(self, &pieces, &Vec::from_iter(runs))?;
            let copies = gather.blocks.iter().flat_map(|(_, copies)| copies);
            if copies.map(|it| u64::from(it.len) * u64::from(it.count)).sum::<u64>() != gather.len {
                return Err(Error::damaged(&stored.name, "its pieces do not make it up"));
            }
            let window = window as usize;
            let site = |((_, chunk), copies)| Site { tensor, window, chunk, copies, held: None };
            sites.extend(gather.blocks.into_iter().map(site));
        }
        Ok(sites)
    }
}

impl Blocks for Layouts<'_> {
    /// A chunk with its file's number and its offset. Equal chunks of one tensor need separate
    /// sites, since they may differ in a later revision.
    type Block = ((usize, u64), ChunkRef);

    fn block_at(&self, path: &str, offset: u64) -> Result<(Range<u64>, Self::Block)> {
        let found = self.files.get(path).and_then(|(number, chunks)| {
            let found = chunks.get(chunks.partition_point(|it| it.range().end <= offset))?;
            Some((found.range(), ((*number, found.offset), found.chunk)))
        });
        found.ok_or_else(|| Error::damaged(path, "a tensor's piece lies outside it"))
    }

    fn load(&self, (_, chunk): Self::Block) -> Result<Vec<u8>> {
        self.reader.chunk(chunk)
    }
}
