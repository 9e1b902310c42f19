//! Plans how Adam's moments are predicted, in a save that is one step after its base.
//!
//! The first moment is predicted from the change of its weights and a *plain* second moment, which
//! is one that depends on no recipe. The second moment is predicted from its last version and the
//! change of the first. Every few saves it is stored as a delta on the last plain one instead, which
//! bounds the depth of recipes. Weights stay ordinary deltas, and never need the optimiser's state.

mod predictor;
mod tensors;

use std::collections::{HashMap, HashSet};

use shardstore_codec::Element;
use shardstore_derive::adam::{self, Signs};

pub(super) use self::predictor::Predicted;
use self::predictor::{Formula, StoredBlob};
use self::tensors::{NewTensor, Pair, Tensors};
use super::base::Bases;
use super::source::{Source, SpanKey};
use super::window::{BlobBase, SharedBase};
use crate::Result;
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::format::segments::Blob;
use crate::write::Writer;

/// How many of the smallest parameters are tested. If none shows one step, nothing more is read.
const PROBES: usize = 3;
/// How many saves in a row may have a predicted second moment. A writer allows no deeper plan.
const MOST_IN_A_ROW: usize = 3;
/// The share of signs that a first moment must have in common with its weights' step. Weight decay
/// and rounding turn a few, while unrelated weights match about half.
const LEAST_SHARED_SIGNS: f64 = 0.8;

/// Empty unless the save is one step after its base.
#[derive(Default)]
pub(super) struct Moments<'a> {
    codings: HashMap<SpanKey<'a>, Coding<'a>>,
    /// The spans to store before the others, since a recipe's sources must be in the index.
    pub rounds: [HashSet<SpanKey<'a>>; 2],
}

enum Coding<'a> {
    /// As a delta on this blob, or alone.
    Plain(Option<Blob>),
    Predicted(Formula, [Input<'a>; 3]),
}

#[derive(Clone, Copy)]
enum Input<'a> {
    Stored(Blob),
    /// A span of an earlier round.
    New(SpanKey<'a>),
}

/// A parameter whose moments the base has too.
struct Parameter<'a> {
    pair: Pair<'a>,
    last_first: Blob,
    last_second: Blob,
    /// The depth of recipes in `last_second`.
    depth: usize,
    last_plain_second: Option<Blob>,
    signs: Signs,
}

/// A tensor that may be some parameter's weights.
struct Weights<'a> {
    key: SpanKey<'a>,
    last: Blob,
    signs: Signs,
}

struct Planner<'a> {
    writer: &'a Writer,
    bases: &'a Bases,
}

impl<'a> Moments<'a> {
    pub fn plan(writer: &Writer, bases: &Bases, sources: &[&'a Source<'a>]) -> Result<Self> {
        let (storage, planner) = (writer.storage(), Planner { writer, bases });
        let (tensors, mut moments) = (Tensors::of(sources), Self::default());
        let probes = &tensors.pairs[..PROBES.min(tensors.pairs.len())];
        let probe = |pair: &Pair| Ok(unless_damaged(planner.is_one_step(pair))? == Some(true));
        if probes.is_empty()
            || !storage.request_each(probes, probe)?.contains(&true)
            || !writer.may_use(Feature::Recipes)?
        {
            return Ok(moments);
        }
        let weights = storage.request_each(&tensors.others, |it| {
            Ok(unless_damaged(planner.weights(it))?.flatten())
        })?;
        let mut by_len = HashMap::<u64, Vec<Weights>>::new();
        for weights in weights.into_iter().flatten() {
            by_len.entry(weights.last.len).or_default().push(weights);
        }
        let parameters = storage.request_each(&tensors.pairs, |pair| {
            let Some(parameter) = unless_damaged(planner.parameter(*pair))?.flatten() else {
                return Ok(None);
            };
            let candidates = by_len.get(&parameter.last_first.len).into_iter().flatten();
            let shares = candidates.map(|it| (parameter.signs.share_in(&it.signs), it));
            let best = shares.max_by(|a, b| a.0.total_cmp(&b.0));
            Ok(Some((parameter, best.filter(|it| it.0 >= LEAST_SHARED_SIGNS).map(|it| it.1))))
        })?;
        parameters.into_iter().flatten().for_each(|(it, weights)| moments.add(&it, weights));
        Ok(moments)
    }

    fn add(&mut self, parameter: &Parameter<'a>, weights: Option<&Weights<'a>>) {
        let (first, second) = (parameter.pair.first.key(), parameter.pair.second.key());
        // Predicted first moments are slow to decode, and a second recipe would need four of them.
        let most_in_a_row = if weights.is_some() { 1 } else { MOST_IN_A_ROW };
        let plain_second = match parameter.last_plain_second {
            Some(plain) if parameter.depth < most_in_a_row => {
                let [last_second, last_first] =
                    [parameter.last_second, parameter.last_first].map(Input::Stored);
                let inputs = [last_second, Input::New(first), last_first];
                self.codings.insert(second, Coding::Predicted(adam::second_moment_program, inputs));
                self.rounds[1].insert(first);
                Input::Stored(plain)
            }
            plain => {
                self.codings.insert(second, Coding::Plain(plain));
                self.rounds[0].extend(weights.map(|_| second));
                Input::New(second)
            }
        };
        if let Some(weights) = weights {
            let inputs = [Input::New(weights.key), Input::Stored(weights.last), plain_second];
            self.codings.insert(first, Coding::Predicted(adam::first_moment_program, inputs));
            self.rounds[0].insert(weights.key);
        }
    }

    /// What to code a span on, if it is a moment. `stored` has the blobs of the earlier rounds.
    pub fn base_of<'b>(
        &self,
        writer: &Writer,
        span: SpanKey<'a>,
        stored: &HashMap<SpanKey<'a>, Blob>,
    ) -> Option<SharedBase<'b>> {
        Some(match self.codings.get(&span)? {
            Coding::Plain(None) => SharedBase::None,
            Coding::Plain(Some(blob)) => SharedBase::Blob(BlobBase::new(*blob, Element::F32)),
            Coding::Predicted(formula, inputs) => {
                let inputs = inputs.map(|input| match input {
                    Input::Stored(blob) => blob,
                    Input::New(key) => stored[&key],
                });
                SharedBase::Moment(Predicted::new(&writer.reader, *formula, inputs).into())
            }
        })
    }
}

impl Planner<'_> {
    fn is_one_step(&self, Pair { first, second }: &Pair) -> Result<bool> {
        let last = first.version_in(self.bases)?.zip(second.version_in(self.bases)?);
        let Some((last_first, last_second)) = last else { return Ok(false) };
        let inputs = [self.start_of(last_second)?, first.start()?, self.start_of(last_first)?];
        Ok(adam::is_one_step(inputs.each_ref().map(Vec::as_slice), &second.start()?))
    }

    /// `None` unless the base has the tensor too, and it depends on no recipe there.
    fn weights<'a>(&self, tensor: &NewTensor<'a>) -> Result<Option<Weights<'a>>> {
        let Some(last) = tensor.version_in(self.bases)? else { return Ok(None) };
        if self.depth_of(last)? > 0 {
            return Ok(None);
        }
        let signs = Signs::of_step(&self.start_of(last)?, &tensor.start()?);
        Ok(Some(Weights { key: tensor.key(), last, signs }))
    }

    /// `None` if its moments are better coded like any other tensor.
    fn parameter<'a>(&self, pair: Pair<'a>) -> Result<Option<Parameter<'a>>> {
        let last = pair.first.version_in(self.bases)?.zip(pair.second.version_in(self.bases)?);
        let Some((last_first, last_second)) = last else { return Ok(None) };
        let depth = self.depth_of(last_second)?;
        let last_plain_second = match depth {
            0 => Some(last_second),
            _ => unless_damaged(self.earlier_plain(&pair.second))?.flatten(),
        };
        let recent = last_plain_second.unwrap_or(last_second);
        if !adam::has_decayed(&self.start_of(recent)?, &pair.second.start()?) {
            return Ok(None);
        }
        let signs = Signs::of_moment(&pair.first.start()?);
        Ok(Some(Parameter { pair, last_first, last_second, depth, last_plain_second, signs }))
    }

    /// The newest version of `tensor` before the base's that depends on no recipe.
    fn earlier_plain(&self, tensor: &NewTensor) -> Result<Option<Blob>> {
        let mut bases = self.bases;
        for _ in 0..MOST_IN_A_ROW {
            let Some(earlier) = bases.earlier()? else { break };
            match tensor.version_in(earlier)? {
                Some(blob) if self.depth_of(blob)? == 0 => return Ok(Some(blob)),
                _ => bases = earlier,
            }
        }
        Ok(None)
    }

    fn start_of(&self, blob: Blob) -> Result<Vec<u8>> {
        StoredBlob::new(&self.writer.reader, blob).read(0..blob.len.min(tensors::START_LEN))
    }

    fn depth_of(&self, blob: Blob) -> Result<usize> {
        StoredBlob::new(&self.writer.reader, blob).depth()
    }
}
