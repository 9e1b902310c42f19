//! Names with `/` in them, as folders.
//!
//! The tags `v1` and `v1/best` cannot both be nested, since `v1` is then a link and a folder. So every
//! name also has a flat spelling, `v1%2Fbest`, which is listed only where nesting fails.

const SLASH: &str = "%2F";

pub(crate) fn flat(name: &str) -> String {
    name.replace('/', SLASH)
}

pub(crate) fn from_flat(spelled: &str) -> String {
    spelled.replace(SLASH, "/")
}

/// The entries of the folder `prefix`, which is empty or ends in `/`, among sorted `paths`. Each is
/// its name, and whether it is a folder.
pub(crate) fn entries<'a, T>(
    paths: &'a [T],
    path_of: impl Fn(&T) -> &str,
    prefix: &str,
) -> Vec<(&'a str, bool)> {
    let first = paths.partition_point(|it| path_of(it) < prefix);
    let below = paths[first..].iter().map_while(|it| path_of(it).strip_prefix(prefix));
    let entry = |rest: &'a str| rest.split_once('/').map_or((rest, false), |it| (it.0, true));
    let mut entries = Vec::from_iter(below.map(entry));
    entries.dedup();
    entries
}

/// Whether any of the sorted `paths` lies below `prefix`, which ends in `/`.
pub(crate) fn has_folder<T>(paths: &[T], path_of: impl Fn(&T) -> &str, prefix: &str) -> bool {
    let first = paths.partition_point(|it| path_of(it) < prefix);
    paths.get(first).is_some_and(|it| path_of(it).starts_with(prefix))
}

/// The sorted paths for sorted `tags`: nested, but flat where another tag has a folder's name.
pub(crate) fn tag_paths(tags: &[String]) -> Vec<String> {
    let is_tag = |name: &str| tags.binary_search_by(|tag| tag.as_str().cmp(name)).is_ok();
    let path = |tag: &String| match tag.match_indices('/').any(|(end, _)| is_tag(&tag[..end])) {
        true => flat(tag),
        false => tag.clone(),
    };
    let mut paths = Vec::from_iter(tags.iter().map(path));
    paths.sort();
    paths
}
