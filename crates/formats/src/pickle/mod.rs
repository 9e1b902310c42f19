//! Reads the opcodes of pickle protocols 1 to 5 into a [`Graph`]. Nothing is imported or called.

mod graph;

use std::collections::HashMap;

pub(crate) use self::graph::{Graph, Item, Object, Value};

use self::graph::{Node, ONE_TENSOR, Part};
use crate::defect::Defect;
use crate::limits;
use crate::source::number;

const PROTO: u8 = 0x80;
const STOP: u8 = b'.';

/// Reads the first pickle of `input`, which is under 4 GiB. If the input ends before the pickle
/// does, the defect's code is `truncated`.
pub(crate) fn parse(input: &[u8], most_opcodes: usize) -> Result<Graph<'_>, Defect> {
    if let [PROTO, protocol @ 6..=u8::MAX, ..] = input {
        return Err(Defect::not_understood(&format!("pickle protocol {protocol} is not known")));
    }
    let (stack, memo) = (Vec::with_capacity(ONE_TENSOR), Vec::with_capacity(ONE_TENSOR));
    let (marks, sparse_memo) = Default::default();
    let mut machine =
        Machine { input, at: 0, stack, marks, memo, sparse_memo, graph: Graph::new(input) };
    for _ in 0..most_opcodes {
        let at = machine.at;
        let outcome = match machine.unsigned(1).map(|opcode| opcode as u8) {
            Some(STOP) => match machine.pop() {
                Some(root) => {
                    (machine.graph.root, machine.graph.len) = (root, machine.at);
                    return Ok(machine.graph);
                }
                None => None,
            },
            opcode => opcode.and_then(|opcode| machine.step(opcode)),
        };
        if outcome.is_none() {
            return Err(match machine.at > input.len() {
                true => {
                    Defect::damage("truncated", &format!("the pickle is cut off at its byte {at}"))
                }
                false => Defect::malformed(&format!("the pickle is damaged at its byte {at}")),
            });
        }
        if machine.graph.node_count().max(machine.memo_len()) > limits::PICKLE_OBJECTS {
            return Err(over(limits::PICKLE_OBJECTS, "objects"));
        }
    }
    Err(over(most_opcodes, "opcodes"))
}

pub(crate) fn over(limit: usize, what: &str) -> Defect {
    Defect::not_understood(&format!("the pickle has over {limit} {what}"))
}

/// Each method returns `None` where Python's unpickler would fail too.
struct Machine<'a> {
    input: &'a [u8],
    /// Beyond the input once a read has run out of it.
    at: usize,
    stack: Vec<Value>,
    /// Heights of the stack, rising.
    marks: Vec<u32>,
    /// Python numbers the slots from 0 in order. Any others go to `sparse_memo`.
    memo: Vec<Value>,
    sparse_memo: HashMap<u64, Value>,
    graph: Graph<'a>,
}

impl<'a> Machine<'a> {
    /// Opcodes that change the stack or the memo without making a value.
    fn step(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            PROTO => _ = self.take(1)?,
            0x95 /* FRAME */ => _ = self.take(8)?,
            0x98 /* READONLY_BUFFER */ => {}
            b'(' /* MARK */ => self.marks.push(self.stack.len() as u32),
            b'0' /* POP */ => self.pop().map(drop).or_else(|| self.marks.pop().map(drop))?,
            b'1' /* POP_MARK */ => self.mark().map(|height| self.stack.truncate(height))?,
            b'p' /* PUT */ => self.decimal().and_then(|slot| self.remember(slot))?,
            b'q' /* BINPUT */ => self.unsigned(1).and_then(|slot| self.remember(slot))?,
            b'r' /* LONG_BINPUT */ => self.unsigned(4).and_then(|slot| self.remember(slot))?,
            0x94 /* MEMOIZE */ => self.remember(self.memo_len() as u64)?,
            b'a' /* APPEND */ => self.fill(self.below(1)?, false)?,
            b'e' | 0x90 /* APPENDS, ADDITEMS */ => self.mark().and_then(|at| self.fill(at, false))?,
            b's' /* SETITEM */ => self.fill(self.below(2)?, true)?,
            b'u' /* SETITEMS */ => self.mark().and_then(|height| self.fill(height, true))?,
            b'b' /* BUILD */ => {
                let new_state = self.pop()?;
                if let Some(Node::Object { state, .. }) = self.graph.node_mut(*self.stack.last()?) {
                    *state = new_state;
                }
            }
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(value);
            }
        }
        Some(())
    }

    /// Opcodes that yield a value that needs no new node.
    fn value(&mut self, opcode: u8) -> Option<Value> {
        Some(match opcode {
            b'N' | 0x97 /* NONE, NEXT_BUFFER */ => Value::NONE,
            b')' /* EMPTY_TUPLE */ => Value::EMPTY_TUPLE,
            b'F' | b'P' /* FLOAT, PERSID */ => self.line().and(Some(Value::NONE))?,
            b'G' /* BINFLOAT */ => self.take(8).and(Some(Value::NONE))?,
            0x82..=0x84 /* EXT1 to EXT4 */ => self.take(1 << (opcode - 0x82)).and(Some(Value::NONE))?,
            b'2' /* DUP */ => *self.stack.last()?,
            b'g' /* GET */ => self.decimal().and_then(|slot| self.recall(slot))?,
            b'h' /* BINGET */ => self.unsigned(1).and_then(|slot| self.recall(slot))?,
            b'j' /* LONG_BINGET */ => self.unsigned(4).and_then(|slot| self.recall(slot))?,
            _ => {
                let node = self.node(opcode)?;
                self.graph.add(node)
            }
        })
    }

    /// Opcodes that make a node.
    fn node(&mut self, opcode: u8) -> Option<Node> {
        Some(match opcode {
            0x88 /* NEWTRUE */ => Node::Int(1),
            0x89 /* NEWFALSE */ => Node::Int(0),
            b'K' /* BININT1 */ => Node::Int(self.unsigned(1)? as i64),
            b'M' /* BININT2 */ => Node::Int(self.unsigned(2)? as i64),
            b'J' /* BININT */ => self.take(4).map(|part| signed(self.bytes(part)))?,
            0x8a /* LONG1 */ => self.counted(1).map(|part| signed(self.bytes(part)))?,
            0x8b /* LONG4 */ => self.counted(4).map(|part| signed(self.bytes(part)))?,
            b'I' | b'L' /* INT, LONG */ => {
                self.text_line()?.trim_end_matches('L').parse().map_or(Node::Other, Node::Int)
            }
            0x8c | b'U' /* SHORT_BINUNICODE, SHORT_BINSTRING */ => Node::Text(self.counted(1)?),
            b'X' | b'T' /* BINUNICODE, BINSTRING */ => Node::Text(self.counted(4)?),
            0x8d /* BINUNICODE8 */ => Node::Text(self.counted(8)?),
            b'V' | b'S' /* UNICODE, STRING */ => Node::Text(self.line()?),
            b'C' /* SHORT_BINBYTES */ => Node::Bytes(self.counted(1)?),
            b'B' /* BINBYTES */ => Node::Bytes(self.counted(4)?),
            0x8e | 0x96 /* BINBYTES8, BYTEARRAY8 */ => Node::Bytes(self.counted(8)?),
            b']' | 0x8f /* EMPTY_LIST, EMPTY_SET */ => self.graph.container(false, &[]),
            b'}' /* EMPTY_DICT */ => self.graph.container(true, &[]),
            b't' | b'l' | 0x91 | b'd' /* TUPLE, LIST, FROZENSET, DICT */ => {
                self.mark().map(|height| self.collect(height, opcode == b'd'))?
            }
            0x85..=0x87 /* TUPLE1 to TUPLE3 */ => self.collect(self.below(opcode - 0x84)?, false),
            b'Q' /* BINPERSID */ => Node::Persistent(self.pop()?),
            b'c' /* GLOBAL */ => Node::Global(self.line().and_then(|_module| self.line())?),
            0x93 /* STACK_GLOBAL */ => {
                let mut text = || match self.pop().and_then(|value| self.graph.node_mut(value))? {
                    Node::Text(text) => Some(*text),
                    _ => None,
                };
                let (name, _module) = (text()?, text()?);
                Node::Global(name)
            }
            b'R' | 0x81 | 0x92 /* REDUCE, NEWOBJ, NEWOBJ_EX */ => {
                if opcode == 0x92 {
                    self.pop()?;
                }
                Node::Object { arguments: self.pop()?, callee: self.pop()?, state: Value::NONE }
            }
            b'i' | b'o' /* INST, OBJ */ => {
                if opcode == b'i' {
                    self.line().and_then(|_module| self.line())?;
                }
                let arguments = self.mark().map(|height| self.collect(height, false))?;
                let arguments = self.graph.add(arguments);
                Node::Object { callee: Value::NONE, arguments, state: Value::NONE }
            }
            _ => return None,
        })
    }

    fn memo_len(&self) -> usize {
        self.memo.len() + self.sparse_memo.len()
    }

    fn remember(&mut self, slot: u64) -> Option<()> {
        let value = *self.stack.last()?;
        if let Some(known) = self.memo.get_mut(slot as usize) {
            *known = value;
        } else if slot == self.memo.len() as u64 && self.sparse_memo.is_empty() {
            self.memo.push(value);
        } else {
            self.sparse_memo.insert(slot, value);
        }
        Some(())
    }

    fn recall(&self, slot: u64) -> Option<Value> {
        self.memo.get(slot as usize).or_else(|| self.sparse_memo.get(&slot)).copied()
    }

    /// Makes a container of the values above `height`.
    fn collect(&mut self, height: usize, is_mapping: bool) -> Node {
        self.graph.container(is_mapping, self.stack.drain(height..).as_slice())
    }

    /// Moves the values above `height` into the one below them.
    fn fill(&mut self, height: usize, are_entries: bool) -> Option<()> {
        let target = self.stack[height.checked_sub(1)?];
        let more = self.stack.drain(height..);
        let is_paired = !are_entries || more.len().is_multiple_of(2);
        is_paired.then(|| self.graph.extend(target, are_entries, more.as_slice()))
    }

    /// The height of the stack without its top `count` values, unless a mark is among them.
    fn below(&self, count: u8) -> Option<usize> {
        let floor = self.marks.last().map_or(0, |&height| height as usize);
        self.stack.len().checked_sub(count.into()).filter(|&height| height >= floor)
    }

    fn pop(&mut self) -> Option<Value> {
        self.below(1).and_then(|_| self.stack.pop())
    }

    fn mark(&mut self) -> Option<usize> {
        self.marks.pop().map(|height| height as usize)
    }

    fn take(&mut self, bytes: usize) -> Option<Part> {
        let start = self.at;
        self.at = start.saturating_add(bytes);
        (self.at <= self.input.len()).then_some(Part { start: start as u32, len: bytes as u32 })
    }

    fn bytes(&self, part: Part) -> &'a [u8] {
        part.of(self.input)
    }

    fn unsigned(&mut self, bytes: usize) -> Option<u64> {
        self.take(bytes).map(|part| number(self.bytes(part)))
    }

    /// Bytes that follow their own length.
    fn counted(&mut self, length_bytes: usize) -> Option<Part> {
        let length = self.unsigned(length_bytes)?;
        self.take(length.try_into().ok()?)
    }

    fn line(&mut self) -> Option<Part> {
        let rest = &self.input[self.at..];
        let line = self.take(rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len()));
        self.take(1).and(line)
    }

    fn text_line(&mut self) -> Option<&'a str> {
        self.line().and_then(|line| str::from_utf8(self.bytes(line)).ok())
    }

    fn decimal(&mut self) -> Option<u64> {
        self.text_line()?.parse().ok()
    }
}

/// Little-endian two's complement, of any length.
fn signed(bytes: &[u8]) -> Node {
    match bytes.len() as u32 {
        0 => Node::Int(0),
        width @ ..=8 => {
            let unused = 64 - 8 * width;
            Node::Int((number(bytes) << unused) as i64 >> unused)
        }
        _ => Node::Other,
    }
}
