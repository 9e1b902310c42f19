"""What the saves of one real run cost, when it is saved every step, every 20 and every 200."""

import shutil

from .. import adam_run, corpus, folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table


def run(session: Session) -> None:
    saves = corpus.build(session.corpus, "adam", adam_run.train)
    for steps in adam_run.SAVES.values():
        tool = session.shardstore()
        sources = {f"every-{steps.step}-{it}": saves / f"checkpoint-{it}" for it in steps}
        for item, source in sources.items():
            session.commit(tool, source, item)
        for item, source in sources.items():
            session.checkout(tool, folders.read(source), item)
        shutil.rmtree(tool.home)


def tables(samples: Samples) -> list[Table]:
    costs = Table(
        "A real run, by save interval",
        ["Saved every", "Later saves", "Stored", "CPU time to commit", "CPU time to check out"],
        f"{adam_run.MODEL} in F32 with AdamW, optimiser included. Means over the saves after the "
        "first. The growth of the store is a share of the files.",
    )
    for interval, steps in adam_run.SAVES.items():
        items = {f"every-{interval}-{it}" for it in steps[1:]}
        later = Samples(it for it in samples.where(suite="intervals") if it.item in items)
        commits, checkouts = later.where(action="commit"), later.where(action="checkout")
        times = (table.seconds(it.cpu_seconds / len(items)) for it in (commits, checkouts))
        costs.add(str(interval), str(len(items)), table.share(commits.share), *times)
    return [costs]
