//! An ONNX graph that keeps tensors in data files beside it.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::{Draft, missing_file, not_assembled, unused};
use super::paths::{find, resolve, split};
use super::stored::{Stored, tensors_of};
use super::{Checkpoint, FileView};
use crate::contents::Part;
use crate::defect::{Defect, quoted};
use crate::layout::{Format, Layout, TensorSpan};
use crate::names::UniqueNames;
use crate::onnx::External;

/// Writers may start a tensor at a multiple of this, or of a smaller power of two.
const LARGEST_ALIGNMENT: u64 = 64 << 10;

/// Graphs that share data files, as a decoder and its variant with a cache may. Mostly just one.
#[derive(Default)]
struct Family<'a> {
    graphs: Vec<FileView<'a>>,
    data_paths: BTreeSet<String>,
}

pub(super) fn read(files: &[FileView]) -> Vec<Checkpoint> {
    families(files).iter().map(|family| family.assemble(files)).collect()
}

/// For each data file of the ONNX graphs among `files`, its path and the spans that they give it.
/// A file that is missing, or that the spans do not fit, is left out.
pub fn external_layouts(files: &[FileView]) -> Vec<(String, Layout)> {
    let mut files = files.to_vec();
    files.sort_by_key(|file| file.path);
    let spans = families(&files).into_iter().flat_map(|family| family.spans_by_path());
    let laid_out = |(path, spans): (String, _)| {
        let layout = data_layout(spans, find(&files, &path)?.size).ok()?;
        Some((path, layout))
    };
    spans.filter_map(laid_out).collect()
}

fn external<'a>(graph: &FileView<'a>) -> &'a [External] {
    match &graph.layout.contents.part {
        Part::External(external) => external,
        _ => &[],
    }
}

/// `None` if the location leaves the graph's folder, which loaders refuse, or is another graph.
fn data_path(graph: &FileView, tensor: &External) -> Option<String> {
    resolve(split(graph.path).0, &tensor.location).filter(|path| !path.ends_with(".onnx"))
}

fn families<'a>(files: &[FileView<'a>]) -> Vec<Family<'a>> {
    let mut families: Vec<Family> = Vec::new();
    for graph in files.iter().filter(|file| !external(file).is_empty()) {
        let paths: BTreeSet<_> =
            external(graph).iter().filter_map(|it| data_path(graph, it)).collect();
        let mut family = Family::default();
        for mut related in families.extract_if(.., |other| !other.data_paths.is_disjoint(&paths)) {
            family.graphs.append(&mut related.graphs);
            family.data_paths.append(&mut related.data_paths);
        }
        family.graphs.push(*graph);
        family.data_paths.extend(paths);
        families.push(family);
    }
    families
}

impl Family<'_> {
    /// Where there are several graphs, each puts its own name before those of its tensors.
    fn prefix(&self, graph: &FileView) -> String {
        match self.graphs.len() {
            1 => String::new(),
            _ => format!("{}.", stem(split(graph.path).1)),
        }
    }

    fn spans_by_path(&self) -> BTreeMap<String, Vec<TensorSpan>> {
        let (mut spans, mut names) = (BTreeMap::<_, Vec<_>>::new(), UniqueNames::default());
        for graph in &self.graphs {
            for tensor in external(graph) {
                if let Some(path) = data_path(graph, tensor) {
                    let name = names.claim(&(self.prefix(graph) + &tensor.span.name), "");
                    spans.entry(path).or_default().push(TensorSpan { name, ..tensor.span.clone() });
                }
            }
        }
        spans
    }

    fn assemble(&self, files: &[FileView]) -> Checkpoint {
        let data = self.data_paths.iter().filter_map(|path| find(files, path));
        let own = self.graphs.iter().copied().chain(data).collect();
        let mut draft = Draft::new(stem(self.graphs[0].path).to_owned(), own);
        // A data file is raw bytes, whatever its name or its opening made `read_layout` think.
        draft.is_whole = self.graphs.iter().all(|graph| graph.layout.unaccounted().is_none());

        for graph in &self.graphs {
            if let Some(tensor) = external(graph).iter().find(|it| data_path(graph, it).is_none()) {
                let (name, location) = (quoted(&tensor.span.name), quoted(&tensor.location));
                let cause = format!(
                    "tensor {name} lies in {location}, which is no data file in this folder"
                );
                draft.fault(graph.path, Defect::malformed(&cause).about(&tensor.span.name));
            }
            for (stored, file) in
                tensors_of(graph.layout).zip(draft.number_of(graph.path).into_iter().cycle())
            {
                let mut tensor = stored.whole(file);
                tensor.name.insert_str(0, &self.prefix(graph));
                draft.add_as_named(tensor);
            }
        }
        for (path, spans) in self.spans_by_path() {
            let Some(file) = draft.number_of(&path) else {
                let reason =
                    format!("the ONNX graph keeps tensor {} in it", quoted(&spans[0].name));
                draft.fault(&path, missing_file("missing-data", &reason));
                continue;
            };
            match data_layout(spans, draft.files[file as usize].size) {
                Ok(layout) => {
                    layout.defects.into_iter().for_each(|defect| draft.fault(&path, defect));
                    layout
                        .tensors
                        .iter()
                        .for_each(|it| draft.add_as_named(Stored::of_span(it).whole(file)));
                }
                Err(defect) => draft.fault(&path, defect),
            }
        }
        draft.finish()
    }
}

fn stem(path: &str) -> &str {
    path.rsplit_once('.').map_or(path, |(stem, _)| stem)
}

fn data_layout(mut spans: Vec<TensorSpan>, size: u64) -> Result<Layout, Defect> {
    spans.sort_by_key(|span| (span.offset, span.len));
    let mut reshaped = None;
    spans.dedup_by(|later, first| {
        let shares_bytes = later.len > 0 && (later.offset, later.len) == (first.offset, first.len);
        if shares_bytes && (&later.dtype, &later.shape) == (&first.dtype, &first.shape) {
            first.aliases.push(later.name.clone());
        } else if shares_bytes {
            let cause =
                format!("tensor {} reads another's bytes in its own way", quoted(&later.name));
            reshaped = Some(not_assembled(&cause));
        }
        shares_bytes
    });
    let mut layout = Layout::of_spans(Format::Onnx, spans, size)?;
    let (mut end, mut spare) = (0, 0);
    for span in layout.tensors.iter().filter(|span| span.len > 0) {
        let alignment = LARGEST_ALIGNMENT.min(1 << span.offset.trailing_zeros().min(32));
        if span.offset - end >= alignment {
            spare += span.offset - end;
        }
        end = span.offset + span.len;
    }
    spare += size - end;
    layout.defects.extend(reshaped);
    layout.defects.extend(
        (spare > 0).then(|| unused(&format!("no graph has a use for {spare} bytes of this file"))),
    );
    Ok(layout)
}
