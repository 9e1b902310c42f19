//! What a program may rely on in a command's outcome, as one fact a line.
//!
//! A promise is kept while every recorded fact is among today's. So additions pass, and removals
//! and changes do not.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::sandbox::Ran;

pub type Facts = BTreeSet<String>;

/// The fields that hold one of a fixed set of words. Other text may be reworded.
const WORDS: [&str; 5] = ["change", "code", "dtype", "reason", "severity"];

pub fn of_run(ran: &Ran) -> Facts {
    let status = ran.status.map_or("by a signal".into(), |status| format!("with {status}"));
    let mut facts = of_output(&ran.stdout);
    facts.insert(format!("exits {status}"));
    facts
}

pub fn of_output(text: &str) -> Facts {
    let mut facts = Facts::new();
    if let Ok(document) = serde_json::from_str(text) {
        add_json(&mut facts, "json", &document, false);
    } else if text.starts_with("HTTP/") {
        add_answer(&mut facts, text);
    } else if text.contains("\nUsage: ") {
        add_help(&mut facts, text);
    }
    facts
}

fn add_json(facts: &mut Facts, path: &str, value: &Value, is_exact: bool) {
    let is_word = WORDS.iter().any(|word| path.ends_with(&format!(".{word}")));
    let kind = match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                add_json(facts, &format!("{path}.{name}"), field, is_exact);
            }
            "an object".into()
        }
        Value::Array(items) => {
            items.iter().for_each(|item| add_json(facts, &format!("{path}[]"), item, is_exact));
            "an array".into()
        }
        Value::Null => "null".into(),
        Value::Bool(_) => value.to_string(),
        _ if is_exact || is_word => value.to_string(),
        Value::Number(number) if number.is_f64() => "a float".into(),
        Value::Number(_) => "an integer".into(),
        Value::String(text) if blake3::Hash::from_hex(text).is_ok() => "an id".into(),
        Value::String(text) if text.ends_with('Z') && text.parse::<jiff::Timestamp>().is_ok() => {
            "a time".into()
        }
        Value::String(_) => "text".into(),
    };
    facts.insert(format!("{path} is {kind}"));
}

/// Of what `curl --include` prints. The served store never changes, so values count too.
fn add_answer(facts: &mut Facts, text: &str) {
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap();
    facts.insert(format!("status {status}"));
    let is_json = head.contains("content-type: application/json");
    for (name, value) in head.lines().filter_map(|line| line.split_once(": ")) {
        let varies =
            ["date", "x-error-message"].contains(&name) || (is_json && name == "content-length");
        facts.insert(format!("header {name}: {}", if varies { "anything" } else { value }));
    }
    match serde_json::from_str(body) {
        Ok(document) if is_json => add_json(facts, "json", &document, status == "200"),
        _ => _ = facts.insert(format!("body {body:?}")),
    }
}

/// Of what `-h` prints: commands, flags, their short forms, defaults and values, and arguments.
fn add_help(facts: &mut Facts, text: &str) {
    // An entry begins near the margin, and its description may wrap.
    let mut entries: Vec<(&str, String)> = Vec::new();
    let mut heading = "";
    for line in text.lines().filter(|line| !line.is_empty()) {
        match line.len() - line.trim_start().len() {
            0 => heading = line,
            2 | 6 => entries.push((heading, line.trim().into())),
            _ => entries.last_mut().into_iter().for_each(|it| it.1 += &format!(" {}", line.trim())),
        }
    }
    let mut arguments = 0;
    for (heading, entry) in &entries {
        let form = entry.split("  ").next().unwrap();
        let words = Vec::from_iter(form.split([',', ' ']).filter(|word| !word.is_empty()));
        let name = match words.iter().position(|word| word.starts_with("--")) {
            Some(long) => {
                let name = format!("flag {}", words[long].trim_end_matches('.'));
                let has_value = words.get(long + 1).is_some_and(|word| word.starts_with('<'));
                facts.insert(format!("{name} takes {} value", if has_value { "a" } else { "no" }));
                facts.extend(words[..long].iter().map(|short| format!("{name} is also {short}")));
                name
            }
            None if *heading == "Arguments:" => {
                arguments += 1;
                facts.insert(format!("argument {arguments} exists"));
                format!("argument {arguments}")
            }
            None => {
                facts.insert(format!("command {} exists", words[0]));
                continue;
            }
        };
        let noted = |label: &str| Some(entry.split_once(label)?.1.split_once(']')?.0);
        // A default of several words is an explanation.
        if let Some(default) = noted("[default: ").filter(|default| !default.contains(' ')) {
            facts.insert(format!("{name} defaults to {default}"));
        }
        let values = noted("[possible values: ").into_iter().flat_map(|list| list.split(", "));
        facts.extend(values.map(|value| format!("{name} can be {value}")));
    }
}

/// A field that had no value may gain one.
pub fn still_holds(fact: &str, today: &Facts) -> bool {
    match fact.strip_suffix(" is null") {
        Some(path) => today.iter().any(|it| it.starts_with(&format!("{path} is "))),
        None => today.contains(fact),
    }
}

#[test]
fn additions_pass_and_removals_and_changes_do_not() {
    let is_kept = |then: &str, now: &str| {
        let today = of_output(now);
        of_output(then).iter().all(|fact| still_holds(fact, &today))
    };
    let report = r#"{"ok": true, "files": [{"size": 1, "base": null}]}"#;
    assert!(is_kept(report, r#"{"ok": true, "new": 0, "files": [{"size": 2, "base": "a"}]}"#));
    assert!(!is_kept(report, r#"{"ok": true, "files": [{"size": 1}]}"#));
    assert!(!is_kept(report, r#"{"ok": true, "files": [{"size": "1", "base": null}]}"#));

    let help = |options: &str| format!("About\n\nUsage: it\n\nOptions:\n{options}\n");
    let limit = "  -n, --limit <N>  How many [default:\n                   4]";
    assert!(is_kept(&help(limit), &help(&format!("      --all  All\n{limit}"))));
    for (old, new) in [("-n,", "   "), (" <N>", ""), ("4", "5"), ("--limit", "--most")] {
        assert!(!is_kept(&help(limit), &help(&limit.replace(old, new))), "{old}");
    }
}
