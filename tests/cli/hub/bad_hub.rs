//! A Hub that misbehaves ends in the right files or a clear error, never in a wrong revision.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::mock::{
    COMMIT, MockHub, README_ID, Reply, Request, SHARD, assert_no_revision, sandbox_with_repo,
};
use crate::sandbox::Ran;

/// Asserts that the import gives the exact files, and gives the requests for [`SHARD`].
#[track_caller]
fn survives(tamper: impl Fn(&Request, &mut Reply) + Send + Sync + 'static) -> Vec<Request> {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::start(&sandbox, tamper);
    hub.import(&sandbox, "org/tiny").ends_with(0);
    sandbox.assert_checks_out("org/tiny", "repo");
    hub.take_requests().into_iter().filter(Request::is_for_shard).collect()
}

#[track_caller]
fn fails(code: &str, tamper: impl Fn(&Request, &mut Reply) + Send + Sync + 'static) -> Ran {
    let sandbox = sandbox_with_repo();
    let ran = MockHub::start(&sandbox, tamper).import(&sandbox, "org/tiny --json");
    assert_eq!(ran.json()["error"]["code"], code, "{}", ran.stderr);
    assert_no_revision(&sandbox);
    ran.says("hint: ")
}

/// The first byte that each request asked for.
fn starts(requests: &[Request]) -> Vec<usize> {
    let start = |range: &str| range["bytes=".len()..range.find('-').unwrap()].parse().unwrap();
    requests.iter().map(|it| start(&it.headers["range"])).collect()
}

#[test]
fn a_flipped_byte_is_fetched_again_and_then_refused() {
    let requests = survives(|request, reply| {
        if request.is_for_shard() && request.attempt == 0 {
            reply.body[5000] ^= 1;
        }
    });
    assert_eq!(starts(&requests), [0, 0]);
    for path in [SHARD, "README.md", "config.json"] {
        let flip = move |request: &Request, reply: &mut Reply| {
            if request.target.ends_with(path) {
                *reply.body.last_mut().unwrap() ^= 1;
            }
        };
        fails("hash_mismatch", flip).ends_with(1).says(path);
    }
}

#[test]
fn a_file_of_another_size_is_refused() {
    let pointer = |request: &Request, reply: &mut Reply| {
        if request.is_for_shard() {
            *reply = Reply::new(206, "version https://git-lfs.github.com/spec/v1\n")
                .with("Content-Range", "bytes 0-42/43");
        }
    };
    fails("hash_mismatch", pointer).says("it has 43 bytes");
}

#[test]
fn a_cut_stream_resumes_for_as_long_as_it_advances() {
    let requests = survives(|request, reply| reply.cut_at = request.is_for_shard().then_some(3000));
    assert_eq!(starts(&requests)[..3], [0, 3000, 6000]);
    assert!(requests.len() > 8);
}

#[test]
fn a_huge_file_is_asked_for_in_ranges_from_the_start() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::start(&sandbox, |request, reply| {
        if request.is_for_tree() {
            reply.edit_listing(|entries| {
                let shard = entries.iter_mut().find(|entry| entry["path"] == SHARD).unwrap();
                shard["lfs"]["size"] = 60_000_000_000u64.into();
            });
        }
    });
    hub.import(&sandbox, "org/tiny").ends_with(1).says("not 60000000000");
    let request = hub.take_requests().into_iter().find(Request::is_for_shard).unwrap();
    assert_eq!(request.headers["range"], "bytes=0-4294967295");
}

#[test]
fn short_ranges_are_joined() {
    let requests = survives(|request, reply| {
        if request.is_for_shard() && reply.body.len() > 3000 {
            let start = request.attempt * 3000;
            let range = format!("bytes {start}-{}/{}", start + 2999, start + reply.body.len());
            *reply = Reply::new(206, &reply.body[..3000]).with("Content-Range", range);
        }
    });
    assert_eq!(starts(&requests)[..3], [0, 3000, 6000]);
}

#[test]
fn a_silent_connection_is_made_again() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::start(&sandbox, |request, _| {
        while request.is_for_shard() && request.attempt == 0 {
            std::thread::park();
        }
    });
    Ran::of(hub.command(&sandbox, "org/tiny").env("HF_HUB_DOWNLOAD_TIMEOUT", "1")).ends_with(0);
    sandbox.assert_checks_out("org/tiny", "repo");
}

#[test]
fn an_ignored_or_wrong_range_starts_the_file_over() {
    for is_ignored in [true, false] {
        let whole = Mutex::new(Vec::new());
        let requests = survives(move |request, reply| match request.attempt {
            _ if !request.is_for_shard() => {}
            0 => (*whole.lock().unwrap(), reply.cut_at) = (reply.body.clone(), Some(3000)),
            _ if is_ignored => *reply = Reply::new(200, whole.lock().unwrap().clone()),
            1 => *reply = Reply::new(206, "wrong").with("Content-Range", "bytes 7-11/99999"),
            _ => {}
        });
        assert_eq!(starts(&requests), [0, 3000, 0][..if is_ignored { 2 } else { 3 }]);
    }
}

#[test]
fn a_rate_limit_is_waited_out() {
    for (name, value) in [("Retry-After", "1"), ("RateLimit", r#""api";r=0;t=1"#)] {
        let times = Arc::new(Mutex::new(Vec::new()));
        let log = times.clone();
        survives(move |request, reply| {
            if request.is_for_tree() {
                log.lock().unwrap().push(Instant::now());
                if request.attempt == 0 {
                    *reply = Reply::new(429, "").with(name, value);
                }
            }
        });
        let times = times.lock().unwrap();
        assert!(times[1] - times[0] >= Duration::from_secs(1));
    }
    let for_a_day = || Reply::new(429, "").with("Retry-After", "86400");
    fails("hub_unavailable", move |_, reply| *reply = for_a_day()).says("429");
}

#[test]
fn server_errors_are_retried_but_not_for_ever() {
    survives(|request, reply| {
        if request.attempt == 0 {
            *reply = Reply::new(503, "");
        }
    });
    let always = |request: &Request, reply: &mut Reply| {
        if request.is_for_shard() {
            *reply = Reply::new(502, "");
        }
    };
    fails("hub_unavailable", always).ends_with(2).says(SHARD).says("502");
}

/// Gives the listing in pages of four, with the link that `link_to` makes for the next one.
fn paged(link_to: fn(usize) -> Option<usize>) -> impl Fn(&Request, &mut Reply) {
    move |request, reply| {
        if request.is_for_tree() {
            let page = request.target.split_once("cursor=").map_or(0, |(_, n)| n.parse().unwrap());
            let mut left = 0;
            reply.edit_listing(|entries| {
                left = entries.len().saturating_sub(4 * page + 4);
                *entries = entries.chunks(4).nth(page).unwrap().to_vec();
            });
            if let Some(next) = link_to(page).filter(|_| left > 0) {
                let (host, route) = (&request.headers["host"], "api/models/org/tiny/tree");
                let url = format!("http://{host}/{route}/{COMMIT}?recursive=true&cursor={next}");
                reply.headers.push(("Link", format!(r#"</a>; rel="prev", <{url}>; rel="next""#)));
            }
        }
    }
}

#[test]
fn a_paged_listing_is_read_to_its_end() {
    survives(paged(|page| Some(page + 1)));
    fails("bad_answer", paged(|_| None)).says("it ends without");
    fails("bad_answer", paged(|_| Some(1))).says("loop");
}

#[test]
fn a_missing_or_gated_repo_is_named() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::honest(&sandbox);
    hub.import(&sandbox, "org/other").ends_with(2).says("no repo `org/other`").says("HF_TOKEN");
    hub.import(&sandbox, "org/tiny --revision v9").ends_with(2).says("no revision `v9`");
    assert!(!sandbox.path("store").exists());

    let gated = |request: &Request, reply: &mut Reply| {
        if request.is_for_tree() {
            reply.edit_listing(|entries| entries[2]["lfs"]["oid"] = "*".repeat(64).into());
        } else if request.target.contains("/resolve/") {
            *reply = Reply::new(403, "").with("X-Error-Code", "GatedRepo");
        }
    };
    fails("gated_repo", gated).ends_with(2).says("ask for access");
}

#[test]
fn a_listing_that_cannot_be_trusted_is_refused() {
    let with_entry = |entry: Value| {
        move |request: &Request, reply: &mut Reply| {
            if request.is_for_tree() {
                reply.edit_listing(|entries| entries.push(entry.clone()));
            }
        }
    };
    for path in ["../evil", "a/../../evil", "/evil", "a//b", ".git/config", "README.md"] {
        let entry = json!({ "type": "file", "path": path, "size": 6, "oid": README_ID });
        fails("bad_answer", with_entry(entry)).ends_with(2).says(path);
    }
    fails("bad_answer", |_, reply| reply.body = b"<html>Log in</html>".into()).says("JSON");
    fails("bad_answer", |_, reply| reply.body = br#"{"sha": "../x"}"#.into()).says("no commit");
}

#[test]
fn a_hash_that_the_listing_lacks_comes_from_the_redirect() {
    let hiding = |linked: bool| {
        move |request: &Request, reply: &mut Reply| {
            if request.is_for_tree() {
                reply.edit_listing(|entries| entries[0]["oid"] = "".into());
            } else if linked && request.target.ends_with("README.md") && request.attempt == 0 {
                *reply = Reply::new(302, "").with("X-Linked-Etag", format!("\"{README_ID}\""));
            }
        }
    };
    survives(hiding(true));
    fails("bad_answer", hiding(false)).says("no hash");
}

#[test]
fn the_token_stays_with_the_hub() {
    let sandbox = sandbox_with_repo();
    let storage = MockHub::honest(&sandbox);
    let port = storage.url.rsplit(':').next().unwrap().to_owned();
    let hub = MockHub::start(&sandbox, move |request, reply| {
        // A renamed repo first, then storage under another name or just on another port.
        let host = if request.is_for_shard() { "localhost" } else { "127.0.0.1" };
        let target = match request.target.starts_with("/renamed") {
            true if request.target.contains("/revision/") => return,
            true => format!("http://{host}:{port}{}", request.target),
            false => format!("/renamed{}", request.target),
        };
        *reply = Reply::new(307, "").with("Location", target);
    });
    Ran::of(hub.command(&sandbox, "org/tiny").env("HF_TOKEN", "hf_secret")).ends_with(0);
    sandbox.assert_checks_out("org/tiny", "repo");
    assert!(hub.take_requests().iter().all(|it| it.headers["authorization"] == "Bearer hf_secret"));
    let elsewhere = storage.take_requests();
    assert!(elsewhere.iter().any(Request::is_for_shard));
    assert!(!format!("{elsewhere:?}").contains("hf_secret"));
}

#[test]
fn a_refusal_prints_neither_the_token_nor_control_codes() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::start(&sandbox, |request, reply| {
        let echo = format!("bad\ttoken {}", request.headers["authorization"]);
        *reply = Reply::new(401, "").with("X-Error-Message", echo);
    });
    let ran = Ran::of(hub.command(&sandbox, "org/tiny --json").env("HF_TOKEN", "hf_secret"));
    let ran = ran.ends_with(2).says(r"bad\ttoken Bearer ***");
    assert!(!(ran.stdout + &ran.stderr).contains("hf_secret"));
}
