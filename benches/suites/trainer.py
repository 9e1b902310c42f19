"""A real training run, optimiser included. Only sizes are reported."""

import shutil
from pathlib import Path

from .. import corpus, folders, table
from ..samples import Samples
from ..session import Session
from ..table import Table
from ..tools import COMPARED

STEPS, SAVE_STEPS, BATCH, LENGTH, LEARNING_RATE = 40, 10, 2, 128, 2e-5


def train(out: Path) -> None:
    # Imported here, as these take seconds to load and no default suite needs them.
    from pydoc_data.topics import topics

    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments
    from transformers.trainer_callback import PrinterCallback

    base = corpus.download(corpus.BASE)
    text = "\n".join(topics.values())
    tokens = AutoTokenizer.from_pretrained(base)(text, verbose=False)["input_ids"]
    rows = torch.tensor(tokens[: STEPS * BATCH * LENGTH]).view(-1, LENGTH)
    arguments = TrainingArguments(
        str(out),
        max_steps=STEPS,
        save_steps=SAVE_STEPS,
        per_device_train_batch_size=BATCH,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        disable_tqdm=True,
        report_to=[],
    )
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    data = torch.utils.data.StackDataset(input_ids=rows, labels=rows)  # type: ignore[arg-type]
    trainer = Trainer(model, arguments, train_dataset=data)
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def run(session: Session) -> None:
    whole = session.workload("trainer", train)
    weights = [session.scratch / "weights" / source.name for source in whole]
    for source, copy in zip(whole, weights, strict=True):
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("optimizer.pt"))
    for action, sources in [("whole", whole), ("weights", weights)]:
        for tool in [session.shardstore(), *session.peers()]:
            for source in sources:
                session.commit(tool, source, source.name, action)
            session.checkout(tool, folders.read(sources[-1]), sources[-1].name)
            shutil.rmtree(tool.home)


def tables(samples: Samples) -> list[Table]:
    sizes = Table(
        "A real training run",
        ["", "Files", *COMPARED],
        f"SmolLM2-135M in F32 under the transformers Trainer: AdamW at a constant {LEARNING_RATE}, "
        f"{STEPS} steps of {BATCH * LENGTH} tokens of Python's reference manual, saved every "
        f"{SAVE_STEPS}. Growth of the whole store, as a share of the files. The optimiser's is the "
        "difference between a store with `optimizer.pt` and one without.",
    )
    runs = samples.where(suite="trainer")
    for title, saves in [("First save", runs.by_item()[0]), ("Later saves", runs.after_first())]:
        whole, weights = saves.where(action="whole"), saves.where(action="weights")
        parts = [
            ("weights", weights, Samples()),
            ("optimiser", whole, weights),
            ("all", whole, Samples()),
        ]
        for part, counted, less in parts:
            size = counted.bytes - less.bytes
            grown = [counted.where(tool=it).growth - less.where(tool=it).growth for it in COMPARED]
            sizes.add(
                f"{title}, {part}", table.size(size), *(table.share(it / size) for it in grown)
            )
    return [sizes]
