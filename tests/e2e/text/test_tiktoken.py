"""Kimi's form of a tokenizer gives the ids of the tiktoken library."""

import base64
import json
import random
import re
import subprocess

import pytest
from programs import BUILD
from real_vocabularies import o200k_base
from tokenizer_probe import CONTRACTIONS, LEAD, LOWER, SPACES, UPPER, probe, varied_texts
from tokenizers import Regex, pre_tokenizers

BIG, SMALL = (letters.replace("]", r"&&[^\p{Han}]]") for letters in (UPPER, LOWER))
KIMI = (
    rf"[\p{{Han}}]+|{LEAD}{BIG}*{SMALL}+{CONTRACTIONS}?|{LEAD}{BIG}+{SMALL}*{CONTRACTIONS}?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
)
NAMED = {0: "<s>", 1: "<|end|>", 22: "<think>"}
TOKEN = re.compile(rb"[aA\xbd][\xc0-\xff]|.", re.DOTALL)  # 好 ends in that byte.
BYTES = [bytes([byte]) for byte in range(256)]


def write_kimi(folder, tokens):
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    (folder / "tiktoken.model").write_text("".join(lines))
    added = {len(tokens) + at: {"content": text, "special": at < 9} for at, text in NAMED.items()}
    settings = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def check_ids(folder, tokens, texts):
    import tiktoken

    write_kimi(folder, tokens)
    count = len(tokens)
    special = {NAMED.get(at, f"<|reserved_token_{count + at}|>"): count + at for at in range(256)}
    ranks = {token: rank for rank, token in enumerate(tokens)}
    library = tiktoken.Encoding("kimi", pat_str=KIMI, mergeable_ranks=ranks, special_tokens=special)
    texts = [*texts, f"a<|reserved_token_{count + 255}|>"]
    for text, ids in zip(texts, probe(folder, [{"text": text} for text in texts]), strict=True):
        assert ids == library.encode(text, allowed_special="all"), ascii(text[:300])


def test_each_character_is_split_from_han_as_the_pattern_says(tmp_path):
    """A character that shares a piece with the one before it makes a token with that one's end."""
    tokens = BYTES + [end + byte for end in (b"a", b"A", b"\xbd") for byte in BYTES[0xC0:]]
    points = [*range(0x2E00, 0x3500), *range(0x9FF0, 0xA010), *range(0xF8F0, 0xFB00)]
    points += [*range(0x16FE0, 0x17000), *range(0x1FFF0, 0x32400, 97)]
    texts = [f"好{letter}\na{letter}\nA{letter}" for letter in map(chr, points)]
    write_kimi(tmp_path, tokens)
    ranks = {token: rank for rank, token in enumerate(tokens)}
    split = pre_tokenizers.Split(Regex(KIMI), "isolated").pre_tokenize_str
    for text, ids in zip(texts, probe(tmp_path, [{"text": text} for text in texts]), strict=True):
        parts = [part for piece, _ in split(text) for part in TOKEN.findall(piece.encode())]
        assert ids == [ranks[part] for part in parts], ascii(text)


def test_ids_after_the_vocabulary_are_named_or_reserved(tmp_path):
    write_kimi(tmp_path, BYTES)
    text = "<s>a<think><|reserved_token_511|>"
    assert probe(tmp_path, [{"text": text}]) == [[256, ord("a"), 278, 511]]


@pytest.mark.slow
@pytest.mark.needs_package("litellm", "tiktoken")
def test_a_real_vocabulary_gives_the_librarys_ids(tmp_path):
    tokens = [base64.b64decode(line.split()[0]) for line in o200k_base().read_text().splitlines()]
    generator = random.Random(1)
    joined = [b"".join(generator.choices(tokens, k=9)).decode(errors="ignore") for _ in range(2000)]
    check_ids(tmp_path, tokens, varied_texts(3, 2000) + joined)


@pytest.mark.parametrize("line", ["YQ== 7", "YQ==", "!!!! 256", "version https://git-lfs"])
def test_a_damaged_line_is_named(line, tmp_path):
    write_kimi(tmp_path, BYTES)
    with (tmp_path / "tiktoken.model").open("a") as file:
        file.write(line)
    command = [BUILD / "bin/tokenizer_probe", tmp_path]
    result = subprocess.run(command, input="", capture_output=True, text=True, check=False)
    assert "line 257 must be a token in base64" in result.stderr
