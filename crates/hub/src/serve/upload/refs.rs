//! Creates models, and creates and removes tags.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use shardstore::TagOptions;

use super::Writer;
use crate::serve::api;
use crate::serve::refusal::{Answer, Refusal};
use crate::serve::view::UPSTREAM_TAGS;
use crate::wire;

/// A model that is dropped from this list can still be uploaded to.
const MAX_EMPTY_MODELS: usize = 1000;

#[derive(Deserialize)]
pub(super) struct NewModel {
    name: String,
    organization: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    visibility: Option<String>,
    private: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct NewTag {
    tag: String,
}

pub(super) fn create(writer: &Writer, new: NewModel) -> Answer {
    if new.kind.is_some_and(|kind| kind != "model") {
        return Err(Refusal::bad_request("this server holds only models"));
    }
    let is_private = new.private == Some(true) || new.visibility.is_some_and(|it| it != "public");
    if is_private && writer.site.gate.is_open() {
        let message = "this server lets anyone read every model, so none can be private";
        return Err(Refusal::bad_request(message));
    }
    let namespace = new.organization.as_deref().or(writer.view.access().namespace());
    let model = format!("{}/{}", namespace.unwrap_or(writer.author), new.name);
    if !wire::is_repo_name(&model) {
        let message = format!("`{model}` must look like `org/name`, in ASCII and without spaces");
        return Err(Refusal::bad_request(message));
    }
    writer.check_model(&model)?;
    let url = format!("{}/{model}", writer.address());
    // Hold the model's lock, so that no commit happens between the check and adding the name to the
    // list.
    let _turn = writer.uploads.turns.of(&model).blocking_lock_owned();
    if writer.view.may_name(&model)
        || writer.uploads.is_empty_model(&model)
        || writer.is_upstreams(&model)
    {
        let answer = json!({ "error": format!("{model} exists already"), "url": url });
        return Ok((StatusCode::CONFLICT, api::json(&answer)).into_response());
    }
    let mut created = writer.uploads.created.lock();
    created.truncate(MAX_EMPTY_MODELS);
    created.push_front(model.clone());
    Ok(api::json(&json!({ "url": url, "name": model })))
}

pub(super) fn tag(writer: &Writer, model: &str, revision: &str, NewTag { tag }: NewTag) -> Answer {
    check_tag(&tag)?;
    let revision = writer.view.resolve(model, revision)?;
    let report = writer.view.store().tag(&revision, &tag, &TagOptions::default());
    match report.map_err(Refusal::of_writing)?.previous {
        Some(_) => Err(Refusal::new(StatusCode::CONFLICT, format!("{model}@{tag} exists already"))),
        None => Ok(api::json(&json!({}))),
    }
}

pub(super) fn untag(writer: &Writer, model: &str, tag: &str) -> Answer {
    check_tag(tag)?;
    writer.view.check(model)?;
    writer.view.store().untag(model, tag)?;
    Ok(api::json(&json!({})))
}

fn check_tag(tag: &str) -> Result<(), Refusal> {
    match tag == "main" || tag.starts_with(UPSTREAM_TAGS) {
        true => Err(Refusal::bad_request(format!(
            "the tag `{tag}` is reserved for the server's own use"
        ))),
        false => Ok(()),
    }
}

pub(super) fn branch(name: &str) -> Answer {
    match name {
        "main" => Err(Refusal::new(StatusCode::CONFLICT, "the branch `main` exists already")),
        _ => Err(no_branches()),
    }
}

pub(super) fn no_branches() -> Refusal {
    Refusal::bad_request(
        "a model here has only the branch `main`, and no pull requests; upload without a \
         revision, and name the result with `create_tag`",
    )
}
