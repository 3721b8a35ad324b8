"""Trains model.py for about a minute, and leaves a run with four checkpoints in a folder."""

import argparse
import json
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import torch
from model import build

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--text", type=Path, help="default: the language reference that comes with Python")
parser.add_argument("--steps", type=int, default=2000)
options = parser.parse_args()

text = options.text.read_text("utf-8-sig") if options.text else "\n".join(" ".join(t.split()) for t in topics.values())
ids_of = {character: index for index, character in enumerate(sorted(set(text)))}
options.folder.mkdir(parents=True, exist_ok=True)
(options.folder / "chars.json").write_text(json.dumps(list(ids_of)))
shutil.copy(Path(__file__).with_name("model.py"), options.folder)

torch.manual_seed(0)
model = build(options.folder)
windows = torch.tensor([ids_of[character] for character in text]).unfold(0, model.context_length + 1, 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for step in range(1, options.steps + 1):
    batch = windows[torch.randint(len(windows), (16,))]
    loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step in {options.steps * quarter // 4 for quarter in (1, 2, 3, 4)}:
        checkpoint = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(checkpoint, options.folder / f"step_{step}.pt")
        print(f"step {step}: loss {loss.item():.2f}")
