"""The tokenizers that training scripts leave, or leave out, and the token that starts a text."""

import base64
import json
import pickle
import shutil

import pytest
import tiktoken
import torch

from cli import main
from engines import CheckpointError, LoadError, RequestError, UnsupportedError, load
from engines.text import SAMPLE
from engines.text.own_tokenizer import OwnTokenizer
from tests.support.layouts import SIZES, net, opened, origin, trained_net, write
from tests.support.models import GOLDEN, greedy, text_of
from tests.support.scripted import CHATML, byte_tokenizer

RULE = r"\p{N}|\p{L}+|\s+|[^\s\p{L}\p{N}]+"
RANKS = {bytes([byte]): byte for byte in range(256)} | {b"th": 256, b"the": 257, b"12": 258, b"\xe7\x8c": 259}
ENCODING = tiktoken.Encoding(
    "own", pat_str=RULE, mergeable_ranks=RANKS, special_tokens={"<|bos|>": 260, "<|eos|>": 261}
)
RANKS_FILE = "".join(f"{base64.b64encode(data).decode()} {rank}\r\n" for data, rank in RANKS.items())
TEXT = "the 12 猫"
WORDS = ["<unk>", "<eos>", "the", "fern", "grows", ".", "slowly", "moss"]


def run(folder, rows, files=None, **extras):
    saved = {"model": trained_net(vocab=rows).state_dict(), "config": SIZES | {"vocab": rows}, **extras}
    return write(folder, {"model.py": net(), "run.pt": saved} | (files or {}))


def says(engine, ids):
    """The text of a reply that is forced to be these ids, one request for each prefix."""
    return "".join(
        text_of(engine.stream([1, *ids[:at]], greedy(1, logit_bias={token: 100}))) for at, token in enumerate(ids)
    )


def test_a_model_with_256_rows_reads_bytes(tmp_path):
    engine = opened(run(tmp_path, 256))
    assert engine.encode(TEXT) == list(TEXT.encode())
    assert engine.decode(list(TEXT.encode())) == TEXT


def test_a_model_of_gpt2s_size_gets_its_tokenizer_and_not_another_runs_table(tmp_path):
    table = pickle.dumps({"stoi": {"a": 0, "b": 1}})
    engine = opened(run(tmp_path, 50304, {"data/letters/meta.pkl": table}))
    assert engine.encode("Hello world") == [15496, 995]
    assert origin(engine, "Tokenizer").endswith("openai-community/gpt2 (inferred)")


def test_a_pickled_tiktoken_encoding_has_its_start_token(tmp_path):
    engine = opened(run(tmp_path, 320, {"tokenizer/tokenizer.pkl": pickle.dumps(ENCODING)}))
    assert engine.encode(TEXT) == [260, *ENCODING.encode(TEXT)]
    assert engine.decode(engine.encode(TEXT)) == TEXT
    assert pickle.loads(pickle.dumps(engine.text_parts()))[1].tokenizer.encode(TEXT) == engine.encode(TEXT)


@pytest.mark.parametrize("bos", [True, False])
def test_tiktokens_ranks_take_the_rest_from_the_code_beside_them(bos, tmp_path):
    engine = opened(run(tmp_path, 262, {"tokenizer.model": RANKS_FILE}))
    assert "how text is split" in engine.info.doubts[0]
    code = f"RULE = {RULE!r}\nSPECIAL = {{'<|bos|>': 260, '<|eos|>': len(ranks) + 1}}\ndef encode(text, bos={bos}): ..."
    engine = opened(write(tmp_path, {"tokens.py": code}))
    assert (engine.encode(TEXT + "<|eos|>"), engine.info.doubts) == ([260] * bos + [*ENCODING.encode(TEXT), 261], ())


@pytest.mark.parametrize(
    ("code", "start"),
    [
        ("", [1]),
        ("import sentencepiece\nTrainer(bos_id=1)", []),
        ("import sentencepiece\nids = [sp.bos_id(), *ids]", [1]),
    ],
)
def test_sentencepiece_starts_a_text_unless_the_code_shows_otherwise(code, start, tmp_path):
    from sentencepiece import SentencePieceProcessor

    pieces = SentencePieceProcessor(model_file=shutil.copy(GOLDEN / "qed/tok.model", tmp_path))
    engine = opened(run(tmp_path, pieces.get_piece_size(), {"data.py": code}))
    assert engine.encode("the fern") == [pieces.bos_id() for _ in start] + pieces.encode("the fern")


@pytest.mark.parametrize(
    ("files", "extras"),
    [
        ({"vocab.json": json.dumps({word: token for token, word in enumerate(WORDS)})}, {}),
        ({"data/words.txt": "\ufeff" + "\r\n".join(WORDS) + "\r\n\r\n"}, {}),
        ({"vocab.pkl": pickle.dumps({"idx2word": WORDS})}, {}),
        ({}, {"itos": WORDS}),
    ],
    ids=range(4),
)
def test_word_tables(files, extras, tmp_path):
    engine = opened(run(tmp_path, 8, files, **extras))
    assert engine.encode("The fern grows.\nlichen") == [2, 3, 4, 5, 1, 0]
    assert (engine.decode([2, 3, 4]), says(engine, [7, 4])) == ("the fern grows", "moss grows")


def test_a_hub_tokenizer_in_a_subfolder_brings_its_template_and_starts_as_the_script_did(tmp_path):
    settings = json.dumps({"chat_template": CHATML, "bos_token": "<|im_start|>", "add_bos_token": False})
    files = {"words/tokenizer.json": byte_tokenizer().to_str(), "words/tokenizer_config.json": settings}
    engine = opened(run(tmp_path, 258, files))
    assert (engine.info.kind, engine.encode("a")) == ("chat", [97])
    assert opened(write(tmp_path, {"data.py": "ids = [tokenizer.bos_token_id] + ids"})).encode("a") == [256, 97]


def test_a_table_that_was_never_saved_is_made_from_the_text(tmp_path):
    letters = run(
        tmp_path / "letters", 5, {"input.txt": "a cab\n", "prepare.py": "sorted(set(open('input.txt').read()))"}
    )
    assert opened(letters).encode("cab") == [4, 2, 3]
    with pytest.raises(CheckpointError, match="If training numbered them in sorted order"):
        opened(write(letters, {"prepare.py": "dict.fromkeys(open('input.txt').read())"}))
    words = run(tmp_path / "words", 5, {"data/set/train.txt": "the fern\nthe moss\n", "data/set/valid.txt": "a moss\n"})
    with pytest.raises(CheckpointError, match=r'tokenizer = "words:data/set"$') as caught:
        opened(words)
    assert opened(write(words, {"terrarium.toml": str(caught.value).rpartition(": ")[2]})).encode("a fern\n") == [
        4,
        1,
        2,
    ]


OWN = """
class Shifted:
    def encode(self, text):
        assert "!" not in text
        return [1, *(byte + 3 for byte in text.encode()), 2]

    def decode(self, ids):
        return bytes(token - 3 for token in ids if token > 2).decode({errors})

def tokenizer(folder):
    assert (folder / "run.pt").exists()
    return Shifted()
"""


@pytest.mark.parametrize("errors", ["", "errors='replace'"])
def test_a_function_in_the_model_file_may_return_any_tokenizer(errors, tmp_path):
    engine = opened(run(tmp_path, 259, {"model.py": net() + OWN.format(errors=errors), "chars.json": '"ab"'}))
    ids = [byte + 3 for byte in "a猫猫 é".encode()]
    assert engine.encode("a猫猫 é") == [1, *ids]
    tokenizer = pickle.loads(pickle.dumps(engine.text_parts()))[1].tokenizer
    read = tokenizer.reader([1])
    assert [text for token in (*ids, None) if (text := read(token))] == list("a猫猫 é")
    assert (engine.decode(ids), says(engine, ids[:1])) == ("a猫猫 é", "a")
    with pytest.raises(RequestError, match="AssertionError"):
        engine.encode("!")
    with pytest.raises(UnsupportedError, match="--trust-code"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no tokenizer for the model's 8 rows.*tokenizer = \""),
        ({"a/chars.json": '"abcdefgh"', "b/chars.json": '"stuvwxyz"'}, 'tokenizer = "a/chars.json" or'),
        ({"chars.json": '"abcdefgh"', "terrarium.toml": "start_token = '<s>'"}, "`start_token`.*no token"),
        ({"chars.json": '"abcdefgh"', "terrarium.toml": "start_token = 8"}, "`start_token`.*no token"),
        ({"tokenizer.pkl": pickle.dumps(torch.nn.ReLU())}, r"Python object.*tokenizer\(folder\)"),
        ({"tokenizer.json": json.dumps({"vocab": WORDS, "merges": []})}, "merges in a form of its own"),
        ({"model.py": net() + "def tokenizer(folder): return 3"}, "returned int"),
    ],
    ids=range(7),
)
def test_a_missing_or_bad_tokenizer_names_the_line_to_add(files, cause, tmp_path):
    with pytest.raises(LoadError, match=cause):
        opened(run(tmp_path, 8, files))


@pytest.mark.parametrize(("stated", "start"), [("'<|eos|>'", [261]), ("0", [0]), ("false", [])])
def test_the_start_token_can_be_stated(stated, start, tmp_path):
    manifest = f"start_token = {stated}\ntemplate = '{{{{ messages[0].content }}}}'"
    engine = opened(run(tmp_path, 262, {"tokenizer.pkl": pickle.dumps(ENCODING), "terrarium.toml": manifest}))
    assert engine.encode("the") == engine.prompt_ids([{"role": "user", "content": "the"}]) == [*start, 257]
    assert "terrarium.toml" in origin(engine, "Start token")


WANTS_A_START = """
import torch

class Bigram(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.table = torch.nn.Embedding(rows, rows)

    def forward(self, ids):
        return self.table(ids) * (0.4 + 0.6 * (ids[:, :1, None] == 0))
"""


def test_check_notices_a_model_that_wants_a_start_token(tmp_path, capsys, monkeypatch):
    text = SAMPLE.read_text("utf-8")
    table = ["<go>", "<pad>", *sorted(set(text))]
    ids, counts = torch.tensor([table.index(character) for character in text]), torch.full((len(table),) * 2, 0.01)
    counts.index_put_((ids[:-1], ids[1:]), torch.tensor(1.0), accumulate=True)
    write(
        tmp_path, {"net.py": WANTS_A_START, "run.pt": {"table.weight": counts.log()}, "chars.json": json.dumps(table)}
    )
    monkeypatch.setenv("TERRARIUM_THREADS", "2")  # which the flag overwrites
    command = ["check", str(tmp_path), "--trust-code", "--no-compile", "--threads", "1"]
    assert main(command) == 0
    report = capsys.readouterr().out
    assert "start_token = 0" in report
    assert report.endswith("may not be the model that was trained. See: Start token.\n")
    write(tmp_path, {"terrarium.toml": "start_token = 0"})
    assert main(command) == 0
    assert capsys.readouterr().out.endswith("is sound.\n")


@pytest.mark.parametrize("piece", [b"\xff", b"a\xff", "é€😀 ".encode() * 9 + b"\xc3a"], ids=len)
def test_ids_that_do_not_decode_take_linear_time(piece):
    class Strict:
        seen = 0

        def encode(self, text):
            return list(text.encode())

        def decode(self, ids):
            Strict.seen += len(ids)
            assert Strict.seen < 200 * len(data)
            return bytes(ids).decode()

    data = piece * (3000 // len(piece))
    assert OwnTokenizer("strict", Strict, 256).decode(data) == data.decode(errors="replace")
