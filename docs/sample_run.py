"""Trains a tiny Llama on random tokens, and saves run/checkpoint-100, -200 and -300.

The manual's examples use these folders. This needs `transformers[torch]`, and no GPU or network.
"""

import torch
from tokenizers import Tokenizer, models
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=512,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=2,
    tie_word_embeddings=True,
)
words = models.WordLevel({f"word{number}": number for number in range(512)}, "word0")
arguments = TrainingArguments(
    "run",
    max_steps=300,
    save_steps=100,
    learning_rate=1e-5,
    per_device_train_batch_size=1,
    use_cpu=True,
    report_to=[],
)
Trainer(
    LlamaForCausalLM(config),
    arguments,
    train_dataset=[{"input_ids": row, "labels": row} for row in torch.randint(512, (300, 16))],
    processing_class=PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), pad_token="word0"),
).train()
