//! What the pickles of a DeepSpeed save say about how its parameters were cut up.

use crate::contents::Part;
use crate::limits;
use crate::pickle::{Graph, Item, Value};

/// Names and whole shapes, in the order in which the parameters were laid end to end.
pub(crate) type Shapes = Vec<(String, Vec<u64>)>;

/// From a `*_model_states.pt`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ZeroModel {
    /// The trained parameters, for each of the optimiser's groups.
    pub groups: Vec<Shapes>,
    pub frozen: Shapes,
    pub buffers: Vec<String>,
    /// Each further name of a parameter, with its first name.
    pub shared: Vec<(String, String)>,
    pub data_ranks: Option<u64>,
    /// The number of ranks that hold different parts of the model.
    pub model_ranks: u64,
    pub step: Option<u64>,
}

impl ZeroModel {
    /// Whether two ranks' files can be of one save. Only the first rank's lists what is shared.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (&self.groups, &self.frozen, self.data_ranks, self.step)
            == (&other.groups, &other.frozen, other.data_ranks, other.step)
    }
}

/// From a `*_optim_states.pt`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ZeroOptimizer {
    /// Whether each parameter is cut among the ranks, as in stage 3, and not each whole group.
    pub cuts_parameters: bool,
    /// `None` unless all groups are cut among the same ranks, which those of experts are not.
    pub ranks: Option<u64>,
    /// The elements that follow each parameter, for each group. Empty in older saves.
    pub paddings: Vec<Vec<u64>>,
}

/// [`Part::Unknown`] for any other pickle.
pub(super) fn part(graph: &Graph) -> Part {
    let mut reader =
        Reader { graph, entries_left: limits::TENSORS, bytes_left: limits::TABLE_BYTES };
    let model = reader.model().map(|model| Part::ZeroModel(Box::new(model)));
    model.or_else(|| reader.optimizer().map(Part::ZeroOptimizer)).unwrap_or_default()
}

/// Counts what it copies, because a pickle can refer to one large value many times.
struct Reader<'g> {
    graph: &'g Graph<'g>,
    entries_left: usize,
    bytes_left: u64,
}

impl Reader<'_> {
    fn model(&mut self) -> Option<ZeroModel> {
        let graph = self.graph;
        let field = |name| graph.field(graph.root, name);
        if field("module") == Value::NONE || field("dp_world_size") == Value::NONE {
            return None;
        }
        // Early versions have one dictionary for all groups.
        let groups = match graph.get(field("param_shapes")) {
            Item::Sequence(groups) => self.each(groups, |it, &group| it.shapes(group))?,
            Item::Other => Vec::new(),
            _ => vec![self.shapes(field("param_shapes"))?],
        };
        // Some versions have a list of pairs.
        let listed = graph.elements(field("shared_params")).iter();
        let listed = listed.filter_map(|&pair| graph.elements(pair).first_chunk().copied());
        let shared: Vec<_> = listed.chain(graph.entries(field("shared_params")).to_vec()).collect();
        Some(ZeroModel {
            groups,
            frozen: self.shapes(field("frozen_param_shapes"))?,
            buffers: self.each(graph.elements(field("buffer_names")), |it, &name| it.name(name))?,
            shared: self.each(&shared, |it, &[name, first]| it.name(name).zip(it.name(first)))?,
            data_ranks: graph.natural(field("dp_world_size")),
            model_ranks: graph.natural(field("mp_world_size")).unwrap_or(1),
            step: graph.natural(field("global_steps")),
        })
    }

    fn optimizer(&mut self) -> Option<ZeroOptimizer> {
        let graph = self.graph;
        let state = graph.field(graph.root, "optimizer_state_dict");
        let field = |name| graph.field(state, name);
        let cuts_parameters = field("fp32_flat_groups") != Value::NONE;
        if !cuts_parameters && field("single_partition_of_fp32_groups") == Value::NONE {
            return None;
        }
        let ranks = match graph.elements(field("partition_count")) {
            [first, rest @ ..] => rest.iter().all(|count| count == first).then_some(*first),
            [] => Some(field("partition_count")),
        };
        let has_experts = field("ds_zero_partition_groups") != Value::NONE;
        let ranks =
            ranks.and_then(|ranks| graph.natural(ranks)).filter(|&it| it > 0 && !has_experts);
        let paddings = self
            .each(graph.elements(field("param_alignment_paddings")), |it, &group| {
                it.each(graph.elements(group), |_, &padding| graph.natural(padding))
            })?;
        Some(ZeroOptimizer { cuts_parameters, ranks, paddings })
    }

    fn shapes(&mut self, shapes: Value) -> Option<Shapes> {
        let graph = self.graph;
        self.each(graph.entries(shapes), |it, &[name, shape]| it.name(name).zip(graph.shape(shape)))
    }

    fn name(&mut self, value: Value) -> Option<String> {
        let name = self.graph.name(value)?;
        self.bytes_left = self.bytes_left.checked_sub(name.len() as u64)?;
        Some(name.to_owned())
    }

    fn each<V, T>(
        &mut self,
        values: &[V],
        mut read: impl FnMut(&mut Self, &V) -> Option<T>,
    ) -> Option<Vec<T>> {
        self.entries_left = self.entries_left.checked_sub(values.len())?;
        values.iter().map(|value| read(self, value)).collect()
    }
}
