//! Finds Adam's moments among a commit's tensors by their names. It reads nothing for that.

use std::collections::{HashMap, HashSet};

use shardstore_codec::Element;

use crate::Result;
use crate::commit::base::{Bases, SpanBase};
use crate::commit::source::{Source, SpanKey};
use crate::format::segments::Blob;
use crate::source::SourceReader;
use crate::spans::{Span, spans_of};

/// What torch, DeepSpeed and Megatron call the moments.
const FIRST: &str = "exp_avg";
const SECOND: &str = "exp_avg_sq";

/// A shorter tensor does not repay the headers of a recipe.
const LEAST_LEN: u64 = 4 << 10;
/// How much of a tensor's start is sampled. That is little enough to lie in its first chunk.
pub(super) const START_LEN: u64 = 128 << 10;

/// An `F32` tensor of the commit, or the part of one that a rank has saved.
#[derive(Clone, Copy)]
pub(super) struct NewTensor<'a> {
    source: &'a Source<'a>,
    span: Span<'a>,
}

/// The two moments of one parameter.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub first: NewTensor<'a>,
    pub second: NewTensor<'a>,
}

#[derive(Default)]
pub(super) struct Tensors<'a> {
    /// The shortest come first.
    pub pairs: Vec<Pair<'a>>,
    /// The other tensors that are as long as some moment, and so may be its weights.
    pub others: Vec<NewTensor<'a>>,
}

impl<'a> Tensors<'a> {
    pub fn of(sources: &[&'a Source<'a>]) -> Self {
        let all = sources.iter().flat_map(|&source| {
            let spans = spans_of(source.layout, source.size);
            let spans = spans.filter(|it| it.len >= LEAST_LEN && it.element() == Element::F32);
            spans.map(move |span| NewTensor { source, span })
        });
        let (mut tensors, mut firsts, mut seconds) = (Self::default(), HashMap::new(), Vec::new());
        for tensor in all {
            let (set, name, start) = tensor.place();
            let parameter = |around| (set, around, start, tensor.span.len);
            if let Some(around) = name.rsplit_once(SECOND) {
                seconds.push((parameter(around), tensor));
            } else if let Some(around) = name.rsplit_once(FIRST) {
                firsts.insert(parameter(around), tensor);
            } else {
                tensors.others.push(tensor);
            }
        }
        for (parameter, second) in seconds {
            tensors.pairs.extend(firsts.remove(&parameter).map(|first| Pair { first, second }));
        }
        tensors.pairs.sort_by_key(|pair| pair.first.span.len);
        let lens: HashSet<u64> = tensors.pairs.iter().map(|pair| pair.first.span.len).collect();
        tensors.others.retain(|other| lens.contains(&other.span.len));
        tensors
    }
}

impl<'a> NewTensor<'a> {
    pub fn key(&self) -> SpanKey<'a> {
        self.source.key_of(self.span)
    }

    /// Its weight set or file, its name there, and the element of the whole tensor that it begins at.
    fn place(&self) -> (&'a str, &'a str, u64) {
        match self.source.pieces_in(self.span.range()).first() {
            Some(named) => (named.set, named.name, named.piece.start),
            None => (self.source.path, self.span.tensor.map_or("", |it| &it.name), 0),
        }
    }

    pub fn start(&self) -> Result<Vec<u8>> {
        let Span { offset, len, .. } = self.span;
        SourceReader::default().read(self.source.origin, offset, len.min(START_LEN))
    }

    /// The blob that holds the same elements in the same way in another save.
    pub fn version_in(&self, save: &Bases) -> Result<Option<Blob>> {
        Ok(match save.own_for_span(self.source, self.span)? {
            Some(SpanBase::Blob(blob, Element::F32)) if blob.len == self.span.len => Some(blob),
            _ => None,
        })
    }
}
