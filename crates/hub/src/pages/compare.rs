//! What changed between two revisions.

use maud::{Markup, html};
use shardstore::diff::{DiffOptions, Side, TensorChange, Values};
use shardstore::{Id, Result, Revision, Store};
use shardstore_views::diff::summary::{self, Totals};
use shardstore_views::html::{changes, name};
use shardstore_views::text::escape;
use shardstore_views::units::{count, figure, grouped, share};

use super::address::{Address, Tab};
use super::filter::{self, Rows};
use super::jobs::{Jobs, Outcome};
use super::picker::Choices;
use super::{Visit, frame};

const PER_PAGE: usize = 100;
const MOST_MODULES: usize = 60;
const MOST_FILES: usize = 60;
const ANCHOR: &str = "#list";

/// By the page's model, and the two sides.
pub(super) type Work = Jobs<(String, [(String, Id); 2]), Comparison>;

/// A column of figures. The table can be sorted by each, from the largest change down.
struct Column {
    key: &'static str,
    title: &'static str,
    rank: fn(&Values) -> Option<f64>,
    show: fn(&Values) -> Option<String>,
}

const COLUMNS: [Column; 4] = [
    Column {
        key: "l2",
        title: "Relative L2",
        rank: |it| it.relative_l2,
        show: |it| Some(figure(Some(it.relative_l2?))),
    },
    Column {
        key: "changed",
        title: "Changed",
        rank: |it| Some(it.changed_elements? as f64 / it.compared_elements.max(1) as f64),
        show: |it| Some(share(it.changed_elements?, it.compared_elements)),
    },
    Column {
        key: "max",
        title: "Max abs",
        rank: |it| it.max_abs,
        show: |it| Some(figure(Some(it.max_abs?))),
    },
    Column {
        key: "cosine",
        title: "Cosine",
        rank: |it| Some(-it.cosine?),
        show: |it| Some(format!("{:.6}", it.cosine?)),
    },
];

pub(super) struct Comparison {
    /// All that stands above the table.
    summary: Markup,
    tensors: Vec<TensorChange>,
    /// For each column, the places in `tensors` in its order.
    orders: [Vec<usize>; COLUMNS.len()],
    has_sets: bool,
}

impl Outcome for Comparison {
    const WORKERS: usize = 2;
    const ROOM: usize = 600_000;

    /// A row of the table takes about 500 bytes.
    fn weight(&self) -> usize {
        self.tensors.len() + self.summary.0.len() / 500
    }
}

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    let (model, choices) = (visit.model(), Choices::load(visit)?);
    let [old, new] = choices.sides(visit, choices.revisions.get(1))?;
    let picker = choices.of_two(visit, [&old, &new], "Compare");
    // A comparison reads every changed tensor, so it starts only when the user asks for it.
    if visit.address.get("old").is_none() {
        return Ok(html! {
            (picker) p.empty {
                "Choose two revisions to see which tensors changed, and by how much."
            }
        });
    }
    let link = Address::new(model, Tab::Compare)
        .with("old", old.for_good(model))
        .with("new", new.for_good(model));
    let sides = [old.revision, new.revision];
    let key = (model.into(), sides.each_ref().map(|side| (side.model().into(), side.id())));
    let job = visit
        .pages
        .comparisons
        .ask(key, visit.view.store(), move |store, _| Comparison::make(store, sides, &link));
    let show = |it: &Comparison| html! { (it.summary) (it.table(visit)) };
    Ok(html! { (picker) (frame::once_done(visit, &job, "Comparing the values", show)) })
}

impl Comparison {
    fn make(store: &Store, [old, new]: [Revision; 2], link: &Address) -> Result<Self> {
        let mut options = DiffOptions::default();
        options.values = true;
        let diff = store.diff(&Side::Revision(old), &Side::Revision(new), &options)?;
        let mut sentences = summary::sentences(&diff, &options);
        let broken = [&diff.old, &diff.new].into_iter().filter(|side| !side.whole);
        sentences
            .extend(broken.map(|side| format!("WARNING: {} is not a whole model.", side.name)));
        let link = |pattern: &str| format!("{}{ANCHOR}", link.clone().with("q", pattern));
        let weights = diff.tensors.iter().filter(|tensor| !tensor.training_state);
        let moved = weights
            .filter_map(|it| Some((it.values.as_ref()?.relative_l2.filter(|it| *it > 0.0)?, it)));
        let summary = html! {
            div.halves {
                div { (changes::sentences(&sentences)) (changes::files(&diff, MOST_FILES)) }
                @if let Some((most, tensor)) = moved.max_by(|a, b| a.0.total_cmp(&b.0)) {
                    section #most .most {
                        h2 { "Changed most" }
                        a.name href=(link(&tensor.name)) { (name(&tensor.name)) }
                        small { "relative L2 " (figure(Some(most))) }
                    }
                }
            }
            (changes::heat_map(&diff.tensors, MOST_MODULES, |pattern| Some(link(pattern))))
        };
        let tensors = diff.tensors;
        let has_sets = tensors.iter().any(|tensor| tensor.set != tensors[0].set);
        Ok(Self {
            summary,
            orders: COLUMNS.map(|column| order(&tensors, column.rank)),
            tensors,
            has_sets,
        })
    }

    fn table(&self, visit: &Visit) -> Markup {
        if self.tensors.is_empty() {
            return html! {};
        }
        let address = &visit.address;
        let sort = address.get("sort").unwrap_or(COLUMNS[0].key);
        let order = COLUMNS.iter().position(|column| column.key == sort).map(|at| &self.orders[at]);
        let sorted =
            (0..self.tensors.len()).map(|at| &self.tensors[order.map_or(at, |order| order[at])]);
        let rows = Rows::pick(address, PER_PAGE, sorted, |it| &it.name);
        let sorted_by =
            |key| format!("{}{ANCHOR}", address.clone().with("sort", key).with("page", ""));
        let direction = |key| if key == "cosine" { "ascending" } else { "descending" };
        html! {
            h2 #list { (count(self.tensors.len(), "changed tensor")) }
            (filter::form(address, ANCHOR, "Find a tensor, such as layers.*.mlp"))
            table #tensors .list.sorted {
                thead { tr {
                    th aria-sort=[order.is_none().then_some("ascending")] {
                        a href=(sorted_by("name")) { "Tensor" }
                    }
                    @for Column { key, title, .. } in COLUMNS {
                        th.number aria-sort=[(key == sort).then(|| direction(key))] {
                            a href=(sorted_by(key)) { (title) }
                        }
                    }
                } }
                tbody { @for tensor in &rows.shown { (self.row(tensor)) } }
            }
            (rows.pager(address, ANCHOR))
        }
    }

    fn row(&self, tensor: &TensorChange) -> Markup {
        let totals = Totals::of([tensor]);
        let notes = [
            (tensor.change != shardstore::diff::Change::Modified)
                .then(|| tensor.change.to_string()),
            self.has_sets.then(|| format!("in {}", tensor.set)),
            Some(changes::notes(tensor)).filter(|notes| !notes.is_empty()),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
        html! {
            tr {
                td.name {
                    (name(&tensor.name))
                    @if !notes.is_empty() { small { (escape(&notes)) } }
                    @if totals.is_spoilt() {
                        small.warning {
                            (grouped(totals.new_nan)) " new NaN, "
                                (grouped(totals.new_inf)) " new Inf"
                        }
                    }
                }
                @for column in COLUMNS {
                    td.number data-label=(column.title) {
                        @if let Some(shown) = tensor.values.as_deref().and_then(column.show) {
                            (shown)
                        }
                    }
                }
            }
        }
    }
}

/// The model's tensors come before training state, and among them those with new NaN or Inf first.
fn order(tensors: &[TensorChange], rank: fn(&Values) -> Option<f64>) -> Vec<usize> {
    let keys = Vec::from_iter(tensors.iter().map(|it| {
        let rank = it.values.as_deref().and_then(rank).unwrap_or(f64::NEG_INFINITY);
        ((!it.training_state, Totals::of([it]).is_spoilt()), rank)
    }));
    let mut order = Vec::from_iter(0..tensors.len());
    order.sort_by(|&a, &b| keys[b].0.cmp(&keys[a].0).then(keys[b].1.total_cmp(&keys[a].1)));
    order
}
