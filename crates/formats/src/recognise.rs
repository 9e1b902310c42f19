//! Picks the parser. A file's content says what it is, and its name what it ought to be.

use std::io::{self, Read, Seek};

use crate::defect::{Defect, Severity, Stop};
use crate::layout::{Format, Layout};
use crate::safetensors;

const OPENING_BYTES: u64 = 512;

/// The format that a file's name promises, or [`Format::Opaque`] if it promises no tensors.
pub fn format_by_name(path: &str) -> Format {
    let name = base_name(path);
    // macOS writes a `._name` of attributes beside each file on foreign disks and in archives.
    if name.starts_with("._") {
        return Format::Opaque;
    }
    match name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("safetensors" | "sft") => Format::Safetensors,
        Some("bin" | "pt" | "pth" | "ckpt") => Format::Torch,
        Some("gguf") => Format::Gguf,
        _ => Format::Opaque,
    }
}

/// Reads the headers of a file of `len` bytes, wherever `file` is positioned.
///
/// Never fails on content, only on I/O. Spans are sorted by offset, never overlap, lie inside the
/// file and have unique names. A file that does not parse has no tensors.
pub fn read_layout(file_name: &str, file: &mut (impl Read + Seek), len: u64) -> io::Result<Layout> {
    let mut opening = vec![0; len.min(OPENING_BYTES) as usize];
    file.rewind()?;
    file.read_exact(&mut opening)?;

    let promised = format_by_name(file_name);
    if opening.starts_with(b"version https://git-lfs.github.com/spec/v1") {
        let message = "this is a Git LFS pointer, not the file itself; run `git lfs pull`";
        return Ok(opaque_with(Some(Defect::new(Severity::Error, "lfs-pointer", message))));
    }
    let found = format_by_content(&opening);
    let parsed = match found {
        Format::Safetensors => safetensors::read(file, len),
        _ => {
            return Ok(opaque_with(explain_unrecognised(file_name, promised, &opening)));
        }
    };
    match parsed {
        Ok(mut layout) => {
            if promised != found && matches!(promised, Format::Safetensors | Format::Gguf) {
                let message = format!(
                    "the name says {} but the content is {}, which loaders will refuse; rename the file",
                    describe(promised),
                    describe(found)
                );
                layout.defects.push(Defect::new(Severity::Warning, "wrong-extension", message));
            }
            Ok(layout)
        }
        Err(Stop::Io(error)) => Err(error),
        Err(Stop::Content(defect)) => {
            let meant_as_tensors = promised == found || must_hold_weights(file_name);
            Ok(opaque_with(meant_as_tensors.then_some(defect)))
        }
    }
}

fn base_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase()
}

/// Whether other content under this name is a fault. All sorts of files are called `.bin`.
fn must_hold_weights(path: &str) -> bool {
    let name = base_name(path);
    format_by_name(path) != Format::Opaque
        && (!name.ends_with(".bin") || name.contains("model") || name.contains("optimizer"))
}

fn format_by_content(opening: &[u8]) -> Format {
    if opening.starts_with(b"GGUF") {
        Format::Gguf
    } else if opening.starts_with(b"PK\x03\x04") {
        Format::Torch
    } else if safetensors::begins(opening) {
        Format::Safetensors
    } else {
        Format::Opaque
    }
}

fn explain_unrecognised(path: &str, promised: Format, opening: &[u8]) -> Option<Defect> {
    if !must_hold_weights(path) {
        return None;
    }
    Some(if opening.is_empty() {
        Defect::damage("empty-file", "the file is empty")
    } else if let Some(text) = readable_text(opening) {
        let excerpt: String = text.trim().chars().take(60).collect();
        let message = format!(
            "this is text, probably an error page, and not weights: it begins {excerpt:?}; \
             check the address and your access, and download the file again"
        );
        Defect::new(Severity::Error, "error-page", message)
    } else if promised == Format::Torch && !is_zeroed(opening) && !b"PK\x03".starts_with(opening) {
        Defect::not_understood("this is not the zip that torch.save has written since version 1.6")
    } else if opening.len() <= 8 {
        Defect::damage("truncated", "the file ends within its first few bytes")
    } else if is_zeroed(opening) {
        Defect::malformed(
            "there are zeros where the header belongs, as an interrupted write leaves",
        )
    } else {
        Defect::malformed(&format!("this is not a {} file", describe(promised)))
    })
}

fn is_zeroed(opening: &[u8]) -> bool {
    opening.len() as u64 == OPENING_BYTES && opening.iter().all(|&byte| byte == 0)
}

fn readable_text(opening: &[u8]) -> Option<&str> {
    let first = opening.utf8_chunks().next()?;
    // The opening may end in the middle of a character.
    let whole = first.valid().len() + 3 >= opening.len() && first.valid().len() > 8;
    let printable = first.valid().chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
    (whole && printable).then_some(first.valid())
}

fn describe(format: Format) -> &'static str {
    match format {
        Format::Safetensors => "safetensors",
        Format::Torch => "torch.save",
        Format::Gguf => "GGUF",
        Format::Opaque => "unknown",
    }
}

fn opaque_with(defect: Option<Defect>) -> Layout {
    Layout { defects: Vec::from_iter(defect), ..Layout::opaque() }
}
