//! What a pickle describes, as inert data. A call is only recorded, and never made.
//!
//! The `.metadata` of a large save has tens of millions of objects. So a value takes 4 bytes and a
//! node 16, and containers keep their items in one shared array.

use std::collections::HashMap;

use crate::limits;

/// Room for the pickle of one tensor, of which a distributed save may have millions.
pub(super) const ONE_TENSOR: usize = 32;

/// A small natural number, or a reference to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Value(u32);

impl Value {
    pub const NONE: Self = Self(0);
    pub(super) const EMPTY_TUPLE: Self = Self(1);
    const IS_NUMBER: u32 = 1 << 31;

    /// Below [`Graph::node_count`]. `None` for a small number.
    pub fn node_id(self) -> Option<usize> {
        (self.0 & Self::IS_NUMBER == 0).then_some(self.0 as usize)
    }
}

/// What a [`Value`] stands for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Item<'g> {
    Int(i64),
    Text(&'g [u8]),
    Bytes(&'g [u8]),
    /// A tuple, list or set.
    Sequence(&'g [Value]),
    /// A dictionary's keys and values.
    Mapping(&'g [[Value; 2]]),
    /// A reference to something outside the pickle.
    Persistent(Value),
    Object(Object<'g>),
    /// Whatever cannot lead to a tensor, such as `None`, a float or a class.
    Other,
}

/// The result of a call, and what was put into it afterwards.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Object<'g> {
    /// The name of the class or function.
    pub callee: &'g [u8],
    pub arguments: Value,
    pub state: Value,
    pub elements: &'g [Value],
    pub entries: &'g [[Value; 2]],
}

/// A part of the pickle, or of the shared array of items.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Part {
    pub start: u32,
    pub len: u32,
}

impl Part {
    pub fn of<T>(self, whole: &[T]) -> &[T] {
        &whole[self.start as usize..][..self.len as usize]
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Node {
    Int(i64),
    Text(Part),
    Bytes(Part),
    /// A class or function, by its name within its module.
    Global(Part),
    Container {
        is_mapping: bool,
        items: Part,
    },
    /// A container that was filled in several steps, so that its items have an array of their own.
    Grown {
        is_mapping: bool,
        array: u32,
    },
    Persistent(Value),
    Object {
        callee: Value,
        arguments: Value,
        state: Value,
    },
    Other,
}

/// Nodes may be shared, and may form cycles.
pub(crate) struct Graph<'a> {
    pickle: &'a [u8],
    nodes: Vec<Node>,
    items: Vec<Value>,
    grown: Vec<Vec<Value>>,
    /// The elements and the entries of those objects that have any.
    filled: HashMap<Value, [Vec<Value>; 2]>,
    pub root: Value,
    /// The bytes that the pickle takes, up to its last opcode.
    pub len: usize,
}

impl<'a> Graph<'a> {
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn get(&self, value: Value) -> Item<'_> {
        let Some(id) = value.node_id() else {
            return Item::Int((value.0 & !Value::IS_NUMBER).into());
        };
        let container = |is_mapping, items| match is_mapping {
            true => Item::Mapping(<[Value]>::as_chunks(items).0),
            false => Item::Sequence(items),
        };
        match self.nodes[id] {
            Node::Int(number) => Item::Int(number),
            Node::Text(part) => Item::Text(part.of(self.pickle)),
            Node::Bytes(part) => Item::Bytes(part.of(self.pickle)),
            Node::Container { is_mapping, items } => container(is_mapping, items.of(&self.items)),
            Node::Grown { is_mapping, array } => container(is_mapping, &self.grown[array as usize]),
            Node::Persistent(id) => Item::Persistent(id),
            Node::Object { callee, arguments, state } => {
                let filled = self.filled.get(&value);
                let [elements, entries] = [0, 1].map(|at| filled.map_or(&[][..], |it| &it[at]));
                let (callee, entries) = (self.global_name(callee), entries.as_chunks().0);
                Item::Object(Object { callee, arguments, state, elements, entries })
            }
            Node::Global(_) | Node::Other => Item::Other,
        }
    }

    /// Empty for anything but a class or function.
    pub fn global_name(&self, value: Value) -> &[u8] {
        match value.node_id().map(|id| self.nodes[id]) {
            Some(Node::Global(name)) => name.of(self.pickle),
            _ => &[],
        }
    }

    /// Empty for anything but a sequence.
    pub fn elements(&self, value: Value) -> &[Value] {
        match self.get(value) {
            Item::Sequence(elements) => elements,
            _ => &[],
        }
    }

    /// The keys and values of any kind of dictionary, or the attributes of another object.
    pub fn entries(&self, value: Value) -> &[[Value; 2]] {
        match self.get(value) {
            Item::Mapping(entries) => entries,
            Item::Object(object) => match self.get(object.state) {
                Item::Mapping(attributes) if object.entries.is_empty() => attributes,
                _ => object.entries,
            },
            _ => &[],
        }
    }

    /// One of the [`entries`](Self::entries), or [`Value::NONE`].
    pub fn field(&self, value: Value, name: &str) -> Value {
        // The bound keeps a huge dictionary from being searched once for each reference to it.
        let mut entries = self.entries(value).iter().take(limits::FIELDS);
        let is_named = |key| matches!(self.get(key), Item::Text(key) if key == name.as_bytes());
        entries.find(|[key, _]| is_named(*key)).map_or(Value::NONE, |&[_, value]| value)
    }

    /// Text that is short enough to be a name.
    pub fn name(&self, value: Value) -> Option<&str> {
        match self.get(value) {
            Item::Text(text) if text.len() <= limits::NAME_BYTES => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    pub fn natural(&self, value: Value) -> Option<u64> {
        match self.get(value) {
            Item::Int(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// The numbers of a tuple, a list or a `torch.Size`, of which there is one for each dimension.
    pub fn shape(&self, mut value: Value) -> Option<Vec<u64>> {
        if let Item::Object(Object { callee: b"Size", arguments, .. }) = self.get(value) {
            value = *self.elements(arguments).first()?;
        }
        match self.get(value) {
            Item::Sequence(numbers) if numbers.len() <= limits::RANK => {
                numbers.iter().map(|&number| self.natural(number)).collect()
            }
            _ => None,
        }
    }

    /// Every reference to something outside the pickle, whether or not the root leads to it.
    pub fn persistent_ids(&self) -> impl Iterator<Item = Value> {
        self.nodes.iter().filter_map(|node| match *node {
            Node::Persistent(id) => Some(id),
            _ => None,
        })
    }

    pub(super) fn new(pickle: &'a [u8]) -> Self {
        let (mut nodes, items) = (Vec::with_capacity(ONE_TENSOR), Vec::with_capacity(ONE_TENSOR));
        nodes.extend([Node::Other, Node::Container { is_mapping: false, items: Part::default() }]);
        let (grown, filled) = Default::default();
        Self { pickle, nodes, items, grown, filled, root: Value::NONE, len: 0 }
    }

    pub(super) fn add(&mut self, node: Node) -> Value {
        if let Node::Int(number @ 0..0x8000_0000) = node {
            return Value(number as u32 | Value::IS_NUMBER);
        }
        self.nodes.push(node);
        Value(self.nodes.len() as u32 - 1)
    }

    pub(super) fn node_mut(&mut self, value: Value) -> Option<&mut Node> {
        value.node_id().map(|id| &mut self.nodes[id])
    }

    pub(super) fn container(&mut self, is_mapping: bool, items: &[Value]) -> Node {
        let part = Part { start: self.items.len() as u32, len: items.len() as u32 };
        self.items.extend_from_slice(items);
        Node::Container { is_mapping, items: part }
    }

    /// Adds elements, or keys and values in turn, if `target` can hold them.
    pub(super) fn extend(&mut self, target: Value, are_entries: bool, more: &[Value]) {
        let Some(id) = target.node_id().filter(|_| target != Value::EMPTY_TUPLE) else {
            return;
        };
        match self.nodes[id] {
            Node::Container { is_mapping, items } if is_mapping == are_entries => {
                self.nodes[id] = if items.len == 0 {
                    self.container(is_mapping, more)
                } else {
                    self.grown.push([items.of(&self.items), more].concat());
                    Node::Grown { is_mapping, array: self.grown.len() as u32 - 1 }
                };
            }
            Node::Grown { is_mapping, array } if is_mapping == are_entries => {
                self.grown[array as usize].extend_from_slice(more);
            }
            Node::Object { .. } => {
                self.filled.entry(target).or_default()[usize::from(are_entries)].extend(more);
            }
            _ => {}
        }
    }
}
