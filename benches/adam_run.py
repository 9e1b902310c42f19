"""A real AdamW run under the transformers Trainer, saved at intervals of 1, 20 and 200 steps."""

from pathlib import Path
from typing import Any

from . import corpus

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, LENGTH, LEARNING_RATE, WEIGHT_DECAY = 2, 64, 5e-5, 0.01
PLANNED_STEPS = 1000
"""The learning rate falls towards 0 at this step. The run ends at its last save, well before."""
SAVES = {1: range(589, 601), 20: range(500, 601, 20), 200: range(200, 601, 200)}
"""The steps that are saved, by interval."""


def train(out: Path) -> None:
    # Imported here, as these take seconds to load and no default suite needs them.
    from pydoc_data.topics import topics

    import torch
    import transformers

    saved = {step for steps in SAVES.values() for step in steps}

    class Saves(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_save = state.global_step in saved
            control.should_training_stop = state.global_step == max(saved)

    torch.set_num_threads(1)
    transformers.set_seed(0)
    base = corpus.download(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokens = tokenizer(" ".join(topics.values()), verbose=False)["input_ids"]
    rows = [{"input_ids": tokens[at : at + LENGTH]} for at in range(0, len(tokens), LENGTH)][:-1]
    arguments = transformers.TrainingArguments(
        str(out),
        max_steps=PLANNED_STEPS,
        save_strategy="no",
        per_device_train_batch_size=BATCH,
        learning_rate=LEARNING_RATE,
        weight_decay=WEIGHT_DECAY,
        logging_steps=100,
        disable_tqdm=True,
        report_to=[],
    )
    transformers.Trainer(
        transformers.AutoModelForMaskedLM.from_pretrained(base, dtype=torch.float32),
        arguments,
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer),
        train_dataset=rows,
        callbacks=[Saves()],
    ).train()
