//! An ONNX model: a protobuf whose graphs hold initialisers and constants, or refer to other files.

mod tensor;
mod wire;

use std::ops::Range;

use self::tensor::Tensor;
use self::wire::Message;
use crate::contents::{Contents, Part};
use crate::defect::{Defect, Severity, Stop, quoted};
use crate::layout::{Format, Layout, TensorSpan};
use crate::limits;
use crate::names::UniqueNames;
use crate::source::Source;

/// More than this in a node's attribute, or in a field that is not known, may be weights.
const SETTING_BYTES: u64 = 1 << 10;

/// A tensor that lies in another file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct External {
    /// As the graph spells it, relative to the graph's folder.
    pub location: String,
    /// Within that file.
    pub span: TensorSpan,
}

/// The messages that lead to tensors.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Training,
    Function,
    Graph,
    Node,
    Attribute,
}

/// Whether a file opens as writers begin a model: a small `ir_version`, then one of fields 2 to 8.
pub(crate) fn begins(opening: &[u8]) -> bool {
    matches!(
        opening,
        [0x08] | [0x08, 1..64] | [0x08, 1..64, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..]
    )
}

pub(crate) fn read(source: &mut Source) -> Result<Layout, Stop> {
    check_outline(source)?;
    let mut walk = Walk::default();
    walk.visit(source, Kind::Model, 0..source.len, "", 0)?;
    let layout = Layout::of_spans(Format::Onnx, walk.spans, source.len)?;
    let contents = Contents { part: Part::External(walk.external), ..Contents::default() };
    Ok(Layout { contents, defects: Vec::from_iter(walk.doubt), ..layout })
}

/// Checks the model's top-level fields. A protobuf still parses if it is cut between two fields, or
/// joined to another.
fn check_outline(source: &mut Source) -> Result<(), Stop> {
    let (mut version, mut graphs, mut has_operators) = (0, 0, false);
    let mut model = Message(0..source.len);
    while let Some(field) = model.next(source)? {
        match field.number {
            1 => version = field.varint.unwrap_or(0),
            7 => graphs += 1,
            8 => has_operators = true,
            _ => {}
        }
    }
    if graphs > 1 {
        let message = "the file holds several models, as when files are joined with `cat`; \
                       keep each as a file of its own";
        return Err(Defect::new(Severity::Error, "joined-files", message).into());
    }
    if graphs == 0 || (version >= 3 && !has_operators) {
        let cause = "the file ends before its graph and its list of operator sets do";
        return Err(Defect::damage("truncated", cause).into());
    }
    Ok(())
}

#[derive(Default)]
struct Walk {
    spans: Vec<TensorSpan>,
    external: Vec<External>,
    names: UniqueNames,
    name_bytes: u64,
    doubt: Option<Defect>,
}

impl Walk {
    /// `owner` is the first output of the node that the message belongs to.
    fn visit(
        &mut self,
        source: &mut Source,
        kind: Kind,
        place: Range<u64>,
        owner: &str,
        depth: usize,
    ) -> Result<(), Stop> {
        if depth == limits::NESTING {
            return Err(over(limits::NESTING, "levels of nesting"));
        }
        let output = if kind == Kind::Node { first_output(source, place.clone())? } else { None };
        let owner = output.as_deref().unwrap_or(owner);
        let (mut message, mut unread) = (Message(place), 0);
        while let Some(field) = message.next(source)? {
            let inner = match (kind, field.number) {
                (Kind::Model, 7) | (Kind::Training, 1 | 2) | (Kind::Attribute, 6 | 11) => {
                    Kind::Graph
                }
                (Kind::Model, 20) => Kind::Training,
                (Kind::Model, 25) => Kind::Function,
                (Kind::Graph, 1) | (Kind::Function, 7) => Kind::Node,
                (Kind::Node, 5) | (Kind::Function, 11) => Kind::Attribute,
                (Kind::Graph, 5) | (Kind::Attribute, 5 | 10) => {
                    let name = (kind == Kind::Attribute).then_some(owner);
                    self.add(tensor::read(source, field.place, name)?)?;
                    continue;
                }
                (Kind::Graph, 15) | (Kind::Attribute, 22 | 23) => {
                    self.note_unread("the graph has a sparse tensor");
                    continue;
                }
                // An attribute's string, floats, integers and strings, and fields that are not known.
                (Kind::Attribute, 4 | 7..=9) | (_, 32..) => {
                    unread += field.len();
                    continue;
                }
                _ => continue,
            };
            self.visit(source, inner, field.place, owner, depth + 1)?;
        }
        if unread > SETTING_BYTES {
            let place = if owner.is_empty() {
                "the graph".into()
            } else {
                format!("node {}", quoted(owner))
            };
            self.note_unread(&format!("{place} holds {unread} bytes that are not a tensor"));
        }
        Ok(())
    }

    fn add(&mut self, tensor: Tensor) -> Result<(), Stop> {
        let (location, mut span) = match tensor {
            Tensor::Inside(span) => (None, span),
            Tensor::Outside(location, span) => (Some(location), span),
            Tensor::Unread(name) => {
                self.note_unread(&format!("tensor {} is not one run of numbers", quoted(&name)));
                return Ok(());
            }
        };
        self.name_bytes += (span.name.len() + 8 * span.shape.len()) as u64;
        if self.name_bytes > limits::TABLE_BYTES {
            return Err(over(limits::TABLE_BYTES as usize, "bytes of names and shapes"));
        }
        if self.spans.len() + self.external.len() == limits::TENSORS {
            return Err(over(limits::TENSORS, "tensors"));
        }
        // The branches of an `If` may use the same names.
        span.name = self.names.claim(&span.name, "");
        match location {
            Some(location) => self.external.push(External { location, span }),
            None => self.spans.push(span),
        }
        Ok(())
    }

    fn note_unread(&mut self, cause: &str) {
        self.doubt.get_or_insert_with(|| Defect::partly_understood(cause));
    }
}

fn first_output(source: &mut Source, node: Range<u64>) -> Result<Option<String>, Stop> {
    let mut node = Message(node);
    while let Some(field) = node.next(source)? {
        if field.number == 2 {
            return field.text(source).map(Some);
        }
    }
    Ok(None)
}

fn over(limit: usize, what: &str) -> Stop {
    Defect::not_understood(&format!("the graph has over {limit} {what}")).into()
}
