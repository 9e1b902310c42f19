//! Reads what the assessment needs of one file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};

use serde::de::IgnoredAny;
use serde_json::Value;
use shardstore_formats::checkpoints::{self, FileView};
use shardstore_formats::{
    Layout, Severity, ShardIndex, ShardIndexError, limits, parse_json, read_layout,
};

use crate::error::FolderError;
use crate::names::{self, BytePart};
use crate::scan::SourceFile;
use crate::seams;
use crate::settings::{self, ModelConfig, PipelinePart};

/// JSON files without which a model does not load or a run does not resume.
const SETTINGS_FILES: &[&str] = &[
    "adapter_config.json",
    "config.json",
    "generation_config.json",
    "model_index.json",
    "modules.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "trainer_state.json",
    "vocab.json",
];
const SETTINGS_BYTES: u64 = 64 << 20;
/// A larger config is only checked to be JSON, since its values would take many times its size.
const CONFIG_BYTES: usize = 4 << 20;

/// Everything that [`assess`](crate::assess) needs to know about one file, so the file itself is no
/// longer needed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Inspection {
    /// Relative to the folder.
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// Its tensors and defects.
    pub layout: Layout,
    pub(crate) content: Content,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    ShardIndex(Result<ShardIndex, ShardIndexError>),
    CutOffJson,
    /// With what the parser said.
    InvalidJson(String),
    WebPage,
    ModelConfig(Box<ModelConfig>),
    AdapterRanks(Vec<u64>),
    Pipeline(Vec<PipelinePart>),
    /// A part of a file that was cut into plain bytes. The first may say how large the whole is.
    BytePart {
        whole_size: Option<u64>,
    },
    /// A weight file with another one appended to it.
    Joined,
    /// The file is there but could not be read, which has been reported.
    Unreadable,
    Other,
}

impl Inspection {
    /// The inspection of a weight file whose layout is already known.
    pub fn of_layout(path: impl Into<String>, size: u64, layout: Layout) -> Self {
        Self { path: path.into(), size, layout, content: Content::Other }
    }

    pub(crate) fn unreadable(path: String) -> Self {
        Self { path, size: 0, layout: Layout::opaque(), content: Content::Unreadable }
    }

    pub(crate) fn view(&self) -> FileView<'_> {
        FileView { path: &self.path, size: self.size, layout: &self.layout }
    }

    /// Whether it has tensors, or its name says that it holds weights or some of their bytes.
    pub(crate) fn promises_weights(&self) -> bool {
        let path = names::download_target(&self.path).unwrap_or(&self.path);
        !self.layout.tensors.is_empty()
            || matches!(self.content, Content::BytePart { .. })
            || names::is_any_weight_file(path)
            || (!names::is_companion(path)
                && (names::split(path).1.contains(".onnx") || names::original_path(path).is_some()))
    }

    pub(crate) fn is_lfs_pointer(&self) -> bool {
        self.layout.defects.iter().any(|defect| defect.code == "lfs-pointer")
    }

    /// Whether an error has already been reported for the file, so its lack of tensors needs no
    /// further finding.
    pub(crate) fn is_damaged(&self) -> bool {
        matches!(self.content, Content::Unreadable)
            || self.layout.defects.iter().any(|defect| defect.severity == Severity::Error)
    }
}

/// The data files of the ONNX graphs among `files`, with the spans that only their graphs know.
pub(crate) fn external_data(files: &[Inspection]) -> Vec<Inspection> {
    let views: Vec<_> = files.iter().map(Inspection::view).collect();
    let sizes: HashMap<&str, u64> = views.iter().map(|file| (file.path, file.size)).collect();
    let inspection = |(path, layout): (String, Layout)| {
        // The graph's checkpoint reports these defects.
        let layout = Layout { defects: Vec::new(), ..layout };
        Inspection::of_layout(&path, sizes[&*path], layout)
    };
    checkpoints::external_layouts(&views).into_iter().map(inspection).collect()
}

/// Reads a file's header, or all of a shard index or JSON config.
pub fn inspect(file: &SourceFile) -> Result<Inspection, FolderError> {
    File::open(&file.location)
        .and_then(|mut reader| inspect_reader(&file.path, file.size, &mut reader))
        .map_err(|error| FolderError::from_io(&file.location, error))
}

/// [`inspect`] from any reader, such as a file that is already in a store.
pub fn inspect_reader(
    path: &str,
    size: u64,
    reader: &mut (impl Read + Seek),
) -> io::Result<Inspection> {
    let mut layout = read_layout(path, reader, size)?;
    if BytePart::of(path).is_some() && layout.tensors.is_empty() {
        // A part of a file ends before its header says, which is expected and not a defect.
        layout.defects.retain(|defect| defect.code == "lfs-pointer");
        let content = Content::BytePart { whole_size: seams::promised_size(reader)? };
        return Ok(Inspection { path: path.to_owned(), size, layout, content });
    }
    let is_joined = seams::has_another_file_appended(&layout, reader)?;
    let mut read_whole = || {
        let mut bytes = vec![0; size as usize];
        reader.rewind()?;
        reader.read_exact(&mut bytes).map(|()| bytes)
    };
    let name = names::split(path).1;
    let content = if names::is_shard_index(path) {
        Content::ShardIndex(if size > limits::SHARD_INDEX_BYTES {
            Err(ShardIndexError::TooLarge)
        } else {
            ShardIndex::parse(&read_whole()?)
        })
    } else if SETTINGS_FILES.contains(&name) && size <= SETTINGS_BYTES {
        classify_settings(name, &read_whole()?)
    } else if is_joined {
        Content::Joined
    } else {
        Content::Other
    };
    Ok(Inspection { path: path.to_owned(), size, layout, content })
}

fn classify_settings(name: &str, bytes: &[u8]) -> Content {
    if bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii().starts_with(b"<") {
        return Content::WebPage;
    }
    let classified = parse_json(bytes, |json| {
        serde_json::from_slice::<IgnoredAny>(json)?;
        let describe: fn(&Value) -> Content = match name {
            _ if json.len() > CONFIG_BYTES => return Ok(Content::Other),
            "config.json" => |json| Content::ModelConfig(Box::new(ModelConfig::new(json))),
            "adapter_config.json" => |json| Content::AdapterRanks(settings::adapter_ranks(json)),
            "model_index.json" => |json| Content::Pipeline(settings::diffusers_parts(json)),
            "modules.json" => |json| Content::Pipeline(settings::sentence_parts(json)),
            _ => return Ok(Content::Other),
        };
        Ok(serde_json::from_slice(json).map_or(Content::Other, |json| describe(&json)))
    });
    classified.unwrap_or_else(|error| match error.is_eof() {
        true => Content::CutOffJson,
        false => Content::InvalidJson(error.to_string()),
    })
}
