//! A released binary and today's, on one store. `scripts/test-releases` runs these.

use crate::release::{Release, Stored, assert_whole, command, todays_binary};
use crate::sandbox::Ran;
use crate::store::write_more;

#[test]
#[ignore = "needs a released binary"]
fn a_release_keeps_its_store_after_todays_code_wrote_to_it() {
    let (release, old) = Release::built();
    let (sandbox, mut revisions) = (release.sandbox(), release.revisions());
    let run_old = |line: &str| Ran::of(&mut command(&sandbox, &old, line)).ends_with(0);
    write_more(&sandbox, &mut revisions);
    assert_whole(&sandbox, &old, &revisions);

    sandbox.ok("gc");
    revisions.push(Stored::of(&run_old("commit edited run --json").json(), "edited"));
    run_old("forget run@step=15");
    revisions.retain(|it| it.folder != "checkpoint-15");
    assert_eq!(run_old("gc --thorough --json").json()["removed_revisions"], 1);
    run_old("repair");
    assert_whole(&sandbox, &old, &revisions);
    assert_whole(&sandbox, todays_binary(), &revisions);
}
