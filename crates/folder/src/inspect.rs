//! Reads what the assessment needs of one file.

use std::fs::File;
use std::io::{self, Read, Seek};

use serde::Deserialize;
use serde::de::IgnoredAny;
use shardstore_formats::{
    Layout, Severity, ShardIndex, ShardIndexError, limits, parse_json, read_layout,
};

use crate::error::FolderError;
use crate::names;
use crate::scan::SourceFile;

/// JSON files without which a model does not load or a run does not resume.
const SETTINGS_FILES: &[&str] = &[
    "adapter_config.json",
    "config.json",
    "generation_config.json",
    "model_index.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "trainer_state.json",
    "vocab.json",
];
const SETTINGS_BYTES: u64 = 64 << 20;

/// All that [`assess`](crate::assess) needs of one file, so that the file may be gone by then.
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
    /// The `config.json` of a model that takes no text.
    TextlessConfig,
    /// The file is there but could not be read, which has been reported.
    Unreadable,
    Other,
}

impl Inspection {
    pub(crate) fn unreadable(path: String) -> Self {
        Self { path, size: 0, layout: Layout::opaque(), content: Content::Unreadable }
    }

    /// Whether an error has been reported for the file, so that its lack of tensors is no news.
    pub(crate) fn is_damaged(&self) -> bool {
        matches!(self.content, Content::Unreadable)
            || self.layout.defects.iter().any(|defect| defect.severity == Severity::Error)
    }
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
    let layout = read_layout(path, reader, size)?;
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
        let textless =
            name == "config.json" && serde_json::from_slice(json).is_ok_and(Config::takes_no_text);
        Ok(if textless { Content::TextlessConfig } else { Content::Other })
    });
    classified.unwrap_or_else(|error| match error.is_eof() {
        true => Content::CutOffJson,
        false => Content::InvalidJson(error.to_string()),
    })
}

#[derive(Deserialize)]
struct Config {
    vocab_size: Option<IgnoredAny>,
    text_config: Option<IgnoredAny>,
    image_size: Option<IgnoredAny>,
    num_channels: Option<IgnoredAny>,
    #[serde(rename = "_class_name")]
    diffusers_class: Option<IgnoredAny>,
    #[serde(rename = "pretrained_cfg")]
    timm_settings: Option<IgnoredAny>,
}

impl Config {
    fn takes_no_text(self) -> bool {
        let other_input =
            self.image_size.or(self.num_channels).or(self.diffusers_class).or(self.timm_settings);
        other_input.is_some() && self.vocab_size.or(self.text_config).is_none()
    }
}
