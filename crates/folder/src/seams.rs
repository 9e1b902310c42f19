//! Looks at the places where files were cut apart or joined as plain bytes.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use shardstore_formats::{Format, Layout, read_layout};

/// A pretended file size, so large that the parser never finds the file too short.
const ENDLESS: u64 = 1 << 60;
/// More than the padding that GGUF files have after their last tensor.
const PADDING_BYTES: u64 = 4096;

/// The least size that a file must have, if `reader` opens with a safetensors or GGUF header.
pub(crate) fn promised_size(reader: &mut (impl Read + Seek)) -> io::Result<Option<u64>> {
    let mut opening = Vec::new();
    reader.rewind()?;
    reader.by_ref().take(16).read_to_end(&mut opening)?;
    if !opens_weights(&opening) {
        return Ok(None);
    }
    match read_layout("", reader, ENDLESS) {
        Ok(layout) => Ok(Some(layout.tensors.last().map_or(0, |span| {
            // A tensor of unknown type reaches to the end, so only its start is known.
            Some(span.offset + span.len).filter(|&end| end < ENDLESS).unwrap_or(span.offset)
        }))),
        // The header goes on in the next part.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Some(0)),
        Err(error) => Err(error),
    }
}

/// Whether a second safetensors or GGUF file follows the last tensor.
pub(crate) fn has_another_file_appended(
    layout: &Layout,
    reader: &mut (impl Read + Seek),
) -> io::Result<bool> {
    let has_more = layout.defects.iter().any(|defect| defect.code == "trailing-bytes");
    let Some(last) = layout.tensors.last().filter(|_| has_more) else {
        return Ok(false);
    };
    let mut rest = Vec::new();
    reader.seek(SeekFrom::Start(last.offset + last.len))?;
    reader.by_ref().take(PADDING_BYTES).read_to_end(&mut rest)?;
    let is_padding = |byte: &&u8| **byte == 0 && layout.format == Format::Gguf;
    Ok(opens_weights(&rest[rest.iter().take_while(is_padding).count()..]))
}

fn opens_weights(bytes: &[u8]) -> bool {
    matches!(bytes, [b'G', b'G', b'U', b'F', ..] | [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}
