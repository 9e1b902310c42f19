//! What the path of a request asks for.

use percent_encoding::percent_decode_str;

use super::refusal::Refusal;
use crate::wire;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Route {
    Models,
    Refs { model: String },
    Info { model: String, revision: String },
    Tree { model: String, revision: String, folder: String },
    File { model: String, revision: String, path: String },
}

/// The ways to read `path`. There can be two, as `a/refs` is a model or the refs of `a`.
pub(super) fn readings(path: &str) -> Result<Vec<Route>, Refusal> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let decode = |part| {
        let part = percent_decode_str(part).decode_utf8().ok();
        part.filter(|part| wire::is_plain_path(part))
    };
    let parts: Option<Vec<_>> = path.split('/').skip(1).map(decode).collect();
    let parts = parts.ok_or_else(Refusal::bad_path)?;
    let parts: Vec<&str> = parts.iter().map(|part| &**part).collect();
    let (is_api, parts) = match &parts[..] {
        [] | ["api", "models"] => return Ok(vec![Route::Models]),
        ["api", "models", rest @ ..] => (true, rest),
        all => (false, all),
    };
    let read = |name_parts: usize| {
        let (model, rest) = parts.split_at_checked(name_parts)?;
        let model = Some(model.join("/")).filter(|model| wire::is_repo_name(model))?;
        Some(match (is_api, rest) {
            (true, []) => Route::Info { model, revision: "main".into() },
            (true, ["refs"]) => Route::Refs { model },
            (true, ["revision", revision @ ..]) if !revision.is_empty() => {
                Route::Info { model, revision: revision.join("/") }
            }
            (true, ["tree", revision, folder @ ..]) => {
                Route::Tree { model, revision: (*revision).into(), folder: folder.join("/") }
            }
            (false, ["resolve", revision, path @ ..]) if !path.is_empty() => {
                Route::File { model, revision: (*revision).into(), path: path.join("/") }
            }
            _ => return None,
        })
    };
    Ok([2, 1].into_iter().filter_map(read).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_one_and_two_parts_are_both_tried() {
        let info = Route::Info { model: "a/refs".into(), revision: "main".into() };
        let refs = Route::Refs { model: "a".into() };
        assert_eq!(readings("/api/models/a/refs").ok().unwrap(), [info, refs]);
        let file = Route::File { model: "a".into(), revision: "r/1".into(), path: "x/y z".into() };
        assert_eq!(readings("/a/resolve/r%2F1/x/y%20z").ok().unwrap(), [file]);
    }
}
