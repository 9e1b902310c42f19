//! The files that a commit or a diff reads. They are on disk, or are generated as they are read.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use crate::error::IoContext;
use crate::files::{if_found, read_up_to};
use crate::gather::Blocks;
use crate::{Error, Result};

/// A file that is generated on demand, and is not on disk.
pub(crate) trait MadeFile: Sync {
    /// Returns a copy of exactly these bytes, so that they cannot change after they are hashed
    /// (invariant 3).
    fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>>;
}

/// Where a file's bytes come from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Disk(&'a Path),
    /// With its path in the revision.
    Made(&'a str, &'a dyn MadeFile),
}

impl<'a> From<&'a Path> for Origin<'a> {
    fn from(path: &'a Path) -> Self {
        Self::Disk(path)
    }
}

impl Origin<'_> {
    pub fn changed(self) -> Error {
        match self {
            Self::Disk(path) => Error::SourceChanged { path: path.into() },
            Self::Made(path, _) => Error::SourceChanged { path: path.into() },
        }
    }
}

/// Keeps the last file open, so that a run of small reads opens it once.
#[derive(Default)]
pub(crate) struct SourceReader<'a>(Option<(&'a Path, File)>);

impl<'a> SourceReader<'a> {
    pub fn read(&mut self, origin: Origin<'a>, offset: u64, len: u64) -> Result<Vec<u8>> {
        let path = match origin {
            Origin::Disk(path) => path,
            Origin::Made(_, file) => return file.read(offset..offset + len),
        };
        let file = match self.0.take() {
            Some((open, file)) if open.as_os_str() == path.as_os_str() => file,
            _ => if_found(File::open(path)).at("read", path)?.ok_or_else(|| origin.changed())?,
        };
        let bytes = read_up_to(&self.0.insert((path, file)).1, offset, len).at("read", path)?;
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(origin.changed()) }
    }
}

/// Parts one after another, each of which can give any range of itself.
pub(crate) struct Joined<T> {
    /// Each with the offset at which it ends.
    parts: Vec<(u64, T)>,
}

impl<T: MadeFile> Joined<T> {
    pub fn new(parts: impl IntoIterator<Item = (u64, T)>) -> Self {
        let mut end = 0;
        let placed = parts.into_iter().map(|(len, part)| {
            end += len;
            (end, part)
        });
        Self { parts: placed.collect() }
    }

    pub fn size(&self) -> u64 {
        self.parts.last().map_or(0, |(end, _)| *end)
    }
}

impl<T: MadeFile> MadeFile for Joined<T> {
    fn read(&self, mut bytes: Range<u64>) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        while !bytes.is_empty() {
            let at = self.parts.partition_point(|(end, _)| *end <= bytes.start);
            let start = at.checked_sub(1).map_or(0, |before| self.parts[before].0);
            let (end, part) = &self.parts[at];
            let mut read = part.read(bytes.start - start..bytes.end.min(*end) - start)?;
            if out.is_empty() {
                out = read
            } else {
                out.append(&mut read)
            }
            bytes.start = *end;
        }
        Ok(out)
    }
}

impl MadeFile for &[u8] {
    fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>> {
        Ok(self[bytes.start as usize..bytes.end as usize].to_vec())
    }
}

/// A made file as `Read + Seek`, for the parsers of file formats.
pub(crate) struct Seekable<'a> {
    file: &'a dyn MadeFile,
    size: u64,
    position: u64,
}

impl<'a> Seekable<'a> {
    /// Runs `parse` on the file, and gives back the store's own error if one stopped it.
    pub fn parse<T>(
        (path, size, file): (&str, u64, &'a dyn MadeFile),
        parse: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> Result<T> {
        parse(&mut Self { file, size, position: 0 }).map_err(|cause| {
            cause.downcast().unwrap_or_else(|cause| Error::io("read", path, cause))
        })
    }
}

impl Read for Seekable<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.size.saturating_sub(self.position).min(out.len() as u64);
        if len > 0 {
            let bytes =
                self.file.read(self.position..self.position + len).map_err(io::Error::other)?;
            out[..bytes.len()].copy_from_slice(&bytes);
            self.position += len;
        }
        Ok(len as usize)
    }
}

impl Seek for Seekable<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.size.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Files outside the store, from which tensors in pieces can be read.
pub(crate) struct LocalFiles<'a> {
    numbers: HashMap<&'a str, usize>,
    files: Vec<(Origin<'a>, u64)>,
}

impl<'a> LocalFiles<'a> {
    const BLOCK_LEN: u64 = 256 << 10;

    /// Each file is its path, its origin and its size.
    pub fn new(files: impl IntoIterator<Item = (&'a str, Origin<'a>, u64)>) -> Self {
        let numbered = files.into_iter().enumerate();
        let (numbers, files) =
            numbered.map(|(at, (path, origin, size))| ((path, at), (origin, size))).unzip();
        Self { numbers, files }
    }
}

impl Blocks for LocalFiles<'_> {
    /// A file's number, and an offset.
    type Block = (usize, u64);

    fn block_at(&self, path: &str, offset: u64) -> Result<(Range<u64>, Self::Block)> {
        let number = self.numbers.get(path).filter(|number| offset < self.files[**number].1);
        let number = *number.ok_or_else(|| Error::SourceChanged { path: path.into() })?;
        let start = offset - offset % Self::BLOCK_LEN;
        Ok((start..self.files[number].1.min(start + Self::BLOCK_LEN), (number, start)))
    }

    fn load(&self, (number, start): Self::Block) -> Result<Vec<u8>> {
        let (origin, size) = self.files[number];
        SourceReader::default().read(origin, start, Self::BLOCK_LEN.min(size - start))
    }
}
