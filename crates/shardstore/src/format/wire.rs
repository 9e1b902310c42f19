//! Numbers, strings and checksums, as the binary structures spell them.

use crate::Id;

const SEAL_LEN: usize = 16;

pub(crate) trait Put {
    fn put_number(&mut self, number: u64);
    fn put_text(&mut self, text: &str);

    /// What a segment and a tensor map both say of a tensor.
    fn put_tensor(&mut self, name: &str, dtype: &str, shape: &[u64], aliases: &[String]) {
        self.put_text(name);
        self.put_text(dtype);
        self.put_number(shape.len() as u64);
        shape.iter().for_each(|&extent| self.put_number(extent));
        self.put_number(aliases.len() as u64);
        aliases.iter().for_each(|alias| self.put_text(alias));
    }
}

impl Put for Vec<u8> {
    fn put_number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn put_text(&mut self, text: &str) {
        self.put_number(text.len() as u64);
        self.extend(text.as_bytes());
    }
}

/// The bytes that are still to be read. Each read gives `None` where they do not hold the value.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl Cursor<'_> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.array().map(|[byte]| byte)
    }

    pub fn id(&mut self) -> Option<Id> {
        self.array().map(Id)
    }

    /// Only the shortest encoding is accepted, so a value's stored length follows from the value.
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            let bits = u64::from(byte & 0x7f);
            if (bits << shift) >> shift != bits || (byte == 0 && shift > 0) {
                return None;
            }
            number |= bits << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    pub fn small_number(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    pub fn text(&mut self) -> Option<String> {
        let len = self.small_number()?;
        let (head, rest) = self.0.split_at_checked(len as usize)?;
        self.0 = rest;
        String::from_utf8(head.to_vec()).ok()
    }

    /// A count of at most `limit`, then that many values.
    pub fn counted<T>(&mut self, limit: u32, read: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.small_number().filter(|&count| count <= limit)?;
        (0..count).map(|_| read(self)).collect()
    }

    /// Values up to the end of the bytes.
    pub fn rest<T>(mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| read(&mut self))).collect()
    }
}

/// Appends a checksum that also binds the bytes to their `key`.
pub(crate) fn seal(key: &str, mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(checksum(key, &bytes));
    bytes
}

pub(crate) fn unseal<'a>(key: &str, sealed: &'a [u8]) -> Option<&'a [u8]> {
    let (bytes, sum) = sealed.split_last_chunk()?;
    (checksum(key, bytes) == *sum).then_some(bytes)
}

fn checksum(key: &str, bytes: &[u8]) -> [u8; SEAL_LEN] {
    let mut sum = [0; SEAL_LEN];
    blake3::Hasher::new().update(key.as_bytes()).update(bytes).finalize_xof().fill(&mut sum);
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_exactly_one_spelling() {
        for number in [0, 127, 128, 1 << 35, u64::MAX] {
            let mut bytes = Vec::new();
            bytes.put_number(number);
            assert_eq!(Cursor(&bytes).number(), Some(number));
        }
        let overflowing = [[0xff; 9].as_slice(), &[2]].concat();
        for bad in [&[0x80][..], &[0x80, 0], &[0xff; 11], &overflowing] {
            assert_eq!(Cursor(bad).number(), None);
        }
    }
}
