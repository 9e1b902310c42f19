//! Reads the opcodes of pickle protocols 1 to 5 into a [`Graph`]. Nothing is imported or called.

use std::collections::HashMap;

use super::graph::{Graph, Node, Object, Value};
use super::zip::number;
use crate::defect::Defect;
use crate::limits;

const PROTO: u8 = 0x80;
const STOP: u8 = b'.';

pub(super) fn parse(pickle: &[u8]) -> Result<Graph<'_>, Defect> {
    if let [PROTO, protocol @ 6..=u8::MAX, ..] = pickle {
        return Err(Defect::not_understood(&format!("pickle protocol {protocol} is not known")));
    }
    let mut machine = Machine { input: pickle, ..Machine::default() };
    for _ in 0..limits::PICKLE_OPCODES {
        let at = pickle.len() - machine.input.len();
        let damaged = || Defect::malformed(&format!("the pickle is damaged at its byte {at}"));
        match *machine.input.split_off_first().ok_or_else(damaged)? {
            STOP => {
                let root = machine.pop().ok_or_else(damaged)?;
                return Ok(Graph { nodes: machine.nodes, root });
            }
            opcode => machine.step(opcode).ok_or_else(damaged)?,
        }
    }
    Err(Defect::not_understood(&format!("the pickle has over {} opcodes", limits::PICKLE_OPCODES)))
}

/// Each method returns `None` where Python's unpickler would fail too.
#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    stack: Vec<Value<'a>>,
    /// Heights of the stack, rising.
    marks: Vec<usize>,
    memo: HashMap<u64, Value<'a>>,
    nodes: Vec<Node<'a>>,
}

impl<'a> Machine<'a> {
    /// Opcodes that change the stack or the memo without making a value.
    fn step(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            PROTO => _ = self.take(1)?,
            0x95 /* FRAME */ => _ = self.take(8)?,
            0x98 /* READONLY_BUFFER */ => {}
            b'(' /* MARK */ => self.marks.push(self.stack.len()),
            b'0' /* POP */ => self.pop().map(drop).or_else(|| self.marks.pop().map(drop))?,
            b'1' /* POP_MARK */ => _ = self.pop_to_mark()?,
            b'p' /* PUT */ => self.decimal().and_then(|slot| self.remember(slot))?,
            b'q' /* BINPUT */ => self.unsigned(1).and_then(|slot| self.remember(slot))?,
            b'r' /* LONG_BINPUT */ => self.unsigned(4).and_then(|slot| self.remember(slot))?,
            0x94 /* MEMOIZE */ => self.remember(self.memo.len() as u64)?,
            b'a' /* APPEND */ => self.pop_many(1).and_then(|one| self.append(one))?,
            b'e' | 0x90 /* APPENDS, ADDITEMS */ => {
                self.pop_to_mark().and_then(|elements| self.append(elements))?;
            }
            b's' /* SETITEM */ => self.pop_many(2).and_then(|pair| self.insert(pair))?,
            b'u' /* SETITEMS */ => self.pop_to_mark().and_then(|pairs| self.insert(pairs))?,
            b'b' /* BUILD */ => {
                let state = self.pop()?;
                if let Some(Node::Object(object)) = self.top_node()? {
                    object.state = state;
                }
            }
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(value);
            }
        }
        Some(())
    }

    /// Opcodes that yield a leaf, or a value seen before.
    fn value(&mut self, opcode: u8) -> Option<Value<'a>> {
        Some(match opcode {
            b'N' | 0x97 /* NONE, NEXT_BUFFER */ => Value::Other,
            0x88 /* NEWTRUE */ => Value::Int(1),
            0x89 /* NEWFALSE */ => Value::Int(0),
            b'K' /* BININT1 */ => Value::Int(self.unsigned(1)? as i64),
            b'M' /* BININT2 */ => Value::Int(self.unsigned(2)? as i64),
            b'J' /* BININT */ => signed(self.take(4)?),
            0x8a /* LONG1 */ => signed(self.counted(1)?),
            0x8b /* LONG4 */ => signed(self.counted(4)?),
            b'I' | b'L' /* INT, LONG */ => {
                let digits = str::from_utf8(self.line()?).ok()?.trim_end_matches('L');
                digits.parse().map_or(Value::Other, Value::Int)
            }
            0x8c | b'U' /* SHORT_BINUNICODE, SHORT_BINSTRING */ => Value::Text(self.counted(1)?),
            b'X' | b'T' /* BINUNICODE, BINSTRING */ => Value::Text(self.counted(4)?),
            0x8d /* BINUNICODE8 */ => Value::Text(self.counted(8)?),
            b'V' | b'S' /* UNICODE, STRING */ => Value::Text(self.line()?),
            b'F' | b'P' /* FLOAT, PERSID */ => self.line().and(Some(Value::Other))?,
            b'G' /* BINFLOAT */ => self.take(8).and(Some(Value::Other))?,
            b'C' /* SHORT_BINBYTES */ => self.counted(1).and(Some(Value::Other))?,
            b'B' /* BINBYTES */ => self.counted(4).and(Some(Value::Other))?,
            0x8e | 0x96 /* BINBYTES8, BYTEARRAY8 */ => self.counted(8).and(Some(Value::Other))?,
            0x82..=0x84 /* EXT1, EXT2, EXT4 */ => {
                self.take(1 << (opcode - 0x82)).and(Some(Value::Other))?
            }
            b'2' /* DUP */ => *self.stack.last()?,
            b'g' /* GET */ => *self.decimal().and_then(|slot| self.memo.get(&slot))?,
            b'h' /* BINGET */ => *self.unsigned(1).and_then(|slot| self.memo.get(&slot))?,
            b'j' /* LONG_BINGET */ => *self.unsigned(4).and_then(|slot| self.memo.get(&slot))?,
            _ => {
                let node = self.node(opcode)?;
                self.add(node)
            }
        })
    }

    /// Opcodes that make a node.
    fn node(&mut self, opcode: u8) -> Option<Node<'a>> {
        Some(match opcode {
            b')' | b']' | 0x8f /* EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET */ => Node::Sequence(Vec::new()),
            b't' | b'l' | 0x91 /* TUPLE, LIST, FROZENSET */ => Node::Sequence(self.pop_to_mark()?),
            0x85..=0x87 /* TUPLE1 to TUPLE3 */ => Node::Sequence(self.pop_many((opcode - 0x84).into())?),
            b'}' /* EMPTY_DICT */ => Node::Mapping(Vec::new()),
            b'd' /* DICT */ => Node::Mapping(self.pop_to_mark()?),
            b'Q' /* BINPERSID */ => Node::Persistent(self.pop()?),
            b'c' /* GLOBAL */ => Node::Global(self.line().and_then(|_module| self.line())?),
            0x93 /* STACK_GLOBAL */ => match self.pop_many(2)?[..] {
                [Value::Text(_module), Value::Text(name)] => Node::Global(name),
                _ => return None,
            },
            b'R' | 0x81 | 0x92 /* REDUCE, NEWOBJ, NEWOBJ_EX */ => {
                let call = self.pop_many(if opcode == 0x92 { 3 } else { 2 })?;
                object(call[0], call[1])
            }
            b'i' | b'o' /* INST, OBJ */ => {
                if opcode == b'i' {
                    self.line().and_then(|_module| self.line())?;
                }
                let arguments = Node::Sequence(self.pop_to_mark()?);
                object(Value::Other, self.add(arguments))
            }
            _ => return None,
        })
    }

    fn add(&mut self, node: Node<'a>) -> Value<'a> {
        self.nodes.push(node);
        Value::Node(self.nodes.len() - 1)
    }

    fn remember(&mut self, slot: u64) -> Option<()> {
        self.memo.insert(slot, *self.stack.last()?);
        Some(())
    }

    fn append(&mut self, more: Vec<Value<'a>>) -> Option<()> {
        match self.top_node()? {
            Some(Node::Sequence(elements)) => elements.extend(more),
            Some(Node::Object(object)) => object.elements.extend(more),
            _ => {}
        }
        Some(())
    }

    fn insert(&mut self, pairs: Vec<Value<'a>>) -> Option<()> {
        match self.top_node()? {
            _ if !pairs.len().is_multiple_of(2) => return None,
            Some(Node::Mapping(entries)) => entries.extend(pairs),
            Some(Node::Object(object)) => object.entries.extend(pairs),
            _ => {}
        }
        Some(())
    }

    /// The inner `None` is for a leaf.
    fn top_node(&mut self) -> Option<Option<&mut Node<'a>>> {
        Some(match *self.stack.last()? {
            Value::Node(id) => Some(&mut self.nodes[id]),
            _ => None,
        })
    }

    fn floor(&self) -> usize {
        self.marks.last().copied().unwrap_or(0)
    }

    fn pop(&mut self) -> Option<Value<'a>> {
        if self.stack.len() > self.floor() { self.stack.pop() } else { None }
    }

    fn pop_many(&mut self, count: usize) -> Option<Vec<Value<'a>>> {
        let height = self.stack.len().checked_sub(count)?;
        (height >= self.floor()).then(|| self.stack.drain(height..).collect())
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Value<'a>>> {
        Some(self.stack.drain(self.marks.pop()?..).collect())
    }

    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.input.split_off(..bytes)
    }

    fn unsigned(&mut self, bytes: usize) -> Option<u64> {
        self.take(bytes).map(number)
    }

    /// Bytes that follow their own length.
    fn counted(&mut self, length_bytes: usize) -> Option<&'a [u8]> {
        let length = self.unsigned(length_bytes)?;
        self.take(length.try_into().ok()?)
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        let length = self.input.iter().position(|&byte| byte == b'\n')?;
        Some(&self.take(length + 1)?[..length])
    }

    fn decimal(&mut self) -> Option<u64> {
        str::from_utf8(self.line()?).ok()?.parse().ok()
    }
}

fn object<'a>(callee: Value<'a>, arguments: Value<'a>) -> Node<'a> {
    let (elements, entries) = Default::default();
    Node::Object(Box::new(Object { callee, arguments, state: Value::Other, elements, entries }))
}

/// Little-endian two's complement, of any length.
fn signed(bytes: &[u8]) -> Value<'_> {
    match bytes.len() as u32 {
        0 => Value::Int(0),
        width @ ..=8 => {
            let unused = 64 - 8 * width;
            Value::Int((number(bytes) << unused) as i64 >> unused)
        }
        _ => Value::Other,
    }
}
