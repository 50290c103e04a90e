"""Small tokenizers of the kinds that real models have, each in the folder of a tiny model."""

import json

import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tests import tiny

TEXT = (
    "The capital of France is Paris. Pick one: (B) or (A). B is a plum, and plums are as ripe as it is. "
    "The cat sat on the mat and the dog ran in the park. one two three four five six seven eight nine ten "
    "plus minus times equals Der Hund und die Katze sind im Garten s 1 2 3 4 5 6 7 8 9 0 28 = * + snow rain"
)


def _sentencepiece(prefix_in_normaliser):
    """As Llama 2's: BPE over `▁`, with a space put before every text and bytes for what it lacks."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=400, show_progress=False))
    model = json.loads(trained.to_str())["model"]
    pieces = ["<s>", "<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    merges = list(map(tuple, model["merges"]))
    made = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    if prefix_in_normaliser:
        made.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    made.decoder = decoders.Sequence(steps)
    return made


def _byte_level(prefix_space=False, across_words=False):
    made = Tokenizer(models.BPE())
    made.normalizer = normalizers.NFC()
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space, use_regex=not across_words)
    made.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=420, special_tokens=["<s>"], initial_alphabet=alphabet, show_progress=False
    )
    made.train_from_iterator([TEXT], trainer)
    return made


def _wordpiece():
    words = sorted({word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(TEXT)})
    letters = sorted(set(filter(str.isalnum, TEXT + "q")))
    pieces = dict.fromkeys(["<s>", "<unk>", *words, *letters, *(f"##{letter}" for letter in letters)])
    made = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="<unk>"))
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.decoder = decoders.WordPiece()
    return made


KINDS = {
    "sentencepiece": lambda: _sentencepiece(prefix_in_normaliser=False),
    "sentencepiece_legacy": lambda: _sentencepiece(prefix_in_normaliser=True),
    "byte_level": _byte_level,
    "prefix_space": lambda: _byte_level(prefix_space=True),
    "across_words": lambda: _byte_level(across_words=True),
    "wordpiece": _wordpiece,
}


def save_with_tokenizer(folder, kind):
    """Returns the tokenizer as the `tokenizers` library has it, for an oracle."""
    made = KINDS[kind]()
    tiny.save_model(folder, vocab_size=made.get_vocab_size())
    transformers.PreTrainedTokenizerFast(tokenizer_object=made, bos_token="<s>").save_pretrained(folder)
    return made
