//! Finds the author for new revisions when the user has not named one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;

/// The first of `SHARDSTORE_AUTHOR`, git's author as `Name <address>`, and the login name.
pub(crate) fn from_variables(variables: &BTreeMap<String, OsString>) -> String {
    let given = |name: &str| {
        let value = variables.get(name).filter(|value| !value.is_empty())?;
        Some(value.to_string_lossy().into_owned())
    };
    let of_git = || {
        // Only git knows all its files, with their conditional includes.
        let keys = r"^(user|author)\.(name|email)$";
        let config = output_of(variables, "git", &["config", "--null", "--get-regexp", keys]);
        let config = config.unwrap_or_default();
        let config: BTreeMap<_, _> =
            config.split('\0').filter_map(|it| it.split_once('\n')).collect();
        let set =
            |key: String| config.get(&*key).filter(|it| !it.is_empty()).map(|it| it.to_string());
        let field = |variable: &str, key: &str| {
            (given(variable).or_else(|| set(format!("author.{key}"))))
                .or_else(|| set(format!("user.{key}")))
        };
        match (field("GIT_AUTHOR_NAME", "name"), field("GIT_AUTHOR_EMAIL", "email")) {
            (Some(name), Some(address)) => Some(format!("{name} <{address}>")),
            (name, address) => name.or(address),
        }
    };
    (given("SHARDSTORE_AUTHOR").or_else(of_git))
        .or_else(|| given("USER").or_else(|| given("LOGNAME")))
        // Containers often set neither variable.
        .or_else(|| Some(output_of(variables, "id", &["-un"])?.trim().to_owned()))
        .unwrap_or_default()
}

/// Runs a program from the `PATH` among `variables`, with only those as its environment.
fn output_of(
    variables: &BTreeMap<String, OsString>,
    program: &str,
    args: &[&str],
) -> Option<String> {
    // Relative entries are skipped, since one could find a program in a model's folder. A full path
    // also lets the child start without a fork, which may fail in a process that has a model in
    // memory.
    let folders = std::env::split_paths(variables.get("PATH")?).filter(|it| it.is_absolute());
    let program = folders.map(|folder| folder.join(program)).find(|path| path.is_file())?;
    let output = Command::new(program).args(args).env_clear().envs(variables).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
