//! Leaves out each `model.sig` that the exported files would not match.

use std::io::Write;

use super::plan::{Made, Plan};
use crate::error::IoContext;
use crate::signing::{SIGNATURE_FILE, Statement, read_bundle};
use crate::{Result, Snapshot};

pub(super) fn drop_unfitting(snapshot: &Snapshot, plan: &mut Plan) -> Result<()> {
    let mut signatures = plan.copied.clone();
    signatures.retain(|file| file.path.rsplit('/').next() == Some(SIGNATURE_FILE));
    // A folder's signature covers those of the folders in it, so these are settled first.
    signatures.sort_by_key(|file| std::cmp::Reverse(file.path.len()));
    for signature in signatures {
        if !fits(snapshot, plan, &signature.path)? {
            plan.copied.retain(|file| file.path != signature.path);
            plan.left_out.push(signature.path.clone());
            plan.left_out.sort();
        }
    }
    Ok(())
}

fn fits(snapshot: &Snapshot, plan: &Plan, signature: &str) -> Result<bool> {
    let Some(statement) = Statement::unchecked(&read_bundle(snapshot, signature)?) else {
        return Ok(false);
    };
    let folder = &signature[..signature.len() - SIGNATURE_FILE.len()];
    let copied = plan.copied.iter().map(|file| (&file.path, file.size, None));
    let all = copied.chain(plan.made.iter().map(|made| (&made.path, made.size(), Some(made))));
    let mut files: Vec<(&str, u64, Option<&Made>)> = all
        .filter_map(|(path, size, made)| Some((path.strip_prefix(folder)?, size, made)))
        .collect();
    if statement.check_paths(files.iter().map(|&(path, ..)| path)).is_err() {
        return Ok(false);
    }
    files.retain(|(path, ..)| statement.covers(path));
    // Most exports change a shard's size, which spares reading it.
    let is_resized = |&(path, size, _): &(&str, u64, _)| {
        snapshot.revision().find_file(&format!("{folder}{path}")).is_some_and(|it| it.size != size)
    };
    if files.iter().any(is_resized) {
        return Ok(false);
    }
    let observer = snapshot.reader().storage().observer();
    observer.begin("checking model.sig", files.iter().map(|(_, size, _)| size).sum());
    for (path, _, made) in files {
        let read = |out: &mut dyn Write| match made {
            None => snapshot.read_file(&format!("{folder}{path}"), .., out),
            Some(made) => {
                out.write_all(&made.head).at("hash", path.as_ref())?;
                made.tensors.iter().try_for_each(|tensor| snapshot.read_tensor(tensor, .., out))
            }
        };
        if !statement.matches(path, read)? {
            return Ok(false);
        }
    }
    Ok(true)
}
