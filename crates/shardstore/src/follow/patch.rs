//! A verified change to one chunk, in a form that is small to keep and cannot fail to apply.

type Word = [u8; 4];

/// This many words are compared at once, which the compiler vectorises.
const BLOCK: usize = 32;
/// A larger patch gets no undo, since such a chunk will hardly ever return to its earlier value.
const MOST_UNDONE: usize = 16;

#[derive(Clone)]
pub(super) enum Patch {
    /// The words that differ, each with its number.
    Words(Vec<(u32, Word)>),
    Whole(Vec<u8>),
}

impl Patch {
    /// What turns `old` into `new`, which is as long. `None` if they are equal.
    pub fn between(old: &[u8], new: Vec<u8>) -> Option<Self> {
        let ((old_words, old_tail), (new_words, new_tail)) = (old.as_chunks(), new.as_chunks());
        if old_tail != new_tail {
            return Some(Self::Whole(new));
        }
        let (mut words, most) = (Vec::new(), new.len() / 2 / size_of::<(u32, Word)>());
        for (block, (old, new_block)) in
            old_words.chunks(BLOCK).zip(new_words.chunks(BLOCK)).enumerate()
        {
            let mut differing = differing(old, new_block);
            while differing != 0 {
                let at = differing.trailing_zeros() as usize;
                words.push(((block * BLOCK + at) as u32, new_block[at]));
                differing &= differing - 1;
            }
            if words.len() > most {
                return Some(Self::Whole(new));
            }
        }
        words.shrink_to_fit();
        (!words.is_empty()).then_some(Self::Words(words))
    }

    /// The memory that it takes.
    pub fn size(&self) -> u64 {
        match self {
            Self::Words(words) => size_of_val(&words[..]) as u64,
            Self::Whole(bytes) => bytes.len() as u64,
        }
    }

    /// The patch that reverses this one after it is applied to `bytes`. `None` unless this one is
    /// tiny.
    pub fn undo(&self, bytes: &[u8]) -> Option<Self> {
        let Self::Words(words) = self else { return None };
        let (all, _) = bytes.as_chunks::<4>();
        let old = words.iter().map(|&(at, _)| (at, all[at as usize]));
        (words.len() <= MOST_UNDONE).then(|| Self::Words(old.collect()))
    }

    pub fn apply(self, bytes: &mut [u8]) {
        match self {
            Self::Words(words) => {
                let (all, _) = bytes.as_chunks_mut();
                words.into_iter().for_each(|(at, word)| all[at as usize] = word);
            }
            Self::Whole(new) => bytes.copy_from_slice(&new),
        }
    }
}

/// One bit for each word that differs.
fn differing(old: &[Word], new: &[Word]) -> u32 {
    let bits = |old: &[Word], new: &[Word]| {
        let pairs = old.iter().zip(new).enumerate();
        pairs.fold(0, |bits, (at, (old, new))| {
            bits | u32::from(u32::from_ne_bytes(*old) != u32::from_ne_bytes(*new)) << at
        })
    };
    match (old.first_chunk::<BLOCK>(), new.first_chunk::<BLOCK>()) {
        // The same, but with a length that the compiler knows.
        (Some(old), Some(new)) => bits(old, new),
        _ => bits(old, new),
    }
}

#[cfg(test)]
mod tests {
    use shardstore_fixtures::noise;

    use super::*;

    #[test]
    fn any_change_at_any_length_is_applied_and_a_small_one_takes_little_room() {
        for (len, every) in (0..300).flat_map(|len| [1, 7, 101].map(|every| (len, every))) {
            let mut old = noise(1, len);
            let mut new = old.clone();
            new.iter_mut().rev().step_by(every).for_each(|byte| *byte ^= 1);
            assert!(Patch::between(&old, old.clone()).is_none());
            Patch::between(&old, new.clone()).into_iter().for_each(|it| it.apply(&mut old));
            assert_eq!(old, new);
        }
        let mut new = vec![0; 1 << 16];
        new[40_000] = 1;
        assert_eq!(Patch::between(&vec![0; 1 << 16], new).map(|it| it.size()), Some(8));
    }
}
