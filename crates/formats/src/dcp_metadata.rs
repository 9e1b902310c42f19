//! The `.metadata` of a `torch.distributed.checkpoint` save: a pickle that places every piece.

use std::collections::HashMap;

use crate::contents::{Contents, Part};
use crate::defect::{Defect, Stop, quoted};
use crate::layout::{Format, Layout};
use crate::limits;
use crate::pickle::{self, Graph, Item, Object, Value, over};
use crate::source::Source;
use crate::torch::Element;

const MODULE: &[u8] = b"torch.distributed.checkpoint.metadata";
/// The same module in torch 1.13.
const EARLY_MODULE: &[u8] = b"torch.distributed._shard.checkpoint.metadata";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DcpMetadata {
    /// As the metadata spells them, relative to its folder.
    pub files: Vec<String>,
    pub entries: Vec<Entry>,
}

/// One value of the saved state dict.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub name: String,
    /// The positions of the dots in `name` that separate the keys of nested containers.
    /// `None` if the planner did not record them.
    pub key_ends: Option<Vec<usize>>,
    /// `None` for any other value, which has one chunk.
    pub tensor: Option<Tensor>,
    /// Where each chunk was written, if the metadata says.
    pub places: Vec<Option<Place>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Tensor {
    pub element: Element,
    /// As torch counts.
    pub shape: Vec<u64>,
    /// Each chunk's corner and then its sizes, all in one array to spare allocations.
    boxes: Vec<u64>,
    /// The true shape of a tensor whose blocks Megatron has flattened.
    pub unflattened: Option<Vec<u64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    /// Among [`DcpMetadata::files`].
    pub file: u32,
    pub offset: u64,
    pub len: u64,
}

impl Tensor {
    /// The corner and the sizes of a chunk.
    pub fn chunk(&self, number: usize) -> (&[u64], &[u64]) {
        let rank = self.shape.len();
        self.boxes[2 * rank * number..][..2 * rank].split_at(rank)
    }
}

pub(crate) fn begins(opening: &[u8]) -> bool {
    let names = |module: &[u8]| opening.windows(module.len()).take(16).any(|it| it == module);
    opening.starts_with(&[0x80]) && (names(MODULE) || names(EARLY_MODULE))
}

pub(crate) fn read(source: &mut Source) -> Result<Layout, Stop> {
    if source.len > limits::DCP_METADATA_BYTES {
        return Err(over(limits::DCP_METADATA_BYTES as usize, "bytes").into());
    }
    let pickle = source.read(0..source.len)?;
    let graph = pickle::parse(&pickle, limits::DCP_METADATA_OPCODES)?;
    let mut reader = Reader { graph: &graph, bytes_left: limits::DCP_METADATA_BYTES };
    let contents = Contents { part: Part::DcpMetadata(reader.metadata()?), ..Contents::default() };
    let trailing = source.len - graph.len as u64;
    let defects = Vec::from_iter(Defect::unclaimed("trailing-bytes", trailing, "after the pickle"));
    Ok(Layout { format: Format::DcpMetadata, defects, contents, ..Layout::opaque() })
}

struct Reader<'g> {
    graph: &'g Graph<'g>,
    /// How many more bytes may be copied. A pickle can refer to one large value many times.
    bytes_left: u64,
}

impl<'g> Reader<'g> {
    fn metadata(&mut self) -> Result<DcpMetadata, Defect> {
        let graph = self.graph;
        let field = |name| graph.field(graph.root, name);
        if field("state_dict_metadata") == Value::NONE {
            return Err(Defect::not_understood("this pickle is not the metadata of a save"));
        }
        let (mut entries, mut numbers) = (Vec::new(), HashMap::new());
        for &[name, description] in graph.entries(field("state_dict_metadata")) {
            let name = graph.name(name).ok_or_else(|| Defect::malformed("a key is not a name"))?;
            if numbers.insert(name, entries.len()).is_some() {
                return Err(wrong(name, "is listed twice"));
            }
            entries.push(self.entry(name, description)?);
        }
        let entry_number = |name| graph.name(name).and_then(|name| numbers.get(name).copied());
        for &[name, keys] in graph.entries(field("planner_data")) {
            if let Some(entry) = entry_number(name).map(|number| &mut entries[number]) {
                entry.key_ends = self.key_ends(&entry.name, keys);
            }
        }
        for &[name, notes] in graph.entries(field("mcore_data")) {
            if let Some(tensor) = entry_number(name).and_then(|at| entries[at].tensor.as_mut()) {
                let shape = graph.field(notes, "nd_reformulated_orig_global_shape");
                tensor.unflattened = graph.shape(shape);
            }
        }
        let files = self.place_chunks(field("storage_data"), &mut entries, entry_number)?;
        Ok(DcpMetadata { files, entries })
    }

    fn entry(&mut self, name: &str, description: Value) -> Result<Entry, Defect> {
        let graph = self.graph;
        self.spend(size_of::<Entry>() + 2 * name.len())?;
        let mut entry =
            Entry { name: name.to_owned(), key_ends: None, tensor: None, places: vec![None] };
        if let Item::Object(Object { callee: b"BytesStorageMetadata", .. }) = graph.get(description)
        {
            return Ok(entry);
        }
        let shape = graph.shape(graph.field(description, "size"));
        let shape = shape.ok_or_else(|| wrong(name, "has no shape"))?;
        let element = self.element(graph.field(description, "properties")).ok_or_else(|| {
            Defect::not_understood(&format!("tensor {} has an unknown dtype", quoted(name)))
        })?;
        let chunks = graph.elements(graph.field(description, "chunks"));
        self.spend((chunks.len() + 1) * (size_of::<Option<Place>>() + 16 * shape.len()))?;
        let mut boxes = Vec::with_capacity(2 * shape.len() * chunks.len());
        for (&chunk, field) in chunks.iter().flat_map(|it| [(it, "offsets"), (it, "sizes")]) {
            let numbers =
                graph.shape(graph.field(chunk, field)).filter(|it| it.len() == shape.len());
            boxes.extend(numbers.ok_or_else(|| wrong(name, "has a piece with other dimensions"))?);
        }
        entry.places = vec![None; chunks.len()];
        entry.tensor = Some(Tensor { element, shape, boxes, unflattened: None });
        Ok(entry)
    }

    /// The properties are pickled as a tuple that begins with the dtype, or as attributes.
    fn element(&self, properties: Value) -> Option<Element> {
        let Item::Object(object) = self.graph.get(properties) else {
            return None;
        };
        let first = self.graph.elements(object.state).first().copied();
        let dtype = first.unwrap_or_else(|| self.graph.field(properties, "dtype"));
        Element::named(self.graph.global_name(dtype))
    }

    /// `None` unless `keys`, joined with dots, spell `name`.
    fn key_ends(&self, name: &str, keys: Value) -> Option<Vec<usize>> {
        let (mut rest, mut ends) = (name, Vec::new());
        for (at, &key) in self.graph.elements(keys).iter().take(limits::NESTING).enumerate() {
            if at > 0 {
                ends.push(name.len() - rest.len());
                rest = rest.strip_prefix('.')?;
            }
            rest = match self.graph.get(key) {
                Item::Int(number) => rest.strip_prefix(&number.to_string()),
                _ => rest.strip_prefix(self.graph.name(key)?),
            }?;
        }
        rest.is_empty().then_some(ends)
    }

    /// Finds each chunk's place by its name and corner, as the loader does. Returns the files.
    fn place_chunks(
        &mut self,
        storage_data: Value,
        entries: &mut [Entry],
        entry_number: impl Fn(Value) -> Option<usize>,
    ) -> Result<Vec<String>, Defect> {
        let graph = self.graph;
        let by_corner: Vec<Vec<usize>> = entries.iter().map(filled_chunks_by_corner).collect();
        let (mut files, mut file_numbers) = (Vec::new(), HashMap::new());
        for &[key, place] in graph.entries(storage_data) {
            let Some(number) = entry_number(graph.field(key, "fqn")) else {
                continue;
            };
            let Entry { name, tensor, places, .. } = &mut entries[number];
            if !graph.elements(graph.field(place, "transform_descriptors")).is_empty() {
                return Err(Defect::not_understood("the pieces are compressed or encrypted"));
            }
            let [offset, len] =
                ["offset", "length"].map(|it| graph.natural(graph.field(place, it)));
            let path = graph.name(graph.field(place, "relative_path"));
            let (Some(path), Some(offset), Some(len)) = (path, offset, len) else {
                return Err(Defect::not_understood("the pieces were not written to files"));
            };
            let file = *file_numbers.entry(path).or_insert(files.len() as u32);
            if file as usize == files.len() {
                self.spend(path.len() + 64)?;
                files.push(path.to_owned());
            }
            let chunk = tensor.as_ref().map_or(Some(0), |tensor| {
                let corner = graph.shape(graph.field(key, "offset"))?;
                let found =
                    by_corner[number].binary_search_by_key(&&corner[..], |&it| tensor.chunk(it).0);
                found.ok().map(|at| by_corner[number][at])
            });
            if chunk.is_some_and(|at| places[at].replace(Place { file, offset, len }).is_some()) {
                return Err(wrong(name, "has two pieces that overlap, at the same corner"));
            }
        }
        Ok(files)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Defect> {
        let too_much = || over(limits::DCP_METADATA_BYTES as usize, "bytes of names and shapes");
        self.bytes_left = self.bytes_left.checked_sub(bytes as u64).ok_or_else(too_much)?;
        Ok(())
    }
}

/// Empty chunks are left out, because several of them may have the same corner.
fn filled_chunks_by_corner(entry: &Entry) -> Vec<usize> {
    let Some(tensor) = &entry.tensor else {
        return Vec::new();
    };
    let is_filled = |&chunk: &usize| !tensor.chunk(chunk).1.contains(&0);
    let mut chunks: Vec<usize> = (0..entry.places.len()).filter(is_filled).collect();
    chunks.sort_by_key(|&chunk| tensor.chunk(chunk).0);
    chunks
}

fn wrong(name: &str, fault: &str) -> Defect {
    Defect::malformed(&format!("tensor {} {fault}", quoted(name))).about(name)
}
