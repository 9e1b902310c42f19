//! Where the keys for S3 come from. Every service that hands them out is a mock here.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use shardstore_fixtures::{Model, write_file};

use super::machine::Machine;
use super::mock::{Answer, Mock, empty_bucket, refusal};
use crate::sandbox::{Ran, Sandbox};

const FUTURE: &str = "2200-01-01T00:00:00Z";
const PAST: &str = "2000-01-01T00:00:00Z";

fn keys(id: &str, expiry: &str) -> String {
    let keys = json!({
        "Version": 1, "Code": "Success", "AccessKeyId": id, "SecretAccessKey": "secret",
        "Token": "token", "SessionToken": "token", "Expiration": expiry,
    });
    keys.to_string()
}

fn signer(request: &str) -> &str {
    request.split("Credential=").nth(1).map_or("nobody", |rest| rest.split('/').next().unwrap())
}

/// STS, SSO, a container's agent, the instance metadata service and an empty bucket.
fn services(request: &str) -> Answer {
    let role = |action: &str, id: &str| {
        let keys = format!(
            "<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>\
             <SessionToken>token</SessionToken><Expiration>{FUTURE}</Expiration>"
        );
        let result = format!("<{action}Result><Credentials>{keys}</Credentials></{action}Result>");
        format!("<{action}Response>{result}</{action}Response>")
    };
    let body = match request.split([' ', '?']).nth(1).unwrap() {
        "/" if request.contains("WebIdentityToken=web") => role("AssumeRoleWithWebIdentity", "WEB"),
        "/" => role("AssumeRole", &format!("ROLE-OF-{}", signer(request))),
        "/federation/credentials" if request.contains("bearer_token: sso") => {
            let keys = json!({
                "accessKeyId": "SSO", "secretAccessKey": "secret", "sessionToken": "token",
                "expiration": 7e12 as u64,
            });
            json!({ "roleCredentials": keys }).to_string()
        }
        "/container" if request.contains("authorization: pod") => keys("CONTAINER", FUTURE),
        "/latest/api/token" => {
            return ("200 OK\r\nx-aws-ec2-metadata-token-ttl-seconds: 600", "token".into());
        }
        "/latest/meta-data/iam/security-credentials/" => "role".into(),
        "/latest/meta-data/iam/security-credentials/role" => keys("INSTANCE", FUTURE),
        _ => return empty_bucket(request),
    };
    ("200 OK", body)
}

const CONFIG: &str = "
[profile plain]
aws_access_key_id = PLAIN
aws_secret_access_key = secret
[profile process]
credential_process = /bin/cat keys.json
[profile role]
role_arn = arn:aws:iam::1:role/lab
source_profile = process
[profile instance-role]
role_arn = arn:aws:iam::1:role/lab
credential_source = Ec2InstanceMetadata
[profile sso]
sso_start_url = https://lab.example
sso_region = us-east-1
sso_account_id = 1
sso_role_name = lab
[profile nowhere]
role_arn = arn:aws:iam::1:role/lab
source_profile = nowhere
[profile failing]
credential_process = echo the vault is sealed >&2; false
";

/// Even where a test switches the metadata service on, its address is the mock's.
fn machine_with_profiles(mock: &Mock) -> Sandbox {
    let mut machine = mock.machine();
    write_file(&machine.path("home/.aws/config"), CONFIG);
    write_file(&machine.path("keys.json"), keys("PROCESS", FUTURE));
    machine.variables.insert("AWS_EC2_METADATA_SERVICE_ENDPOINT", mock.endpoint.clone());
    machine.variables.insert("PATH", "/usr/bin:/bin".into());
    machine
}

#[test]
fn keys_come_from_wherever_the_aws_tools_find_them() {
    let mock = Mock::new(services);
    let machine = machine_with_profiles(&mock);
    write_file(&machine.path("web-token"), "web");
    // The cache is named by the SHA-1 of the profile's `sso_start_url`.
    write_file(
        &machine.path("home/.aws/sso/cache/19c81aa5ed059e3c6a8b00aa9bbca28fb861280e.json"),
        json!({ "accessToken": "sso", "expiresAt": FUTURE }).to_string(),
    );
    let (profile, instance) = ("AWS_PROFILE", ("AWS_EC2_METADATA_DISABLED", "false"));
    let own = [("AWS_ACCESS_KEY_ID", "OWN"), ("AWS_SECRET_ACCESS_KEY", "s"), (profile, "plain")];
    let web = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "web-token"),
        ("AWS_ROLE_ARN", "arn:aws:iam::1:role/a"),
        ("AWS_ENDPOINT_URL_STS", &mock.endpoint),
    ];
    let address = format!("{}/container", mock.endpoint);
    let container = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*address),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod"),
    ];
    for (variables, expected) in [
        (&own[..], "OWN"),
        (&[("AWS_SKIP_SIGNATURE", "true")], "nobody"),
        (&[(profile, "plain")], "PLAIN"),
        (&[(profile, "process")], "PROCESS"),
        (&[(profile, "role")], "ROLE-OF-PROCESS"),
        (&[(profile, "instance-role"), instance], "ROLE-OF-INSTANCE"),
        (&[(profile, "sso")], "SSO"),
        (&web, "WEB"),
        (&container, "CONTAINER"),
        (&[instance], "INSTANCE"),
        (&[instance, web[0]], "INSTANCE"),
    ] {
        Ran::of(machine.command("list").envs(variables.iter().copied())).says("there is no store");
        let heard = mock.take();
        let signers = heard.iter().filter(|it| it.starts_with("GET /b")).map(|it| signer(it));
        assert_eq!(BTreeSet::from_iter(signers), [expected].into());
    }
}

/// The first release asked for keys through the client for S3, and so with all its settings.
#[test]
fn the_clients_own_settings_hold_for_keys() {
    let mock = Mock::new(|request: &str| match request.contains("/latest/api/token") {
        true => ("403 Forbidden", String::new()),
        false => services(request),
    });
    let (machine, address) = (machine_with_profiles(&mock), format!("{}/container", mock.endpoint));
    let old_instance = [("AWS_EC2_METADATA_DISABLED", "false"), ("AWS_IMDSV1_FALLBACK", "true")];
    Ran::of(machine.command("list").envs(old_instance)).says("there is no store");
    assert!(mock.take().iter().any(|request| signer(request) == "INSTANCE"));

    let container = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*address),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod"),
        ("AWS_USER_AGENT", "our-lab"),
    ];
    Ran::of(machine.command("list").envs(container)).says("there is no store");
    assert!(
        mock.take().iter().any(|it| it.starts_with("GET /container") && it.contains("our-lab"))
    );
}

#[test]
fn a_source_that_gives_no_keys_is_named_and_no_other_is_tried() {
    let mock = Mock::new(services);
    let machine = machine_with_profiles(&mock);
    for (profile, cause) in [
        ("default", "no keys were found"),
        ("nowhere", "`nowhere` gave no keys"),
        ("failing", "the vault is sealed"),
        ("sso", "aws sso login"),
        ("instance-role", "its credential_source has none"),
    ] {
        Ran::of(machine.command("list").env("AWS_PROFILE", profile)).ends_with(2).says(cause);
        assert_eq!(mock.take(), [""; 0]);
    }
}

#[test]
fn keys_that_the_server_calls_expired_are_renewed_though_that_fails_at_first() {
    // The answer to a HEAD has no body to say why.
    for expired in [refusal("400 Bad", "ExpiredToken"), ("400 Bad", String::new())] {
        let (asked, answered) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let mock = Mock::new(move |request| match signer(request) {
            "nobody" => match asked.fetch_add(1, Ordering::Relaxed) {
                0 => ("200 OK", keys("OLD", FUTURE)),
                1..=3 => ("503 Busy", String::new()),
                _ => ("200 OK", keys("NEW", FUTURE)),
            },
            "OLD" if answered.fetch_add(1, Ordering::Relaxed) > 0 => expired.clone(),
            _ => empty_bucket(request),
        });
        let mut machine = mock.machine();
        machine.variables.insert("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock.endpoint.clone());
        machine.run("list").says("there is no store");
        assert_eq!(signer(mock.take().last().unwrap()), "NEW");
    }
}

#[test]
fn keys_that_cannot_be_renewed_serve_as_long_as_the_server_takes_them() {
    let asked = AtomicUsize::new(0);
    let mock = Mock::new(move |request| match signer(request) {
        "nobody" if asked.fetch_add(1, Ordering::Relaxed) == 0 => ("200 OK", keys("OLD", PAST)),
        "nobody" => ("503 Busy", String::new()),
        _ => {
            // The next renewal is due after a second.
            std::thread::sleep(std::time::Duration::from_millis(1100));
            empty_bucket(request)
        }
    });
    let mut machine = mock.machine();
    machine.variables.insert("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock.endpoint.clone());
    machine.run("list").says("there is no store");
    assert_eq!(
        Vec::from_iter(mock.take().iter().map(|it| signer(it))),
        ["nobody", "OLD", "nobody", "OLD"]
    );
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_profile_alone_is_enough_for_a_real_server() {
    let (machine, model) = (Machine::new(), Model::new(1, 1, 16));
    model.save(&machine.path("saved"), 2);
    let config =
        format!("[profile lab]\nregion = lab-1\nendpoint_url = {}\n", machine.proxy.endpoint);
    write_file(&machine.path("home/.aws/config"), config);
    let keys = "\u{feff}[lab]\r\naws_access_key_id = writer-key\r\nAWS_SECRET_ACCESS_KEY=writer-secret\r\n";
    write_file(&machine.path("home/.aws/credentials"), keys);
    let mut commit = machine.command("commit saved m");
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"] {
        commit.env_remove(name);
    }
    Ran::of(commit.env("AWS_PROFILE", "lab")).ends_with(0);
    machine.assert_checks_out("m", &model);
}
