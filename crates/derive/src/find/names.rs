//! What a tensor's name hints at. Names only order the guesses, and content decides.

fn number(part: &str) -> Option<u32> {
    part.trim_end_matches(['.', '/']).parse().ok()
}

fn parts(name: &str) -> impl Iterator<Item = &str> {
    name.split_inclusive(['.', '/'])
}

/// The parts that are numbers, which count layers and experts.
pub(super) fn numbers(name: &str) -> Vec<u32> {
    parts(name).filter_map(number).collect()
}

/// The name with other numbers in place of its own, and zeros where those run out.
pub(super) fn renumbered(name: &str, numbers: &[u32]) -> String {
    let mut numbers = numbers.iter();
    let mut renumbered = String::with_capacity(name.len());
    for part in parts(name) {
        if number(part).is_some() {
            renumbered += &numbers.next().unwrap_or(&0).to_string();
            renumbered += part.trim_start_matches(|letter| !matches!(letter, '.' | '/'));
        } else {
            renumbered += part;
        }
    }
    renumbered
}

/// How many words of the first name begin a word of the second, or are begun by one.
pub(super) fn likeness(first: &str, second: &str) -> usize {
    fn words(name: &str) -> impl Iterator<Item = &str> {
        name.split(|letter: char| !letter.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .take(32)
    }
    words(first).filter(|a| words(second).any(|b| a.starts_with(b) || b.starts_with(a))).count()
}

/// Whether two names differ by no more than a wrapper's prefix.
pub(super) fn are_same(first: &str, second: &str) -> bool {
    let wraps = |long: &str, short| {
        long.strip_suffix(short).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
    };
    wraps(first, second) || wraps(second, first)
}

/// If this is named like an adapter's first matrix, the name of its second.
pub(super) fn second_of_adapter(name: &str) -> Option<String> {
    let pairs = [("_A", "_B"), ("_a", "_b"), ("_down", "_up"), (".down", ".up")];
    pairs.iter().find_map(|(first, second)| {
        let (before, after) = name.rsplit_once(first)?;
        (after.is_empty() || after.starts_with('.')).then(|| [before, second, after].concat())
    })
}

/// What the names of a tensor's scales begin with: all but its last word.
pub(super) fn stem(name: &str) -> &str {
    name.trim_end_matches(char::is_alphanumeric)
}
