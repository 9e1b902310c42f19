//! How far each layer has moved from where a run began.

use std::collections::HashMap;

use maud::{Markup, html};
use shardstore::diff::{DiffOptions, Side};
use shardstore::{Error, Id, LogEntry, Result, Store, natural_key};
use shardstore_views::diff::heat::scale_of;
use shardstore_views::diff::patterns::number;
use shardstore_views::diff::summary::{Totals, clip};
use shardstore_views::html::grid::{Cell, Grid, Row};
use shardstore_views::html::name;
use shardstore_views::text::escape;
use shardstore_views::units::{count, figure};

use super::address::{Address, Tab};
use super::jobs::{Jobs, Outcome, Watch};
use super::picker::Choices;
use super::{Visit, frame};
use crate::serve::{Access, View};

/// The most revisions on the chart. Each costs one comparison with the first revision.
const MOST_POINTS: usize = 10;
const MOST_LAYERS: usize = 160;
const WIDEST_LABEL: usize = 12;

pub(super) type Work = Jobs<(Access, String, [Id; 2]), Drift>;

pub(super) struct Drift(Markup);

impl Outcome for Drift {
    const ROOM: usize = 16 << 20;

    fn weight(&self) -> usize {
        self.0.0.len()
    }
}

struct Layer {
    name: String,
    /// For each point after the first. Absent where none of its tensors differs.
    moved: Vec<Option<Totals>>,
}

pub(super) fn body(visit: &Visit) -> Result<Markup> {
    let (model, choices) = (visit.model(), Choices::load(visit)?);
    let [old, new] = choices.sides(visit, choices.revisions.last())?;
    let picker = choices.of_two(visit, [&old, &new], "Measure");
    let hint = match (&old.revision, &new.revision) {
        _ if visit.address.get("old").is_none() => {
            "Choose where a run begins and ends to see how far each layer moves over it."
        }
        (old, new) if old.model() != model || new.model() != model => {
            "Both ends of a run must be in one model. Choose two of this model's revisions."
        }
        (old, new) if old.id() == new.id() || old.time() > new.time() => {
            "Choose an earlier revision to begin from."
        }
        (old, new) => {
            let (view, ends) = (visit.view.clone(), [old.id(), new.id()]);
            let (key, model) = ((view.access().clone(), model.to_owned(), ends), model.to_owned());
            let job = visit.pages.drifts.ask(key, visit.view.store(), move |store, watch| {
                measure(&view, store, watch, &model, ends)
            });
            return Ok(html! {
                (picker) (frame::once_done(visit, &job, "Measuring the run", |it| it.0.clone()))
            });
        }
    };
    Ok(html! { (picker) p.empty { (hint) } })
}

fn measure(view: &View, store: &Store, watch: &Watch, model: &str, ends: [Id; 2]) -> Result<Drift> {
    let mut log = view.log(model)?;
    log.reverse();
    let [Some(first), Some(last)] = ends.map(|end| log.iter().position(|it| it.revision == end))
    else {
        return Err(Error::UnknownRevision { selector: model.into(), near: Vec::new() });
    };
    let steps = last.saturating_sub(first);
    let later = steps.min(MOST_POINTS);
    let offsets = Vec::from_iter((0..=later).map(|at| at * steps / later.max(1)));
    let points = Vec::from_iter(offsets.iter().map(|offset| &log[first + offset]));

    let mut options = DiffOptions::default();
    (options.values, options.skip_training_state) = (true, true);
    let side =
        |entry: &LogEntry| view.resolve(model, &entry.revision.to_string()).map(Side::Revision);
    let (start, mut found, mut is_whole) = (side(points[0])?, HashMap::new(), true);
    for (at, point) in points[1..].iter().enumerate() {
        watch.begin_part(at, later);
        let diff = store.diff(&start, &side(point)?, &options)?;
        is_whole &= diff.unread_weights.is_empty();
        for (tensor, values) in diff.tensors.iter().filter_map(|it| Some((it, it.values.as_ref()?)))
        {
            let key = (tensor.set.clone(), layer_of(&tensor.name).to_owned());
            let moved: &mut Vec<Option<Totals>> =
                found.entry(key).or_insert_with(|| vec![None; later]);
            moved[at].get_or_insert_default().add(values);
        }
    }
    let has_sets = found.keys().zip(found.keys().skip(1)).any(|(a, b)| a.0 != b.0);
    let layers = found.into_iter().map(|((set, name), moved)| Layer {
        name: if has_sets { format!("{set}: {name}") } else { name },
        moved,
    });
    let mut layers = Vec::from_iter(layers);
    layers.sort_by(|a, b| b.peak().total_cmp(&a.peak()).then_with(|| a.name.cmp(&b.name)));
    let most = layers.first().filter(|it| it.peak() > 0.0).map(|it| (it.name.clone(), it.peak()));
    let dropped = layers.len().saturating_sub(MOST_LAYERS);
    layers.truncate(MOST_LAYERS);
    layers.sort_by_cached_key(|layer| natural_key(&layer.name));
    Ok(Drift(html! {
        @if !is_whole {
            p.warning { "Some weights could not be read completely, so they may have changes that are not shown." }
        }
        @if layers.is_empty() {
            p.empty { "No tensor of the model was seen to change over these revisions." }
        } @else {
            h2 { "Relative L2 from " (label(points[0])) ", by layer" }
            p.quiet {
                "Over the tensors that changed, at "
                @if later < steps { (later) " of " } (count(steps, "later revision")) "."
            }
            @if let Some((layer, peak)) = most {
                p { "Moved most: " b.name { (name(&layer)) } ", by " (figure(Some(peak))) "." }
            }
            div.drift {
                (chart(&layers, &points, &offsets)) (grid(model, &layers, &points).render())
            }
            @if dropped > 0 { p.quiet { "Not shown: " (count(dropped, "quieter layer")) "." } }
        }
    }))
}

/// A name up to its first number, or else its module.
fn layer_of(name: &str) -> &str {
    let mut end = 0;
    for part in name.split('.') {
        if number(part).is_some() {
            return &name[..end + part.len()];
        }
        end += part.len() + 1;
    }
    name.rsplit_once('.').map_or(name, |(module, _)| module)
}

fn label(entry: &LogEntry) -> String {
    let known =
        entry.meta.get("step").map(|step| format!("step {step}")).or(entry.tags.first().cloned());
    known.map_or_else(
        || format!("{:.8}", entry.revision),
        |known| clip(&escape(&known), WIDEST_LABEL),
    )
}

impl Layer {
    /// Absent where it changed, but there is no figure.
    fn figures(&self) -> impl Iterator<Item = Option<f64>> {
        self.moved.iter().map(|moved| moved.map_or(Some(0.0), |totals| totals.relative_l2()))
    }

    fn peak(&self) -> f64 {
        self.figures().flatten().fold(0.0, f64::max)
    }
}

/// From blue for the first layer to red for the last.
fn colour(at: usize, layers: usize) -> String {
    format!("hsl({} 65% 50%)", 250 - 250 * at / layers.saturating_sub(1).max(1))
}

/// The points lie as far apart as their steps do, or else as their `offsets` in the log.
fn chart(layers: &[Layer], points: &[&LogEntry], offsets: &[usize]) -> Markup {
    let steps = points.iter().map(|point| point.meta.get("step")?.parse::<usize>().ok());
    let steps = steps.collect::<Option<Vec<_>>>().filter(|it| it.is_sorted_by(|a, b| a < b));
    let along = steps.as_deref().unwrap_or(offsets);
    let width = (along[along.len() - 1] - along[0]) as f64;
    let top = layers.iter().map(Layer::peak).fold(0.0, f64::max);
    let line = |layer: &Layer| {
        let places =
            [Some(0.0)].into_iter().chain(layer.figures()).enumerate().filter_map(|(at, it)| {
                let y = 100.0 - 100.0 * it? / top.max(f64::MIN_POSITIVE);
                Some(format!("{:.1},{y:.1}", 100.0 * (along[at] - along[0]) as f64 / width))
            });
        Vec::from_iter(places).join(" ")
    };
    html! {
        figure.chart {
            div.heights { @for part in [1.0, 0.5, 0.0] { span { (figure(Some(top * part))) } } }
            svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img"
                aria-label="A line for each layer. The table below has the figures." {
                path d="M0 0H100M0 50H100M0 100H100" {}
                @for (at, layer) in layers.iter().enumerate() {
                    polyline data-layer=(at) points=(line(layer))
                        stroke=(colour(at, layers.len())) {
                        title { (escape(&layer.name)) }
                    }
                }
            }
            div.ends { span { (label(points[0])) } span { (label(points[points.len() - 1])) } }
        }
    }
}

fn grid(model: &str, layers: &[Layer], points: &[&LogEntry]) -> Grid {
    let from_start = Address::new(model, Tab::Compare).with("old", points[0].revision.short());
    let rows = layers.iter().enumerate().map(|(at, layer)| {
        let pattern = format!("{}.", layer.name.rsplit(": ").next().unwrap_or_default());
        let link = |point: &LogEntry| {
            format!(
                "{}#list",
                from_start.clone().with("new", point.revision.short()).with("q", &pattern)
            )
        };
        let label = html! {
            a data-layer=(at) href=(link(points[points.len() - 1])) { (name(&layer.name)) }
            svg.swatch viewBox="0 0 2 2" aria-hidden="true" {
                circle cx="1" cy="1" r="1" fill=(colour(at, layers.len())) {}
            }
        };
        let cells = layer
            .moved
            .iter()
            .zip(&points[1..])
            .map(|(&totals, point)| Cell { totals, link: Some(link(point)) });
        Row { label, cells: cells.collect() }
    });
    Grid {
        corner: "at",
        columns: points[1..].iter().map(|point| label(point)).collect(),
        rows: rows.collect(),
        scale: scale_of(layers.iter().flat_map(|layer| layer.moved.iter().flatten())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_ends_at_its_number() {
        let names = ["model.layers.12.experts.3.w", "0.weight", "model.norm.weight", "bias"];
        assert_eq!(names.map(layer_of), ["model.layers.12", "0", "model.norm", "bias"]);
    }
}
