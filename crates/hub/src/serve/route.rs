//! What the method and path of a request ask for.

use axum::http::Method;
use percent_encoding::percent_decode_str;

use super::refusal::Refusal;
use crate::wire;

/// Below this lie the addresses to which uploads send their bytes. No model can be called `-`.
pub(super) const TRANSFERS: &str = "/api/-/uploads/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Models,
    WhoAmI,
    Metrics,
    CheckCard,
    Create,
    Read(String, Read),
    Write(String, Write),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Read {
    Refs,
    AuthCheck,
    Info { revision: String },
    Commits { revision: String },
    Paths { revision: String },
    Tree { revision: String, folder: String },
    File { revision: String, path: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Write {
    AuthCheck,
    Preupload { revision: String },
    XetToken,
    LfsBatch,
    Commit { revision: String },
    Tag { revision: String },
    Untag { tag: String },
    Branch { name: String },
}

impl Route {
    /// Its label in metrics, which must never hold a model's name.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Metrics => "metrics",
            Self::Read(_, Read::File { .. }) => "file",
            Self::Write(_, Write::Commit { .. }) => "commit",
            Self::CheckCard | Self::Create | Self::Write(..) => "write",
            Self::Models | Self::WhoAmI | Self::Read(..) => "read",
        }
    }

    fn methods(&self) -> &'static str {
        match self {
            Self::Write(_, Write::Untag { .. }) => "DELETE",
            Self::Write(_, Write::AuthCheck | Write::XetToken) => "GET,HEAD",
            Self::Read(_, Read::Paths { .. }) | Self::Write(..) => "POST",
            Self::CheckCard | Self::Create => "POST",
            Self::Models | Self::WhoAmI | Self::Metrics | Self::Read(..) => "GET,HEAD",
        }
    }
}

/// The possible interpretations of a request. There are one or two: `a/refs` may be a model, or the
/// refs of the model `a`.
pub(super) fn readings(method: &Method, path: &str) -> Result<Vec<Route>, Refusal> {
    let decode = |part| {
        let part = percent_decode_str(part).decode_utf8().ok();
        part.filter(|part| wire::is_plain_path(part))
    };
    let parts = path.strip_suffix('/').unwrap_or(path).split('/').skip(1);
    let parts = parts.map(decode).collect::<Option<Vec<_>>>().ok_or_else(Refusal::bad_path)?;
    let parts: Vec<&str> = parts.iter().map(|part| &**part).collect();
    let mut routes = match &parts[..] {
        [] | ["api", "models"] => vec![Route::Models],
        ["api", "whoami-v2"] => vec![Route::WhoAmI],
        ["api", "validate-yaml"] => vec![Route::CheckCard],
        ["api", "repos", "create"] => vec![Route::Create],
        ["metrics"] => vec![Route::Metrics],
        ["api", "models", rest @ ..] => by_name(rest, |model, rest| of_api(method, model, rest)),
        all => by_name(all, of_repo),
    };
    let first = routes.first().cloned().ok_or_else(Refusal::no_route)?;
    routes.retain(|route| route.methods().split(',').any(|allowed| allowed == method));
    match routes.is_empty() {
        true => Err(Refusal::wrong_method(first.methods(), first == Route::Models)),
        false => Ok(routes),
    }
}

fn by_name(parts: &[&str], read: impl Fn(String, &[&str]) -> Option<Route>) -> Vec<Route> {
    let read = |name_parts: usize| {
        let (model, rest) = parts.split_at_checked(name_parts)?;
        read(Some(model.join("/")).filter(|model| wire::is_repo_name(model))?, rest)
    };
    [2, 1].into_iter().filter_map(read).collect()
}

fn of_api(method: &Method, model: String, rest: &[&str]) -> Option<Route> {
    let revision = rest.get(1..).unwrap_or_default().join("/");
    Some(match rest {
        [] => Route::Read(model, Read::Info { revision: "main".into() }),
        ["refs"] => Route::Read(model, Read::Refs),
        ["auth-check"] => Route::Read(model, Read::AuthCheck),
        ["revision", _, ..] => Route::Read(model, Read::Info { revision }),
        ["commits", _, ..] => Route::Read(model, Read::Commits { revision }),
        ["paths-info", _, ..] => Route::Read(model, Read::Paths { revision }),
        ["tree", revision, folder @ ..] => Route::Read(
            model,
            Read::Tree { revision: (*revision).into(), folder: folder.join("/") },
        ),
        ["auth-check", "write"] => Route::Write(model, Write::AuthCheck),
        ["preupload", _, ..] => Route::Write(model, Write::Preupload { revision }),
        ["xet-write-token", _, ..] => Route::Write(model, Write::XetToken),
        ["commit", _, ..] => Route::Write(model, Write::Commit { revision }),
        ["branch", _, ..] => Route::Write(model, Write::Branch { name: revision }),
        ["tag", _, ..] if method == Method::DELETE => {
            Route::Write(model, Write::Untag { tag: revision })
        }
        ["tag", _, ..] => Route::Write(model, Write::Tag { revision }),
        _ => return None,
    })
}

fn of_repo(model: String, rest: &[&str]) -> Option<Route> {
    match rest {
        ["resolve", revision, path @ ..] if !path.is_empty() => {
            let file = Read::File { revision: (*revision).into(), path: path.join("/") };
            Some(Route::Read(model, file))
        }
        ["info", "lfs", "objects", "batch"] => {
            Some(Route::Write(model.strip_suffix(".git")?.into(), Write::LfsBatch))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_one_and_two_parts_are_both_tried() {
        let read = |path| readings(&Method::GET, path).ok().unwrap();
        let info = Route::Read("a/refs".into(), Read::Info { revision: "main".into() });
        assert_eq!(read("/api/models/a/refs"), [info, Route::Read("a".into(), Read::Refs)]);
        let file = Read::File { revision: "r/1".into(), path: "x/y z".into() };
        assert_eq!(read("/a/resolve/r%2F1/x/y%20z"), [Route::Read("a".into(), file)]);
    }
}
