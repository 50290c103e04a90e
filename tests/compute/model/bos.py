"""A tiny model whose tokenizer adds a BOS, as Gemma's and Llama's do."""

import shutil

from tokenizers import Tokenizer, processors

from tests.tiny import END


def adding_bos(model, folder):
    file = str(shutil.copytree(model, folder) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{END} $A", special_tokens=[(END, 0)])
    tokenizer.save(file)
    return folder
