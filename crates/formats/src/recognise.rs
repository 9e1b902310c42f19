//! Picks the parser. A file's content says what it is, and its name what it ought to be.

use std::io::{self, Read, Seek};

use crate::defect::{Defect, Severity, Stop};
use crate::layout::{Format, Layout};
use crate::source::Source;
use crate::{dcp_metadata, gguf, numpy, onnx, safetensors, torch, zip};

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
        Some("distcp") => Format::Distcp,
        Some("npy" | "npz") => Format::Numpy,
        Some("onnx") => Format::Onnx,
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
    let found = format_by_content(promised, &opening);
    let parsed = match found {
        Format::Safetensors => safetensors::read(file, len),
        Format::Torch if torch::legacy::begins(&opening) => {
            torch::legacy::read(&mut Source::new(file, len))
        }
        Format::Torch => torch::read(&mut Source::new(file, len)),
        Format::Distcp => torch::distcp::read(&mut Source::new(file, len)),
        Format::DcpMetadata => dcp_metadata::read(&mut Source::new(file, len)),
        Format::Numpy => numpy::read(&mut Source::new(file, len)),
        Format::Onnx => onnx::read(&mut Source::new(file, len)),
        Format::Gguf => gguf::read(file, len),
        Format::Opaque => {
            return Ok(opaque_with(explain_unrecognised(file_name, promised, &opening)));
        }
    };
    let misnamed = promised != found && matches!(promised, Format::Safetensors | Format::Gguf);
    match parsed {
        Ok(mut layout) => {
            if misnamed {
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
        Err(Stop::Content(_)) if misnamed => Ok(opaque_with(Some(not_a(promised)))),
        Err(Stop::Content(defect)) => {
            let meant_as_tensors = must_hold_weights(file_name)
                || matches!(found, Format::Gguf | Format::DcpMetadata)
                || torch::legacy::begins(&opening)
                || (found == Format::Torch && torch::opens_with_pickle(&opening));
            Ok(opaque_with(meant_as_tensors.then_some(defect)))
        }
    }
}

fn base_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase()
}

/// Whether other content under this name is a fault. All sorts of files are called `.bin`, and a
/// Python environment has text files called `.pth`.
fn must_hold_weights(path: &str) -> bool {
    let name = base_name(path);
    format_by_name(path) != Format::Opaque
        && (!name.ends_with(".bin") || name.contains("model") || name.contains("optimizer"))
        && !(name.ends_with(".pth") && path.contains("-packages/"))
}

/// Whether a file with one of torch's extensions may be whole, though it is not a zip.
fn may_be_another_format(path: &str, opening: &[u8]) -> bool {
    let name = base_name(path);
    if name.contains("pytorch_model") || name.starts_with("adapter_model") {
        // Some tools save a bare pickle under these names.
        return matches!(opening, [0x80, 2..=5, _, ..]);
    }
    // The `.bin` of OpenVINO is raw weights, which may well begin with zeros.
    !zip::LOCAL_MAGIC.starts_with(opening) && (!is_zeroed(opening) || name.starts_with("openvino"))
}

/// The name counts only for the formats that have no opening of their own.
fn format_by_content(promised: Format, opening: &[u8]) -> Format {
    let is_zip = opening.starts_with(zip::LOCAL_MAGIC);
    // A rank that has nothing to save writes an empty file.
    if promised == Format::Distcp && (is_zip || opening.is_empty()) {
        Format::Distcp
    } else if gguf::begins(opening) {
        Format::Gguf
    } else if safetensors::begins(opening) {
        Format::Safetensors
    } else if numpy::begins(opening)
        || (is_zip && promised == Format::Numpy && !torch::opens_with_pickle(opening))
    {
        Format::Numpy
    } else if is_zip || torch::legacy::begins(opening) {
        Format::Torch
    } else if dcp_metadata::begins(opening) {
        Format::DcpMetadata
    } else if promised == Format::Onnx && onnx::begins(opening) {
        Format::Onnx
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
    } else if promised == Format::Torch && may_be_another_format(path, opening) {
        Defect::not_understood("this is not a file that torch.save writes")
    } else if promised == Format::Distcp && opening.len() > 8 && !is_zeroed(opening) {
        Defect::not_understood("the pieces are compressed, or were not written by torch.save")
    } else if matches!(promised, Format::Onnx | Format::Numpy)
        && !is_zeroed(opening)
        && !numpy::is_cut_in_magic(opening)
    {
        // Models are also shipped encrypted under these names.
        Defect::not_understood(&format!("this does not begin as {} files do", describe(promised)))
    } else if opening.len() <= 8 {
        Defect::damage("truncated", "the file ends within its first few bytes")
    } else if is_zeroed(opening) {
        Defect::malformed(
            "there are zeros where the header belongs, as an interrupted write leaves",
        )
    } else {
        not_a(promised)
    })
}

fn not_a(promised: Format) -> Defect {
    Defect::malformed(&format!("this is not a {} file", describe(promised)))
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
        Format::Distcp | Format::DcpMetadata => "torch.distributed.checkpoint",
        Format::Numpy => "numpy",
        Format::Onnx => "ONNX",
        Format::Gguf => "GGUF",
        Format::Opaque => "unknown",
    }
}

fn opaque_with(defect: Option<Defect>) -> Layout {
    Layout { defects: Vec::from_iter(defect), ..Layout::opaque() }
}
