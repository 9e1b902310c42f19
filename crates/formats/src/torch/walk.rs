//! Finds the tensors in a pickle's graph, and names each by the path that leads to it.

use std::mem;

use super::graph::{Graph, Node, Object, Value};
use super::view::View;
use crate::defect::Defect;
use crate::limits;

/// Where a module keeps its parts. Left out, a pickled module has the names of its state dict.
const MODULE_FIELDS: [&[u8]; 3] = [b"_modules", b"_parameters", b"_buffers"];
/// The name of a tensor that was saved on its own.
const LONE_TENSOR: &str = "tensor";

/// In the order pickled. A tensor comes once for each container that holds it, and two paths may
/// be spelled alike.
pub(super) fn named_views<'a>(graph: &Graph<'a>) -> Result<Vec<(String, View<'a>)>, Defect> {
    let entered = vec![false; graph.nodes.len()];
    let mut walk = Walk { graph, entered, path: Vec::new(), found: Vec::new(), table_bytes: 0 };
    walk.visit(graph.root, 0)?;
    Ok(walk.found)
}

struct Walk<'g, 'a> {
    graph: &'g Graph<'a>,
    /// Each container is entered once, so cycles end and sharing cannot multiply the work.
    entered: Vec<bool>,
    path: Vec<Value<'a>>,
    found: Vec<(String, View<'a>)>,
    table_bytes: u64,
}

impl<'a> Walk<'_, 'a> {
    fn visit(&mut self, value: Value<'a>, depth: usize) -> Result<(), Defect> {
        let Value::Node(id) = value else {
            return Ok(());
        };
        if let Some(view) = self.as_view(value) {
            return self.record(view);
        }
        if mem::replace(&mut self.entered[id], true) {
            return Ok(());
        }
        if depth == limits::NESTING {
            return Err(over(limits::NESTING, "levels of nesting"));
        }
        match &self.graph.nodes[id] {
            Node::Sequence(elements) => self.visit_elements(elements, depth + 1),
            Node::Mapping(entries) => self.visit_entries(entries, depth + 1),
            Node::Object(object) => {
                self.visit(object.arguments, depth + 1)?;
                self.visit_elements(&object.elements, depth + 1)?;
                self.visit_entries(&object.entries, depth + 1)?;
                self.visit(object.state, depth + 1)
            }
            Node::Global(_) | Node::Persistent(_) => Ok(()),
        }
    }

    fn visit_elements(&mut self, elements: &[Value<'a>], depth: usize) -> Result<(), Defect> {
        (0..).zip(elements).try_for_each(|(at, &value)| self.descend(Value::Int(at), value, depth))
    }

    fn visit_entries(&mut self, entries: &[Value<'a>], depth: usize) -> Result<(), Defect> {
        (0..).zip(entries.as_chunks().0).try_for_each(|(at, &[key, value])| match key {
            Value::Text(field) if MODULE_FIELDS.contains(&field) => self.visit(value, depth),
            Value::Text(_) | Value::Int(_) => self.descend(key, value, depth),
            // An optimiser that was pickled whole has parameters as keys.
            _ => self.descend(Value::Int(at), value, depth),
        })
    }

    fn descend(&mut self, key: Value<'a>, value: Value<'a>, depth: usize) -> Result<(), Defect> {
        self.path.push(key);
        self.visit(value, depth)?;
        self.path.pop();
        Ok(())
    }

    fn as_view(&self, value: Value<'a>) -> Option<View<'a>> {
        let graph = self.graph;
        let Some((mut function, mut arguments)) = self.as_call(value) else {
            return View::of_storage(graph, value);
        };
        // A tensor may be wrapped as a subclass, as a parameter, and for a device.
        for _ in 0..4 {
            (function, arguments) = match (graph.global_name(function), graph.elements(arguments)) {
                (b"_rebuild_from_type" | b"_rebuild_from_type_v2", &[inner, _, arguments, ..]) => {
                    (inner, arguments)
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

    fn as_call(&self, value: Value) -> Option<(Value<'a>, Value<'a>)> {
        let Node::Object(object) = self.graph.node(value)? else {
            return None;
        };
        let Object { callee, arguments, .. } = **object;
        Some((callee, arguments))
    }

    fn record(&mut self, view: View<'a>) -> Result<(), Defect> {
        let name = self.spell_path()?;
        let rank = view.dense.as_ref().map_or(0, |dense| dense.shape.len());
        self.table_bytes += (name.len() + view.storage.len() + 8 * rank) as u64;
        if self.table_bytes > limits::TABLE_BYTES {
            return Err(over(limits::TABLE_BYTES as usize, "bytes of names and shapes"));
        }
        if self.found.len() == limits::TENSORS {
            return Err(over(limits::TENSORS, "tensors"));
        }
        self.found.push((name, view));
        Ok(())
    }

    fn spell_path(&self) -> Result<String, Defect> {
        let mut name = String::from(if self.path.is_empty() { LONE_TENSOR } else { "" });
        for (at, key) in self.path.iter().enumerate() {
            name.push_str(if at == 0 { "" } else { "." });
            match key {
                Value::Text(text) => name.push_str(&String::from_utf8_lossy(text)),
                Value::Int(number) => name.push_str(&number.to_string()),
                Value::Node(_) | Value::Other => {}
            }
            if name.len() > limits::NAME_BYTES {
                return Err(over(limits::NAME_BYTES, "bytes in one name"));
            }
        }
        Ok(name)
    }
}

fn over(limit: usize, what: &str) -> Defect {
    Defect::not_understood(&format!("the pickle has over {limit} {what}"))
}
