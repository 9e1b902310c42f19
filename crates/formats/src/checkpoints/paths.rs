//! The paths of a checkpoint's files, and the name that it gets from them.

use std::collections::{BTreeMap, HashMap};

use super::{Checkpoint, FileView};

/// In a folder's name, a number after one of these changes from save to save.
const COUNTERS: &[&str] = &["checkpoint", "ckpt", "epoch", "iter", "iteration", "step", "steps"];
const SEPARATORS: [char; 3] = ['-', '_', '='];

/// The folder, empty at the top, and the name within it.
pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub(super) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// The path that a file in `folder` refers to as `relative`. `None` if it leaves that folder.
pub(super) fn resolve(folder: &str, relative: &str) -> Option<String> {
    let parts: Vec<&str> = relative.split('/').filter(|&part| part != ".").collect();
    let is_inside = !parts.is_empty() && parts.iter().all(|part| !matches!(*part, "" | ".."));
    is_inside.then(|| join(folder, &parts.join("/")))
}

/// `files` are sorted by path.
pub(super) fn find<'a>(files: &[FileView<'a>], path: &str) -> Option<FileView<'a>> {
    files.binary_search_by_key(&path, |file| file.path).ok().map(|at| files[at])
}

/// The files that `is_wanted`, folder by folder. It is given each file's name within its folder.
pub(super) fn by_folder<'a>(
    files: &[FileView<'a>],
    is_wanted: impl Fn(&str, &FileView) -> bool,
) -> BTreeMap<&'a str, Vec<FileView<'a>>> {
    let mut folders: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in files {
        let (folder, name) = split(file.path);
        // macOS writes a `._name` of attributes beside each file.
        if !name.starts_with("._") && is_wanted(name, file) {
            folders.entry(folder).or_default().push(*file);
        }
    }
    folders
}

/// Takes the step out of each name, unless that would make two names equal.
pub(super) fn drop_steps(checkpoints: &mut [Checkpoint]) {
    let short: Vec<String> = checkpoints.iter().map(|it| without_steps(&it.name)).collect();
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for name in &short {
        *uses.entry(name).or_default() += 1;
    }
    for (checkpoint, name) in checkpoints.iter_mut().zip(&short) {
        if uses[&**name] == 1 {
            checkpoint.name.clone_from(name);
        }
    }
}

fn without_steps(name: &str) -> String {
    let (folder, name) = split(name);
    let parts: Vec<String> = folder.split_terminator('/').map(without_step).collect();
    join(&parts.join("/"), name)
}

/// `global_step5` gives `global_step`, `epoch=1-step=20.ckpt` gives `epoch-step.ckpt`, and a number
/// alone gives `step`.
fn without_step(folder: &str) -> String {
    let (mut kept, mut rest) = (String::new(), folder);
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let after = rest[start..].trim_start_matches(|c: char| c.is_ascii_digit());
        let word = rest[..start].trim_end_matches(SEPARATORS);
        if COUNTERS.iter().any(|counter| word.to_ascii_lowercase().ends_with(counter)) {
            kept.push_str(word);
        } else if folder.len() == rest.len() && start == 0 && after.is_empty() {
            kept.push_str("step");
        } else {
            kept.push_str(&rest[..rest.len() - after.len()]);
        }
        rest = after;
    }
    kept + rest
}
