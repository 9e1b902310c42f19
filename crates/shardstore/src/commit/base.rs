//! Finds, for each span of a new file, the bytes of an earlier revision that it most likely grew from.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use shardstore_codec::Element;
use shardstore_formats::{Piece, element_len};

use super::source::{NamedPiece, Source};
use crate::catalog::plan::Needs;
use crate::error::unless_damaged;
use crate::format::segments::{Blob, element_of};
use crate::gather::{Blocks, Pieces};
use crate::history::Recent;
use crate::read::{PlacedBlob, Reader, StoredFiles};
use crate::spans::Span;
use crate::tensor_names::{canonical, without_first_part};
use crate::weights::Reading;
use crate::{Result, Revision};

/// The most parts that a trainer's state puts before a weight's name, as in `app.model.`.
const MAX_WRAPPER_PARTS: usize = 3;

const MAX_STEPS_BACK: usize = 8;

/// What a span is coded on.
pub(super) enum SpanBase {
    /// A blob with the same elements in the same order, whose cuts the span takes over.
    Blob(Blob, Element),
    /// Elements that the base holds in another arrangement.
    Gathered(GatheredBase),
}

pub(super) struct GatheredBase {
    pub files: Arc<StoredFiles>,
    /// Each piece that lies in the span, in the order of the file, with the tensor that it grew from.
    pub parts: Vec<(Piece, Arc<Pieces>)>,
    /// Of those tensors.
    pub element: Element,
}

impl GatheredBase {
    /// Judged by a few pieces of its first tensor.
    fn is_too_deep(&self) -> Result<bool> {
        let (tensor, mut needs) = (&self.parts[0].1, Needs::default());
        for piece in tensor.pieces.iter().take(4) {
            let (_, chunk) = self.files.block_at(tensor.path_of(piece)?, piece.offset)?;
            needs.add(&self.files.reader.route(chunk.id)?);
        }
        Ok(needs.is_too_deep())
    }
}

/// A tensor of the base. Names and shapes are kept as hashes: a false match only costs bytes.
#[derive(Clone)]
struct BaseTensor {
    place: Place,
    element: Element,
    elements: u64,
    name: u64,
    path: u64,
    /// The path of its file or the name of its set, without the numbers.
    family: u64,
    row_shape: u64,
}

#[derive(Clone)]
enum Place {
    /// The segment of the revision's file of this number.
    Blob {
        blob: Blob,
        file: usize,
        offset: u64,
    },
    Pieces(Arc<Pieces>),
}

pub(super) struct Bases {
    pub files: Arc<StoredFiles>,
    /// Those of the revision that this one was coded on, loaded if they are ever needed.
    earlier: OnceLock<Result<Option<Box<Bases>>>>,
    tensors: Vec<BaseTensor>,
    /// The hash of a name by which a tensor may be known, and that tensor's position. Sorted.
    by_name: Vec<(u64, usize)>,
}

impl Bases {
    /// Files whose tables are damaged offer no bases.
    pub fn load(reader: &Reader, revision: Revision) -> Result<Self> {
        let reading = Reading::as_recorded(reader.storage(), &revision)?;
        let files = StoredFiles::new(reader.clone(), revision.clone()).into();
        let mut bases =
            Self { files, earlier: OnceLock::new(), tensors: Vec::new(), by_name: Vec::new() };
        let shards = reading.plain_sets().flat_map(|set| &set.files);
        for (entry, table) in reader.tables(shards.filter_map(|path| revision.find_file(path))) {
            let file = revision.files().partition_point(|it| it.path < entry.path);
            let home = (hash(&entry.path), family_of(&entry.path));
            for segment in unless_damaged(table)?.into_iter().flat_map(|table| table.segments) {
                let Some(info) = segment.tensor else { continue };
                let place = Place::Blob { blob: segment.blob, file, offset: segment.offset };
                let names = [&info.name].into_iter().chain(&info.aliases);
                bases.add(names, (&info.dtype, &info.shape, segment.blob.len), home, place);
            }
        }
        for (set, mapped) in
            reading.sets.iter().filter_map(|it| Some((it, reading.map.0.get(&it.name)?)))
        {
            let (files, home): (Arc<[_]>, _) =
                (set.files.clone().into(), (hash(&set.name), family_of(&set.name)));
            for (tensor, _) in &mapped.tensors {
                let (pieces, element_len) = (tensor.pieces.clone(), element_len(&tensor.dtype));
                let place =
                    Place::Pieces(Pieces { files: files.clone(), pieces, element_len }.into());
                let names = [&tensor.name].into_iter().chain(&tensor.aliases);
                bases.add(names, (&tensor.dtype, &tensor.shape, tensor.bytes()), home, place);
            }
        }
        bases.by_name.sort_unstable();
        Ok(bases)
    }

    fn add<'a>(
        &mut self,
        names: impl Iterator<Item = &'a String>,
        (dtype, shape, len): (&str, &[u64], u64),
        (path, family): (u64, u64),
        place: Place,
    ) {
        let (element, row_shape) = (element_of(dtype), hash(shape.get(1..)));
        let elements = len / element.width() as u64;
        for name in names.filter(|_| len > 0).map(|name| canonical(name)) {
            let keys = [Some(&*name), without_first_part(&name)];
            self.by_name
                .extend(keys.into_iter().flatten().map(|key| (hash(key), self.tensors.len())));
            let (place, name) = (place.clone(), hash(&*name));
            self.tensors.push(BaseTensor {
                place,
                element,
                elements,
                name,
                path,
                family,
                row_shape,
            });
        }
    }

    pub fn revision(&self) -> &Revision {
        &self.files.revision
    }

    pub fn for_span(&self, source: &Source, span: Span) -> Result<Option<SpanBase>> {
        // Only so many recipes may lie on each other. Earlier revisions lie on fewer.
        let mut bases = self;
        for _ in 0..MAX_STEPS_BACK {
            let found = bases.own_for_span(source, span)?;
            match &found {
                Some(SpanBase::Gathered(base))
                    if unless_damaged(base.is_too_deep())? == Some(true) => {}
                _ => return Ok(found),
            }
            let Some(earlier) = bases.earlier()? else { return Ok(found) };
            bases = earlier;
        }
        Ok(None)
    }

    /// Those of the revision that this one was coded on, if the store still has it.
    pub fn earlier(&self) -> Result<Option<&Self>> {
        let load = || {
            let (reader, Some(base)) = (&self.files.reader, self.revision().base()) else {
                return Ok(None);
            };
            let history = Recent::load(reader.storage(), &base.model)?;
            let revision = history.readable(history.find(base.revision)?.as_slice())?.pop();
            revision.map(|revision| Self::load(reader, revision).map(Box::new)).transpose()
        };
        self.earlier.get_or_init(load).as_ref().map(Option::as_deref).map_err(Clone::clone)
    }

    /// Like [`Self::for_span`], but it never turns to an earlier revision.
    pub fn own_for_span(&self, source: &Source, span: Span) -> Result<Option<SpanBase>> {
        let found = match span.tensor {
            None => self.for_header(source, span),
            Some(_) if span.len == 0 => Ok(None),
            Some(tensor) if source.pieces.is_empty() => {
                let piece =
                    &Piece::of_range(0, span.offset, 0, span.len / element_len(&tensor.dtype));
                let (name, dtype, shape) = (&tensor.name, &tensor.dtype, &tensor.shape);
                self.for_pieces(&[NamedPiece { set: source.path, name, dtype, shape, piece }], span)
            }
            Some(_) => self.for_pieces(source.pieces_in(span.range()), span),
        };
        Ok(unless_damaged(found)?.flatten())
    }

    /// Where each piece has an archive of its own, the bytes between pieces add up. They are much like
    /// those before the same piece in the base.
    fn for_header(&self, source: &Source, span: Span) -> Result<Option<SpanBase>> {
        let end = span.range().end;
        let next = source.pieces_in(end..end + 1).first().filter(|_| span.is_one_chunk());
        let Some((next, base)) = next.and_then(|it| Some((it, self.find(it)?))) else {
            return Ok(None);
        };
        let Place::Pieces(base) = &base.place else { return Ok(None) };
        let Some(piece) = same_piece(base, next.piece).or(base.pieces.first()) else {
            return Ok(None);
        };
        let header = self.files.blob_at(base.path_of(piece)?, piece.offset)?.header;
        Ok(header.map(|blob| SpanBase::Blob(blob, Element::Byte)))
    }

    fn for_pieces(&self, pieces: &[NamedPiece], span: Span) -> Result<Option<SpanBase>> {
        let mut found: Vec<_> = pieces.iter().filter_map(|it| Some((it, self.find(it)?))).collect();
        let Some(&(first, base)) = found.first() else { return Ok(None) };
        // A whole tensor may have gained or lost rows, so its base need not be as long.
        let is_whole =
            pieces.len() == 1 && first.piece.is_dense() && first.tensor_len() == span.len;
        if let Some(blob) = self.as_blob(base)?.filter(|_| is_whole) {
            return Ok(Some(SpanBase::Blob(blob, base.element)));
        }
        let element = base.element;
        let width = span.element().width() as u64;
        found.retain(|(it, base)| {
            base.element == element && base.is_as_long_as(it) && element_len(it.dtype) == width
        });
        let parts = found.iter().map(|(it, base)| (it.piece.clone(), self.as_pieces(base)));
        let mut parts: Vec<(Piece, Arc<Pieces>)> = parts.collect();
        if let Some(blob) = self.blob_with_same_pieces(&parts, span)? {
            return Ok(Some(SpanBase::Blob(blob, element)));
        }
        // Overlapping views would have one byte predicted twice.
        let mut end = 0;
        parts.retain(|(piece, _)| {
            let is_apart = piece.is_dense() && piece.offset >= end;
            end = if is_apart { piece.offset + piece.elements() * width } else { end };
            is_apart
        });
        Ok((!parts.is_empty()).then_some(SpanBase::Gathered(GatheredBase {
            files: self.files.clone(),
            parts,
            element,
        })))
    }

    /// The base's blob in which all these pieces lie as they do in `span`, as after a step of training.
    fn blob_with_same_pieces(
        &self,
        parts: &[(Piece, Arc<Pieces>)],
        span: Span,
    ) -> Result<Option<Blob>> {
        let (mut blob, width) = (None::<PlacedBlob>, span.element().width() as u64);
        for (piece, base) in parts {
            let Some(old) = same_piece(base, piece) else { return Ok(None) };
            let found = self.files.blob_at(base.path_of(old)?, old.offset)?;
            let is_alike = blob.get_or_insert(found).blob == found.blob
                && found.blob.len / base.element_len == span.len / width
                && (old.offset - found.offset) / base.element_len
                    == (piece.offset - span.offset) / width;
            if !is_alike {
                return Ok(None);
            }
        }
        Ok(blob.map(|placed| placed.blob))
    }

    fn as_blob(&self, base: &BaseTensor) -> Result<Option<Blob>> {
        let tensor = match &base.place {
            Place::Blob { blob, .. } => return Ok(Some(*blob)),
            Place::Pieces(tensor) => tensor,
        };
        let [piece] = &tensor.pieces[..] else { return Ok(None) };
        let found = self.files.blob_at(tensor.path_of(piece)?, piece.offset)?.blob;
        Ok((piece.is_dense() && found.len == piece.elements() * tensor.element_len)
            .then_some(found))
    }

    fn as_pieces(&self, base: &BaseTensor) -> Arc<Pieces> {
        match base.place {
            Place::Pieces(ref pieces) => pieces.clone(),
            Place::Blob { blob, file, offset } => {
                let (path, bytes) =
                    (&self.revision().files()[file].path, offset..offset + blob.len);
                Pieces::in_one(path, bytes, base.element.width() as u64).into()
            }
        }
    }

    /// The tensor that the one of this piece most likely grew from.
    fn find(&self, piece: &NamedPiece) -> Option<&BaseTensor> {
        let (element, row_shape) = (element_of(piece.dtype), hash(piece.shape.get(1..)));
        let name = canonical(piece.name);
        let known_as = |key: u64| {
            let first = self.by_name.partition_point(|&(other, _)| other < key);
            let found = self.by_name[first..].iter().take_while(move |&&(other, _)| other == key);
            // Hundreds of ranks may each save a tensor of one name; the bound keeps this linear.
            found.take(1024).map(|&(_, position)| &self.tensors[position])
        };
        // One side may have first parts that the other lacks, but not each a different one.
        let shorter = std::iter::successors(without_first_part(&name), |it| without_first_part(it));
        let unwrapped =
            (shorter.take(MAX_WRAPPER_PARTS).map(hash).zip(1..)).flat_map(|(key, dropped)| {
                known_as(key).filter(move |it| it.name == key).map(move |it| (it, dropped))
            });
        let (name, path, family) = (hash(&*name), hash(piece.set), family_of(piece.set));
        let candidates =
            known_as(name).map(|it| (it, usize::from(it.name != name))).chain(unwrapped);
        let best = candidates
            .filter(|(it, _)| {
                it.element == element || (it.element.is_float() && element.is_float())
            })
            .filter(|(it, _)| it.row_shape == row_shape || it.is_as_long_as(piece))
            .max_by_key(|&(it, dropped)| {
                let is_alike = (it.is_as_long_as(piece), it.element == element);
                (it.family == family, std::cmp::Reverse(dropped), it.path == path, is_alike)
            });
        best.map(|(base, _)| base)
    }
}

impl BaseTensor {
    fn is_as_long_as(&self, piece: &NamedPiece) -> bool {
        self.elements == piece.tensor_len() / element_of(piece.dtype).width() as u64
    }
}

fn same_piece<'a>(tensor: &'a Pieces, piece: &Piece) -> Option<&'a Piece> {
    let found = tensor.pieces.get(tensor.pieces.partition_point(|it| it.start < piece.start))?;
    (found.start == piece.start && found.axes == piece.axes).then_some(found)
}

fn family_of(path: &str) -> u64 {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let letters: String = name.replace("-of-", "").chars().filter(|c| c.is_alphabetic()).collect();
    // A folder such as `global_step500` has another name at every save.
    let is_of_step = folder.rsplit('/').next().is_some_and(|last| last.contains("step"));
    hash((
        if is_of_step { folder.trim_end_matches(|c: char| c.is_ascii_digit()) } else { folder },
        letters,
    ))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
