"""What 2 % of parity adds to a commit's time and to the store."""

import shutil

from .. import folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table

SHARES = ["0", "2%"]
SLOWDOWN_LIMIT = 1.15


def run(session: Session) -> None:
    sources = session.workload("finetune-bf16")
    for share in SHARES * session.repeats:
        tool = session.shardstore()
        tool.name = share
        tool.run("protect", "--parity", share)
        for source in sources:
            folders.warm(source)
            session.commit(tool, source, source.name)
        session.checkout(tool, folders.read(sources[-1]), sources[-1].name)
        shutil.rmtree(tool.home)


def tables(samples: Samples) -> list[Table]:
    costs = Table(
        "Parity",
        ["", "Without", "With 2 %", "Ratio", "Target", "More bytes"],
        "On `finetune-bf16`.",
    )
    for title, action, item in [
        ("First commit", "commit", "00-base"),
        ("Commit of the fine-tune", "commit", "01-tuned"),
        ("Checkout of the fine-tune", "checkout", "01-tuned"),
    ]:
        runs = samples.where(suite="parity", action=action, item=item)
        bare, protected = (runs.where(tool=share) for share in SHARES)
        ratio, is_commit = protected.seconds / bare.seconds, action == "commit"
        costs.add(
            title,
            table.seconds(bare.seconds),
            table.seconds(protected.seconds),
            f"{ratio:.2f}",
            table.at_most(ratio, SLOWDOWN_LIMIT if is_commit else None),
            f"{protected.growth / bare.growth - 1:.1%}" if is_commit else "",
        )
    return [costs]
