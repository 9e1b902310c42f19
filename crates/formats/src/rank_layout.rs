//! Lets the layout of a `.distcp` file travel from the rank that wrote it to the coordinator.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::contents::{Archive, Contents, Part, Strided};
use crate::defect::Defect;
use crate::layout::{Format, Layout, TensorSpan};

/// The [`Layout`] of a `.distcp` file, in a form that serde can send between the ranks of one job.
/// It is not meant to be stored, and its fields may change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RankLayout {
    tensors: Vec<TensorSpan>,
    archives: Vec<Archive>,
    strided: Vec<Strided>,
    storages: BTreeSet<String>,
}

impl RankLayout {
    /// `None` unless `layout` is that of a `.distcp` file that was read whole.
    pub fn of(layout: Layout) -> Option<Self> {
        let Layout { tensors, defects, contents, .. } = layout;
        let Contents { strided, storages, part: Part::Archives(archives), .. } = contents else {
            return None;
        };
        defects.is_empty().then_some(Self { tensors, archives, strided, storages })
    }

    /// The size of the file.
    pub fn file_len(&self) -> u64 {
        self.archives.last().map_or(0, |archive| archive.place.end)
    }

    /// The layout again. Fails if its spans overlap or leave the file.
    pub fn into_layout(self) -> Result<Layout, Defect> {
        let len = self.file_len();
        let Self { tensors, archives, mut strided, storages } = self;
        strided.retain(|view| !view.names.is_empty());
        let views = strided.iter().flat_map(|view| view.names.clone()).collect();
        let part = Part::Archives(archives);
        let contents = Contents { strided, storages, part, ..Contents::default() };
        Ok(Layout { views, contents, ..Layout::of_spans(Format::Distcp, tensors, len)? })
    }
}
