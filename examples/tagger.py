"""A packed BiLSTM part-of-speech tagger on UD English ATIS, with stock or swapped layers.

python examples/tagger.py en_atis-ud-train.conllu en_atis-ud-test.conllu [--stock]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

import rondel.torch as rt

Sentence = list[tuple[str, str]]  # word and tag
Example = tuple[Tensor, Tensor]
UNKNOWN = 0
BATCH = 32


def read_conllu(path: Path) -> list[Sentence]:
    sentences: list[Sentence] = [[]]
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        fields = line.split("\t")
        if not line.strip():
            sentences.append([])
        elif line.startswith("#"):
            continue
        elif len(fields) < 4:
            raise SystemExit(f"{path}:{number}: expected a comment or the tab-separated fields of CoNLL-U")
        elif fields[0].isdigit():  # not a range of words, nor an empty node
            sentences[-1].append((fields[1].lower(), fields[3]))
    if not any(sentences):
        raise SystemExit(f"{path}: no sentences")
    return [sentence for sentence in sentences if sentence]


class Tagger(nn.Module):
    def __init__(self, words: int, tags: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, 100)
        self.lstm = nn.LSTM(100, 128, num_layers=2, dropout=0.2, bidirectional=True)
        self.head = nn.Linear(2 * 128, tags)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        """Scores [batch, steps, tags] for padded words [batch, steps]."""
        packed = pack_padded_sequence(self.embedding(words), lengths, batch_first=True, enforce_sorted=False)
        encoded, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=words.shape[1])
        scores: Tensor = self.head(encoded)
        return scores


def score(model: Tagger, batch: list[Example]) -> tuple[Tensor, Tensor]:
    """The scores and the right tag of each word."""
    words, tags = pad_sequence([torch.stack(example, 1) for example in batch], batch_first=True).unbind(2)
    lengths = torch.tensor([len(sentence) for sentence, _ in batch])
    present = torch.arange(words.shape[1]) < lengths[:, None]
    return model(words, lengths)[present], tags[present]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--stock", action="store_true", help="keep PyTorch's own layers")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(args.seed)

    sentences = read_conllu(args.train)
    counts = Counter(word for sentence in sentences for word, _ in sentence)
    # Words seen once stand for the unknown ones.
    words = {word: i + 1 for i, word in enumerate(word for word, count in counts.items() if count > 1)}
    tags = {tag: i for i, tag in enumerate(sorted({tag for sentence in sentences for _, tag in sentence}))}

    def encode(sentence: Sentence) -> Example:
        word_ids = [words.get(word, UNKNOWN) for word, _ in sentence]
        return torch.tensor(word_ids), torch.tensor([tags.get(tag, -1) for _, tag in sentence])

    train, test = [encode(s) for s in sentences], [encode(s) for s in read_conllu(args.test)]
    model = Tagger(len(words) + 1, len(tags))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    if not args.stock:
        rt.accelerate(model)

    shuffler = torch.Generator().manual_seed(args.seed)
    for epoch in range(1, args.epochs + 1):
        start = time.perf_counter()
        model.train()
        for batch in torch.randperm(len(train), generator=shuffler).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(*score(model, [train[i] for i in batch])).backward()
            optimiser.step()
        seconds = time.perf_counter() - start
        with torch.no_grad():
            scores, right = score(model.eval(), test)
        accuracy = (scores.argmax(1) == right).double().mean()
        print(f"epoch {epoch}: {seconds:.1f} s, test accuracy {100 * accuracy:.2f}%", flush=True)


if __name__ == "__main__":
    main()
