"""Trains a tiny Llama on arithmetic, from scratch, and writes checkpoints for a sweep to watch.

python examples/tiny_training.py ckpts [STEPS] [EVERY]
"""

import random
import string
import sys
from pathlib import Path

from evalfleet import Options, Sample, Task

PAIRS = random.Random(0).sample([(a, b) for a in range(10, 100) for b in range(10, 100)], 8100)
HELD_OUT, TRAINED_ON = PAIRS[:200], PAIRS[200:]


class Sums(Task[Options]):
    """Two-digit sums that the model was not trained on."""

    name = "sums"

    @staticmethod
    def problem(a, b):
        return f"{a}+{b}=", str(a + b)

    def load(self):
        for a, b in HELD_OUT:
            question, answer = self.problem(a, b)
            yield Sample(id=question, input=question, reference=answer)

    def prompt(self, sample):
        return sample.input


class Larger(Sums):
    """The larger of two numbers."""

    name = "larger"

    @staticmethod
    def problem(a, b):
        return f"{a}?{b}=", str(max(a, b))


def train(folder, steps=1200, every=200):
    import torch
    from tokenizers import Tokenizer, decoders, models
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    characters = Tokenizer(
        models.BPE({piece: at for at, piece in enumerate(["</s>", *string.printable])}, [])
    )
    characters.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=characters, eos_token="</s>", pad_token="</s>")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=0, **sizes))
    optimizer, chance = torch.optim.AdamW(model.parameters(), lr=2e-3), random.Random(1)

    for step in range(1, steps + 1):
        problems = [task.problem(*chance.choice(TRAINED_ON)) for task in (Sums, Sums, Sums, Larger) * 16]
        texts = [f"{question}{answer}</s>" for question, answer in problems]
        tokens = tokenizer(texts, padding=True, return_tensors="pt").input_ids
        answers = tokens.clone()
        answers[:, : len("10+10=")] = -100
        loss = model(tokens, labels=answers).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % every == 0:
            model.save_pretrained(folder / f"step-{step}")
            tokenizer.save_pretrained(folder / f"step-{step}")
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    train(Path(sys.argv[1]), *map(int, sys.argv[2:]))
