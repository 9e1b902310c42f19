//! The server's pages, as HTML. tests/browser has them in a real browser.

use shardstore_fixtures::{Model, Tensor, write_file};

use super::served::Served;
use crate::sandbox::Sandbox;

const TABS: [&str; 7] = ["overview", "files", "tensors", "revisions", "tags", "compare", "drift"];

/// The status, and the page once it waits for nothing.
fn open(served: &Served, target: &str, token: &str) -> (u16, String) {
    let bearer = format!("Authorization: Bearer {token}");
    loop {
        let answer = served.ask("GET", target, &["Accept: text/html", &bearer]);
        assert!(answer.headers["content-security-policy"].starts_with("default-src 'none'"));
        let (status, page) = (answer.status, String::from_utf8(answer.bytes()).unwrap());
        if !page.contains("aria-busy=\"true\"") {
            let (_, body) = page.split_once("<body>").unwrap();
            return (status, body.rsplit_once("<script>").unwrap().0.replace("<wbr>", ""));
        }
    }
}

#[track_caller]
fn page(served: &Served, target: &str) -> String {
    let (status, page) = open(served, target, "none");
    assert_eq!(status, 200, "{page}");
    page
}

/// `model` with the tensors whose names hold `part` multiplied by `factor`.
fn scaled(model: &Model, part: &str, factor: f32) -> Model {
    model.map(|it| {
        let factor = if it.name.contains(part) { factor } else { 1.0 };
        Tensor::of_values(&it.name, "F32", &it.shape, it.values().into_iter().map(|it| it * factor))
    })
}

#[test]
fn drift_is_measured_from_the_first_revision_at_ten_points() {
    let (sandbox, first) = (Sandbox::new(), Model::new(1, 2, 8));
    for step in 0..12 {
        let model = scaled(&first, "layers.1.", 1.0 + step as f32 / 4.0);
        sandbox.commit(&model, "run", &format!("m --meta step={step}"));
    }
    let served = Served::start(&sandbox, "");
    let drift = page(&served, "/m/-/drift?old=step%3D0");
    for text in
        ["10 of 11 later revisions", "at step 1: 0.250", "at step 11: 2.75", "model.layers.1<"]
    {
        assert!(drift.contains(text), "{text}: {drift}");
    }
    assert!(!drift.contains("model.layers.0"));
    assert!(page(&served, "/m/-/drift?old=main&new=step%3D0").contains("Choose an earlier"));
}

#[test]
fn long_lists_come_a_page_at_a_time() {
    let (sandbox, mut model) = (Sandbox::new(), Model::new(1, 1, 8));
    model.tensors =
        Vec::from_iter((0..450).map(|at| Tensor::weights(&format!("h.{at}.w"), "F32", &[2], at)));
    sandbox.commit(&model, "a", "m --tag a");
    sandbox.commit(&scaled(&scaled(&model, "h.", 1.5), "h.321.", 3.0), "b", "m");
    let served = Served::start(&sandbox, "");
    let names = |target: &str| -> Vec<String> {
        let page = page(&served, target);
        page.split("<td class=\"name\">")
            .skip(1)
            .map(|it| it.split('<').next().unwrap().into())
            .collect()
    };
    assert_eq!(
        names("/m/-/tensors?page=3"),
        Vec::from_iter((400..450).map(|at| format!("h.{at}.w")))
    );
    assert_eq!(names("/m/-/tensors?q=H.4*9.").len(), 6);
    assert!(page(&served, "/m/-/tensors?page=4000000000").contains("ends on page 3"));
    let changed = names("/m/-/compare?old=a");
    assert_eq!((changed.len(), &*changed[0]), (100, "h.321.w"));
    assert_eq!(names("/m/-/compare?old=a&sort=name&page=2")[0], "h.100.w");
}

#[test]
fn the_front_page_is_for_browsers_and_its_saving_is_the_stores() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 2, 128));
    sandbox.commit(&model, "a", "org/m");
    let served = Served::start(&sandbox, "");
    assert!(page(&served, "/").contains("1 revision of 1 model"));
    let commit = sandbox.commit(&model.stepped(1.0, 2), "b", "org/m");
    let (front, stats) = (page(&served, "/"), sandbox.json("stats"));
    let shown: f64 =
        front.split_once(" % saved").unwrap().0.rsplit('>').next().unwrap().parse().unwrap();
    let saved =
        100.0 - 100.0 * stats["stored_bytes"].as_f64().unwrap() / stats["bytes"].as_f64().unwrap();
    assert!((shown - saved).abs() < 1.0, "{shown} and {saved}");
    assert_eq!(served.get("/").json()[0]["id"], "org/m");

    let id = commit["revision"].as_str().unwrap();
    let revision = page(&served, &format!("/org/m/commit/{id:.40}"));
    assert!(
        revision.contains("Coded against")
            && revision.contains(&format!("HF_ENDPOINT={}", served.url))
    );
    for target in [
        "/org/n",
        "/org/m/-/files?rev=absent",
        "/org/m/-/compare?old=../a",
        "/org/m/-/compare?old=./a@",
    ] {
        assert_eq!(open(&served, target, "none").0, 404, "{target}");
    }
}

#[test]
fn revisions_are_paged_and_a_tag_shows_its_moves() {
    let sandbox = Sandbox::new();
    for step in 1..=52 {
        write_file(&sandbox.path(&format!("run/checkpoint-{step}/notes")), step.to_string());
    }
    let folders = Vec::from_iter((1..=52).map(|step| format!("run/checkpoint-{step}")));
    sandbox.ok(&format!("commit --each {} m", folders.join(" ")));
    sandbox.ok("tag m@step=1 best");
    sandbox.ok("tag m@step=2 best --force");
    let served = Served::start(&sandbox, "");
    let [first, second] = [1, 2].map(|at| page(&served, &format!("/m/-/revisions?page={at}")));
    assert!(first.contains("step 3<") && !first.contains("step 2<") && first.contains("Next"));
    assert!(second.contains("step 2<") && !second.contains("step 3<") && !second.contains("Next"));

    let history = page(&served, "/m/-/tags?history=best");
    assert!(history.contains("Made for") && history.contains("What changed"), "{history}");
    assert_eq!(open(&served, "/m/-/tags?history=absent", "none").0, 404);
}

#[test]
fn users_text_stays_text() {
    let (sandbox, mut model) = (Sandbox::new(), Model::new(1, 1, 8));
    let odd = "<u>\u{202e}";
    model.tensors.push(Tensor::weights(&format!("{odd}.1.{odd}"), "F32", &[4], 1));
    write_file(&sandbox.path(&format!("a/{odd}")), "");
    sandbox.commit(
        &model,
        "a",
        &format!("m --tag a -m {odd} --meta {odd}={odd} --meta step={odd}"),
    );
    let card = "\u{feff}---\r\nlicense: mit\r\n---\r\n# My Model\r\n<script>alert(1)</script>\r\n\r\n\
        [a](javascript:alert(1)) [b](#my-model) [c](config.json) ![far](https://far.example/x.png) \
        ![near](./my%20plot.png) <img src=//far.example/y.png srcset=//far.example/z.png onerror=alert(1)>\
        <p style=\"background:url(//far.example)\" id=result aria-busy=\"true\">";
    write_file(&sandbox.path("b/README.md"), card);
    write_file(&sandbox.path("b/my plot.png"), "");
    sandbox.commit(&model.stepped(1.0, 2), "b", "m");
    let served = Served::start(&sandbox, "");
    for tab in TABS {
        let page = page(&served, &format!("/m/-/{tab}?rev=a&old=a&q=%3Cu%3E"));
        assert!(!page.contains("<u>") && !page.contains('\u{202e}'), "{page}");
    }
    let page = page(&served, "/m");
    for text in ["alert", "far.example", "style=", "<hr"] {
        assert!(!page.contains(text), "{text}: {page}");
    }
    for text in [
        "<h1 id=\"card-my-model\">",
        "href=\"#card-my-model\"",
        "/config.json\"",
        "/my%20plot.png\"",
    ] {
        assert!(page.contains(text), "{text}: {page}");
    }
}

#[test]
fn a_token_for_one_prefix_sees_nothing_of_another() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 2, 64));
    let hidden = sandbox.commit(&model, "a", "secret/base --tag v1");
    sandbox.commit(&model.stepped(1.0, 2), "b", "team/m --tag v1 --base secret/base");
    sandbox.commit(&model.stepped(1.0, 3), "c", "team/m");
    write_file(&sandbox.path("tokens"), "boss all read\nann some read team/\n");
    let served = Served::start(&sandbox, "--tokens tokens");
    assert_eq!(served.ask("GET", "/", &["Accept: text/html"]).status, 401);

    let id = &hidden["revision"].as_str().unwrap()[..12];
    let tabs = TABS.map(|tab| format!("/team/m/-/{tab}?rev=v1&old=v1"));
    for target in tabs.iter().map(String::as_str).chain(["/", "/?q=e", "/team/base"]) {
        // What the server has worked out for one reader must not reach another.
        open(&served, target, "all");
        let (_, page) = open(&served, target, "some");
        for text in ["secret", id, "saved", "tored", "Coded against", "2 models"] {
            assert!(!page.contains(text), "{text} in {target}: {page}");
        }
    }
    assert!(open(&served, "/team/m/-/files?rev=v1", "all").1.contains("secret/base"));

    let tabs = TABS.map(|tab| format!("/NAME/-/{tab}"));
    let others = ["/team/m/-/compare?old=NAME@v1", "/team/m/-/drift?old=v1&new=NAME@v1"];
    for target in tabs.iter().map(String::as_str).chain(others) {
        assert_eq!(open(&served, &target.replace("NAME", "secret/base"), "all").0, 200);
        let [hidden, absent] = ["secret/base", "secret/none"].map(|name| {
            let (status, page) = open(&served, &target.replace("NAME", name), "some");
            (status, page.replace(name, "NAME"))
        });
        assert_eq!((hidden.0, &hidden), (404, &absent));
    }
}
