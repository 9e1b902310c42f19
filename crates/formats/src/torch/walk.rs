//! Finds the tensors in a pickle's graph, and names each by the path that leads to it.

use super::unread::unread_kind;
use super::view::View;
use crate::defect::{Defect, quoted};
use crate::limits;
use crate::names::LONE_TENSOR;
use crate::pickle::{Graph, Item, Object, Value, over};
use crate::roles::is_training_state;

/// The fields in which a module keeps its parts. Leaving them out of names gives a pickled module
/// the names of its state dict.
const MODULE_FIELDS: [&[u8]; 3] = [b"_modules", b"_parameters", b"_buffers"];

/// A tensor, under one of its names.
pub(super) struct Named<'g> {
    pub name: String,
    /// The positions of the dots in `name` that follow the key of a plain container.
    pub key_ends: Vec<usize>,
    pub view: View<'g>,
}

/// The tensors in the order pickled, and the first thing that may be weights and is no plain tensor.
///
/// A tensor comes once for each container that holds it, and two paths may be spelled alike.
pub(super) fn named_views<'g>(
    graph: &'g Graph,
) -> Result<(Vec<Named<'g>>, Option<Defect>), Defect> {
    let entered = vec![Entered::No; graph.node_count()];
    let (path, found, doubt, table_bytes, outer_keys) = Default::default();
    let mut walk = Walk { graph, entered, path, outer_keys, found, doubt, table_bytes };
    walk.visit(graph.root, 0)?;
    Ok((walk.found, walk.doubt))
}

#[derive(Clone, Copy)]
enum Key<'g> {
    Text(&'g [u8]),
    Number(i64),
}

#[derive(Clone, Copy, PartialEq)]
enum Entered {
    No,
    Yes,
    /// Its tensors were named as training state. If it is reached again as the model, those names
    /// are wrong.
    AsTrainingState,
}

struct Walk<'g> {
    graph: &'g Graph<'g>,
    /// Each container is entered once, so cycles end and sharing cannot multiply the work.
    entered: Vec<Entered>,
    path: Vec<Key<'g>>,
    /// Inside an object such as a module, the number of keys that lead to it.
    outer_keys: Option<usize>,
    found: Vec<Named<'g>>,
    doubt: Option<Defect>,
    table_bytes: u64,
}

impl<'g> Walk<'g> {
    fn visit(&mut self, value: Value, depth: usize) -> Result<(), Defect> {
        let Some(id) = value.node_id() else {
            return Ok(());
        };
        if let Some(view) = self.as_view(value) {
            return self.record(view);
        }
        let item = self.graph.get(value);
        if let Some(kind) = unread_kind(self.graph, item) {
            self.note_unread(kind)?;
        }
        if self.entered[id] == Entered::AsTrainingState && !self.is_in_training_state() {
            self.note_unread("also a part of the training state")?;
        }
        if self.entered[id] != Entered::No
            || !matches!(item, Item::Sequence(_) | Item::Mapping(_) | Item::Object(_))
        {
            return Ok(());
        }
        if depth == limits::NESTING {
            return Err(over(limits::NESTING, "levels of nesting"));
        }
        self.entered[id] = Entered::Yes;
        let found = self.found.len();
        self.visit_container(value, item, depth)?;
        if self.found.len() > found && self.is_in_training_state() {
            self.entered[id] = Entered::AsTrainingState;
        }
        Ok(())
    }

    fn is_in_training_state(&self) -> bool {
        let is_state = |key: &[u8]| is_training_state(&String::from_utf8_lossy(key), "");
        self.path
            .iter()
            .take(2)
            .any(|key| matches!(key, Key::Text(key) if key.len() < 64 && is_state(key)))
    }

    fn visit_container(
        &mut self,
        value: Value,
        item: Item<'g>,
        depth: usize,
    ) -> Result<(), Defect> {
        match item {
            // The state of numpy's random generator is an array, and holds no weights.
            Item::Sequence([first, ..]) if self.graph.name(*first) == Some("MT19937") => {
                let doubt = self.doubt.take();
                self.visit_elements(self.graph.elements(value), depth + 1)?;
                self.doubt = doubt;
                Ok(())
            }
            Item::Sequence(elements) => self.visit_elements(elements, depth + 1),
            Item::Mapping(entries) => self.visit_entries(entries, depth + 1),
            Item::Object(object) => self.visit_object(object, depth + 1),
            _ => Ok(()),
        }
    }

    fn visit_object(&mut self, object: Object<'g>, depth: usize) -> Result<(), Defect> {
        self.visit(object.arguments, depth)?;
        self.visit_elements(object.elements, depth)?;
        self.visit_entries(object.entries, depth)?;
        let outer_keys = self.outer_keys;
        self.outer_keys.get_or_insert(self.path.len());
        self.visit(object.state, depth)?;
        self.outer_keys = outer_keys;
        Ok(())
    }

    fn visit_elements(&mut self, elements: &[Value], depth: usize) -> Result<(), Defect> {
        (0..).zip(elements).try_for_each(|(at, &value)| self.descend(Key::Number(at), value, depth))
    }

    fn visit_entries(&mut self, entries: &[[Value; 2]], depth: usize) -> Result<(), Defect> {
        (0..).zip(entries).try_for_each(|(at, &[key, value])| match self.graph.get(key) {
            Item::Text(field) if MODULE_FIELDS.contains(&field) => self.visit(value, depth),
            Item::Text(text) => self.descend(Key::Text(text), value, depth),
            Item::Int(number) => self.descend(Key::Number(number), value, depth),
            // An optimiser that was pickled whole has parameters as keys.
            _ => self.descend(Key::Number(at), value, depth),
        })
    }

    fn descend(&mut self, key: Key<'g>, value: Value, depth: usize) -> Result<(), Defect> {
        self.path.push(key);
        self.visit(value, depth)?;
        self.path.pop();
        Ok(())
    }

    fn as_view(&self, value: Value) -> Option<View<'g>> {
        let graph = self.graph;
        let Some((mut function, mut arguments)) = self.as_call(value) else {
            return View::of_storage(graph, value);
        };
        // A tensor may be wrapped as a subclass, as a parameter, and for a device.
        for _ in 0..4 {
            (function, arguments) = match (function, graph.elements(arguments)) {
                (b"_rebuild_from_type" | b"_rebuild_from_type_v2", &[inner, _, arguments, ..]) => {
                    (graph.global_name(inner), arguments)
                }
                (
                    b"_rebuild_parameter"
                    | b"_rebuild_parameter_with_state"
                    | b"_rebuild_device_tensor_from_cpu_tensor",
                    &[inner, ..],
                ) => self.as_call(inner)?,
                (function, arguments) => return View::of_call(graph, function, arguments),
            };
        }
        None
    }

    fn as_call(&self, value: Value) -> Option<(&'g [u8], Value)> {
        match self.graph.get(value) {
            Item::Object(object) => Some((object.callee, object.arguments)),
            _ => None,
        }
    }

    fn note_unread(&mut self, kind: &str) -> Result<(), Defect> {
        if self.doubt.is_none() {
            let (name, key_ends) = self.spell_path()?;
            let outermost = &name[..key_ends.first().copied().unwrap_or(name.len())];
            if !is_training_state(outermost, &name) {
                let cause = format!("{} is {kind}", quoted(&name));
                self.doubt = Some(Defect::partly_understood(&cause).about(&name));
            }
        }
        Ok(())
    }

    fn record(&mut self, view: View<'g>) -> Result<(), Defect> {
        let (name, key_ends) = self.spell_path()?;
        let rank = view.geometry.as_ref().map_or(0, |geometry| geometry.shape.len());
        self.table_bytes += (view.storage.len() + 8 * rank) as u64;
        if self.found.len() == limits::TENSORS {
            return Err(over(limits::TENSORS, "tensors"));
        }
        self.found.push(Named { name, key_ends, view });
        Ok(())
    }

    fn spell_path(&mut self) -> Result<(String, Vec<usize>), Defect> {
        let mut name = String::from(if self.path.is_empty() { LONE_TENSOR } else { "" });
        let mut key_ends = Vec::new();
        for (at, key) in self.path.iter().enumerate() {
            if at > 0 {
                key_ends
                    .extend(self.outer_keys.is_none_or(|keys| at <= keys).then_some(name.len()));
                name.push('.');
            }
            match key {
                Key::Text(text) => name.push_str(&String::from_utf8_lossy(text)),
                Key::Number(number) => name.push_str(&number.to_string()),
            }
            if name.len() > limits::NAME_BYTES {
                return Err(over(limits::NAME_BYTES, "bytes in one name"));
            }
        }
        self.table_bytes += name.len() as u64;
        if self.table_bytes > limits::TABLE_BYTES {
            return Err(over(limits::TABLE_BYTES as usize, "bytes of names and shapes"));
        }
        Ok((name, key_ends))
    }
}
