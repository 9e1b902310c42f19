//! Hashes a file as a statement does: whole, or in consecutive parts.

use std::io::{self, Write};

use sha2::{Digest, Sha256};

#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    Sha256,
    Blake3,
}

/// The digest of a file's bytes from `start` to the next part, or to the file's end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Part {
    pub start: u64,
    pub digest: [u8; 32],
}

enum State {
    Sha256(Sha256),
    Blake3(Box<blake3::Hasher>),
}

pub(super) struct PartHasher {
    state: State,
    /// Where the parts after the current one start, the last first.
    cuts: Vec<u64>,
    start: u64,
    position: u64,
    done: Vec<Part>,
}

impl PartHasher {
    /// Cuts the file where `parts` do, which are in order.
    pub fn like(algorithm: Algorithm, parts: &[Part]) -> Self {
        let state = match algorithm {
            Algorithm::Sha256 => State::Sha256(Sha256::new()),
            Algorithm::Blake3 => State::Blake3(Box::default()),
        };
        let cuts = parts.iter().skip(1).rev().map(|part| part.start).collect();
        Self { state, cuts, start: 0, position: 0, done: Vec::new() }
    }

    pub fn finish(mut self) -> Vec<Part> {
        self.end_part();
        self.done
    }

    fn end_part(&mut self) {
        let digest = match &mut self.state {
            State::Sha256(hasher) => std::mem::take(hasher).finalize().into(),
            State::Blake3(hasher) => std::mem::take(hasher).finalize().into(),
        };
        let start = std::mem::replace(&mut self.start, self.position);
        self.done.push(Part { start, digest });
    }
}

impl Write for PartHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.cuts.pop_if(|cut| *cut == self.position).is_some() {
            self.end_part();
        }
        let room = self.cuts.last().map_or(u64::MAX, |cut| cut - self.position);
        let bytes = &bytes[..room.min(bytes.len() as u64) as usize];
        match &mut self.state {
            State::Sha256(hasher) => hasher.update(bytes),
            State::Blake3(hasher) => _ = hasher.update(bytes),
        }
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
