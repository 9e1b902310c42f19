//! What a pickle describes, as inert data: a call is a record of what would be called.

/// A leaf, or a reference to a [`Node`]. Text is borrowed from the pickle.
#[derive(Debug, Clone, Copy)]
pub(super) enum Value<'a> {
    Int(i64),
    Text(&'a [u8]),
    Node(usize),
    /// Whatever cannot lead to a tensor or describe one: `None`, floats, bytes.
    Other,
}

#[derive(Debug)]
pub(super) enum Node<'a> {
    /// A class or function, by its name within its module.
    Global(&'a [u8]),
    /// A tuple, list or set.
    Sequence(Vec<Value<'a>>),
    /// A dictionary's keys and values in turn.
    Mapping(Vec<Value<'a>>),
    /// A reference to something outside the pickle.
    Persistent(Value<'a>),
    Object(Box<Object<'a>>),
}

/// The result of a call, and what was put into it afterwards.
#[derive(Debug)]
pub(super) struct Object<'a> {
    pub callee: Value<'a>,
    pub arguments: Value<'a>,
    pub state: Value<'a>,
    pub elements: Vec<Value<'a>>,
    /// Keys and values in turn.
    pub entries: Vec<Value<'a>>,
}

/// Nodes may be shared, and may form cycles.
pub(super) struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    pub root: Value<'a>,
}

impl<'a> Graph<'a> {
    pub fn node(&self, value: Value) -> Option<&Node<'a>> {
        match value {
            Value::Node(id) => self.nodes.get(id),
            _ => None,
        }
    }

    /// Empty for anything but a sequence.
    pub fn elements(&self, value: Value) -> &[Value<'a>] {
        match self.node(value) {
            Some(Node::Sequence(elements)) => elements,
            _ => &[],
        }
    }

    /// Empty for anything but a class or function.
    pub fn global_name(&self, value: Value) -> &'a [u8] {
        match self.node(value) {
            Some(Node::Global(name)) => name,
            _ => &[],
        }
    }
}
