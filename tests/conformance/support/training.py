"""Runs `chaski train`, on made-up text and conversations."""

import json
import random

from program import run
from safetensors.torch import load_file
from tokenizers import Tokenizer, models

FIRST_LETTER = 0x4E00
END = 2


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_letter_tokenizer(folder, size=200):
    """Each token is one character, so a text can stand for any ids."""
    folder.mkdir(exist_ok=True)
    letters = {chr(FIRST_LETTER + token): token for token in range(size)}
    Tokenizer(models.BPE(letters, [])).save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": chr(FIRST_LETTER + END)}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def write_random_texts(path, lengths, size=200):
    """Returns the ids that are trained on."""
    draw = random.Random(0)
    texts = [draw.choices(range(3, size), k=length) for length in lengths]
    write_lines(path, ({"text": "".join(chr(FIRST_LETTER + t) for t in text)} for text in texts))
    return [[*text, END] for text in texts]


def arguments(model, data, output, *flags, **keys):
    settings = (f"{key}={value}" for key, value in keys.items())
    return ("train", "-m", model, "--data", data, "-o", output, *flags, *settings)


def train(model, data, output, *flags, **keys):
    run(*arguments(model, data, output, *flags, **keys))
    return output


def examples(*args):
    return [json.loads(line) for line in run(*args, "--print-examples").split("\n") if line]


def history(output, key="loss"):
    entries = json.loads((output / "trainer_state.json").read_text())["log_history"]
    return [entry[key] for entry in entries if key in entry]


def results(output):
    return json.loads((output / "all_results.json").read_text())


def weights_in(output):
    (file,) = output.glob("*model.safetensors")
    return load_file(file)


def conversations(count, turns=(1, 2, 3), seed=0):
    """OpenAI's records, of short sums."""
    draw = random.Random(seed)
    records = []
    for index in range(count):
        messages = [{"role": "system", "content": "Be brief."}] if index % 3 == 0 else []
        for _ in range(draw.choice(turns)):
            a, b = draw.randrange(100), draw.randrange(100)
            question = f"What is {a} plus {b}?" + " Please." * draw.randrange(4)
            messages.append({"role": "user", "content": question})
            messages.append(
                {"role": "assistant", "content": f"It is {a + b}." * draw.randint(1, 3)}
            )
        records.append({"messages": messages})
    return records
