//! A stored file as `Read + Seek`, for the parsers of file formats.

use std::io::{self, Read, Seek, SeekFrom};

use super::Reader;
use super::maps::Piece;
use crate::{Error, FileEntry, Result};

pub(crate) struct SeekableFile<'a> {
    reader: &'a Reader,
    pieces: Vec<Piece>,
    size: u64,
    position: u64,
    /// The last piece that was decoded, by its number.
    decoded: Option<(usize, Vec<u8>)>,
}

impl<'a> SeekableFile<'a> {
    /// Runs `parse` on the file, and gives back the store's own error if one stopped it.
    pub fn parse<T>(
        reader: &'a Reader,
        file: &FileEntry,
        parse: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> Result<T> {
        let mut pieces = Vec::new();
        for (_, map) in reader.maps([file]) {
            pieces = map?.into_pieces()?;
        }
        parse(&mut Self { reader, pieces, size: file.size, position: 0, decoded: None }).map_err(
            |cause| cause.downcast().unwrap_or_else(|cause| Error::io("read", &file.path, cause)),
        )
    }
}

impl Read for SeekableFile<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let number = self.pieces.partition_point(|piece| piece.range().end <= self.position);
        let Some(piece) = self.pieces.get(number) else { return Ok(0) };
        let bytes = match self.decoded.take() {
            Some((decoded, bytes)) if decoded == number => bytes,
            _ => self.reader.chunk(piece.chunk).map_err(io::Error::other)?,
        };
        let len = (&bytes[(self.position - piece.offset) as usize..]).read(out)?;
        self.position += len as u64;
        self.decoded = Some((number, bytes));
        Ok(len)
    }
}

impl Seek for SeekableFile<'_> {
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
