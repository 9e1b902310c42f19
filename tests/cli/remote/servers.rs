//! Servers that differ from S3 at its best.

use shardstore_fixtures::{Model, write_file};

use super::machine::Machine;
use super::mock::{Answer, Mock, empty_bucket, refusal};
use crate::sandbox::{Ran, Sandbox};

fn machine_with_keys(mock: &Mock) -> Sandbox {
    let mut machine = mock.machine();
    machine.variables.insert("AWS_ACCESS_KEY_ID", "key".into());
    machine.variables.insert("AWS_SECRET_ACCESS_KEY", "secret".into());
    machine
}

#[test]
fn nothing_is_written_where_conditional_writes_are_ignored_or_refused() {
    for status in ["200 OK\r\nETag: \"1\"", "501 Not Implemented"] {
        let mock = Mock::new(move |request| match request.starts_with("PUT") {
            true => (status, String::new()),
            false => empty_bucket(request),
        });
        let machine = machine_with_keys(&mock);
        write_file(&machine.path("saved/notes.txt"), "a");
        for _ in 0..2 {
            let ran = machine.run("commit saved m --json").ends_with(2).says("If-None-Match");
            assert_eq!(ran.json()["error"]["code"], "no_conditional_writes");
        }
        let mut writes = mock.take().into_iter().filter(|it| it.starts_with("PUT"));
        assert!(writes.all(|it| it.starts_with("PUT /b/team/.incoming/probe ")));
    }
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_server_is_probed_once_from_each_machine() {
    let one = Machine::new();
    let probes = |machine: &Machine, seed| {
        machine.commit(&Model::new(seed, 1, 16), "m");
        machine.proxy.take().iter().filter(|it| it.is("PUT", "/probe")).count()
    };
    let two = one.other();
    assert_eq!([probes(&one, 1), probes(&one, 2), probes(&two, 3), probes(&two, 4)], [2, 0, 1, 0]);
}

#[test]
fn a_refusal_goes_by_its_status_and_not_by_what_its_text_quotes() {
    let quoting = ("403 Forbidden", "status code: 503: /latest/api/token".to_owned());
    let moved = ("301 Moved\r\nx-amz-bucket-region: eu-north-1", String::new());
    for (answer, code, cause) in [
        (quoting, "access_denied", "403 Forbidden"),
        (moved, "bucket", "the bucket is in eu-north-1"),
        (refusal("400 Bad", "ExpiredToken"), "access_denied", "ExpiredToken"),
        (refusal("404 Not Found", "NoSuchBucket"), "no_bucket", "does not exist"),
    ] {
        let mock = Mock::new(move |_| answer.clone());
        let ran = machine_with_keys(&mock).run("list --json").ends_with(2).says(cause);
        assert_eq!(ran.json()["error"]["code"], code);
        assert!(!ran.stdout.contains("private") && mock.take().len() == 1, "{}", ran.stdout);
    }
}

#[test]
fn google_and_azure_are_reached_with_their_own_variables() {
    let answer = |request: &str| -> Answer {
        match request {
            _ if request.contains("/denied/") => refusal("403 Forbidden", "AccessDenied"),
            _ if request.contains("comp=list") => {
                ("200 OK", "<EnumerationResults><Blobs></Blobs></EnumerationResults>".into())
            }
            _ => empty_bucket(request),
        }
    };
    let mock = Mock::new(answer);
    let mut machine = Sandbox::new();
    let account = serde_json::json!({
        "gcs_base_url": mock.endpoint, "disable_oauth": true,
        "client_email": "", "private_key": "", "private_key_id": "",
    });
    machine.variables.extend([
        ("GOOGLE_SERVICE_ACCOUNT_KEY", account.to_string()),
        ("GOOGLE_ALLOW_HTTP", "true".into()),
        ("AZURE_STORAGE_ENDPOINT", mock.endpoint.clone()),
        ("AZURE_STORAGE_ACCOUNT_NAME", "lab".into()),
        ("AZURE_STORAGE_ACCOUNT_KEY", "c2VjcmV0".into()),
        ("AZURE_ALLOW_HTTP", "true".into()),
    ]);
    for scheme in ["gs", "az"] {
        let list = |bucket| {
            Ran::of(&mut machine.command(&format!("list --store {scheme}://{bucket}/team")))
        };
        list("b").says("there is no store");
        list("denied").says("refused the credentials: AccessDenied");
    }
}
