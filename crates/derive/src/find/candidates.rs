//! The candidates, indexed so that a guess costs the same however many there are.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};

use super::names::{are_same, likeness, numbers, renumbered, second_of_adapter};
use crate::dtype::Dtype;
use crate::program::MAX_RANK;
use crate::tensors::{Matrix, Tensor};

const MOST_SETS: usize = 64;

/// How far down any list a search looks.
const MOST_SCANNED: usize = 256;

/// Two matrices whose product `second * first` may have been added to a tensor.
#[derive(Clone, Copy)]
pub(super) struct Adapter {
    pub first: usize,
    pub second: usize,
    pub rank: usize,
}

pub(super) struct Candidates<'a> {
    pub list: &'a [Tensor],
    /// `None` for a tensor that cannot be a source, as only floats can.
    forms: Vec<Option<(Dtype, Matrix)>>,
    /// The likeliest first.
    pub sets: Vec<u32>,
    /// How many of those have been a source.
    proven: usize,
    by_name: HashMap<(u32, &'a str), usize>,
    by_numbers: HashMap<(u32, Vec<u32>), Vec<usize>>,
    /// In the order of their numbers, with used ones moved to the back as they are met.
    by_count: HashMap<(u32, usize), VecDeque<usize>>,
    used: HashSet<usize>,
    /// By their numbers and their product's rows and columns.
    adapters: HashMap<(Vec<u32>, usize, usize), Vec<Adapter>>,
}

impl<'a> Candidates<'a> {
    pub fn new(list: &'a [Tensor], targets: &[Tensor]) -> Self {
        let form = |tensor: &Tensor| {
            let dtype =
                Dtype::named(&tensor.dtype).filter(|dtype| matches!(dtype, Dtype::Float(_)));
            dtype.zip(Matrix::of(&tensor.shape))
        };
        let mut this = Self {
            list,
            forms: list.iter().map(form).collect(),
            sets: Vec::new(),
            proven: 0,
            by_name: HashMap::new(),
            by_numbers: HashMap::new(),
            by_count: HashMap::new(),
            used: HashSet::new(),
            adapters: HashMap::new(),
        };
        let floats = (0..list.len()).filter(|&at| this.forms[at].is_some());
        let mut numbered: Vec<_> = floats.map(|at| (numbers(&list[at].name), at)).collect();
        numbered.sort();
        for (numbers, at) in numbered {
            let (set, count) = (list[at].set, this.matrix(at).count());
            this.by_name.insert((set, &list[at].name), at);
            this.by_numbers.entry((set, numbers)).or_default().push(at);
            this.by_count.entry((set, count)).or_default().push_back(at);
        }
        (0..list.len()).for_each(|first| this.note_adapter(first).unwrap_or_default());
        this.order_sets(targets);
        this
    }

    fn note_adapter(&mut self, first: usize) -> Option<()> {
        let (tensor, (_, down)) = (&self.list[first], self.forms[first]?);
        let second = self.named(tensor.set, &second_of_adapter(&tensor.name)?)?;
        let (rank, up) = (*tensor.shape.first()? as usize, self.matrix(second));
        let (rows, columns) = (up.count() / rank, down.count() / rank);
        if self.list[second].shape.get(1) == Some(&(rank as u64))
            && rank <= MAX_RANK.min(rows).min(columns)
        {
            let key = (numbers(&tensor.name), rows, columns);
            self.adapters.entry(key).or_default().push(Adapter { first, second, rank });
        }
        Some(())
    }

    /// Sets that have tensors of the targets' sizes come first, and otherwise their order stays.
    fn order_sets(&mut self, targets: &[Tensor]) {
        let mut wanted = HashMap::<usize, usize>::new();
        for matrix in targets.iter().filter_map(|target| Matrix::of(&target.shape)) {
            *wanted.entry(matrix.count()).or_default() += 1;
        }
        let mut shared = HashMap::<u32, u128>::new();
        for (&(set, count), tensors) in &self.by_count {
            let both = tensors.len().min(wanted.get(&count).copied().unwrap_or(0));
            *shared.entry(set).or_default() += both as u128 * count as u128;
        }
        let mut seen = HashSet::new();
        self.sets = self.list.iter().map(|tensor| tensor.set).collect();
        self.sets.retain(|set| shared.contains_key(set) && seen.insert(*set));
        // Sets that share nearly as much as the best one count as its equals.
        let most = shared.values().max().map_or(1, |most| most + 1);
        self.sets.sort_by_key(|set| Reverse(shared[set] * 8 / most));
        self.sets.truncate(MOST_SETS);
    }

    pub fn dtype(&self, candidate: usize) -> Dtype {
        self.forms[candidate].expect("only floats are indexed").0
    }

    pub fn matrix(&self, candidate: usize) -> Matrix {
        self.forms[candidate].expect("only floats are indexed").1
    }

    pub fn named(&self, set: u32, name: &str) -> Option<usize> {
        self.by_name.get(&(set, name)).copied()
    }

    /// The tensor that is named like `model` in its set, but for its numbers.
    pub fn renumbered(&self, model: usize, numbers: &[u32]) -> Option<usize> {
        self.named(self.list[model].set, &renumbered(&self.list[model].name, numbers))
    }

    /// Puts a set before all others.
    pub fn prefer(&mut self, set: u32) {
        let at = self.sets.iter().position(|&other| other == set);
        self.proven += usize::from(at.is_none_or(|at| at >= self.proven));
        self.sets.retain(|&other| other != set);
        self.sets.insert(0, set);
    }

    pub fn note_used(&mut self, candidate: usize) {
        self.used.insert(candidate);
    }

    /// The tensors of a set that have these numbers.
    pub fn numbered(&self, set: u32, numbers: &[u32]) -> impl Iterator<Item = usize> + use<'_> {
        let found = self.by_numbers.get(&(set, numbers.to_vec()));
        found.into_iter().flatten().take(MOST_SCANNED).copied()
    }

    /// Likely sources: all those of proven sets, then the best of each other set, and so on down.
    pub fn guesses(&mut self, name: &str, matrix: Matrix) -> Vec<usize> {
        let mut ranked = Vec::new();
        for (place, set) in self.sets.clone().into_iter().enumerate() {
            let guesses = self.guesses_in(set, name, matrix).into_iter().enumerate();
            ranked.extend(guesses.map(|(rank, at)| ((place.min(self.proven), rank), at)));
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, at)| at).take(2 * MOST_SCANNED).collect()
    }

    fn guesses_in(&mut self, set: u32, name: &str, matrix: Matrix) -> Vec<usize> {
        let mut same_size = Vec::new();
        if let Some(queue) = self.by_count.get_mut(&(set, matrix.count())) {
            for _ in 0..queue.len().min(MOST_SCANNED) {
                if queue.front().is_some_and(|front| self.used.contains(front)) {
                    queue.rotate_left(1);
                }
            }
            same_size.extend(queue.iter().take(MOST_SCANNED));
            same_size.sort_by_key(|at| self.used.contains(at));
        }
        // A stack of experts has one number fewer than each of them.
        let own = numbers(name);
        let (longer, shorter) = ([&own[..], &[0]].concat(), &own[..own.len().saturating_sub(1)]);
        let mut named: Vec<_> = self.numbered(set, &own).collect();
        named.extend(self.numbered(set, &longer).filter(|_| matrix.stack > 1));
        named.extend(self.numbered(set, shorter).filter(|&at| self.matrix(at).stack > 1));
        named.sort_by_cached_key(|&at| {
            (Reverse(likeness(name, &self.list[at].name)), self.used.contains(&at))
        });
        let (whole, partial): (Vec<_>, Vec<_>) =
            named.into_iter().partition(|&at| self.matrix(at).count() == matrix.count());
        let partial = partial.into_iter().filter(|&at| share_a_side(self.matrix(at), matrix));
        let mut guesses: Vec<_> = self.named(set, name).into_iter().chain(whole).collect();
        if own.is_empty() {
            guesses.extend(same_size.into_iter().chain(partial));
        } else {
            guesses.extend(partial.chain(same_size));
        }
        let mut seen = HashSet::new();
        guesses.retain(|&at| seen.insert(at));
        guesses
    }

    /// The tensor of another set that has the same name and shape.
    pub fn twin(&self, candidate: usize, set: u32) -> Option<usize> {
        let Tensor { name, shape, .. } = &self.list[candidate];
        let wrapped =
            || self.numbered(set, &numbers(name)).find(|&at| are_same(name, &self.list[at].name));
        self.named(set, name).or_else(wrapped).filter(|&at| self.list[at].shape == *shape)
    }

    /// Adapters of that many rows and columns that may belong to `base`, the likeliest first.
    pub fn adapters(&self, base: usize, rows: usize, columns: usize) -> Vec<(usize, Adapter)> {
        let name = &self.list[base].name;
        let found = self.adapters.get(&(numbers(name), rows, columns)).into_iter().flatten();
        let ranked = found.take(MOST_SCANNED).map(|&adapter| {
            let first = &self.list[adapter.first];
            let place = self.sets.iter().position(|&set| set == first.set).unwrap_or(MOST_SETS);
            ((64 - likeness(name, &first.name)) * 256 + place.min(255), adapter)
        });
        ranked.collect()
    }
}

/// Whether one could be a part of the other.
fn share_a_side(first: Matrix, second: Matrix) -> bool {
    if first.columns == 1 || second.columns == 1 {
        return first.columns == second.columns;
    }
    [first.rows, first.columns].iter().any(|side| [second.rows, second.columns].contains(side))
}
