//! Words: the little-endian numbers of 1, 2 or 4 bytes that the array codecs work on.

#[inline(always)]
pub(crate) fn load<const W: usize>(word: [u8; W]) -> u32 {
    match word[..] {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
        _ => unreachable!("a word has 1, 2 or 4 bytes"),
    }
}

/// The low `W` bytes of `value`.
#[inline(always)]
pub(crate) fn store<const W: usize>(value: u32) -> [u8; W] {
    let mut word = [0; W];
    word.copy_from_slice(&value.to_le_bytes()[..W]);
    word
}

/// A word without its sign.
#[inline(always)]
pub(crate) fn magnitude<const W: usize>(word: [u8; W]) -> u32 {
    load(word) & (u32::MAX >> (33 - 8 * W))
}

/// Calls a function that is generic over the word size. An `F64` is two words.
macro_rules! for_words {
    ($element:expr, $function:ident($($argument:expr),*)) => {
        match $element.width() {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            _ => $function::<4>($($argument),*),
        }
    };
}
pub(crate) use for_words;
