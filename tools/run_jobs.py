"""Answer a prompt and take a training step on the device, and compare both with the CPU.

check_distributions.py runs this from the wheel, in a folder with a copy of examples/.
"""

import contextlib
import copy
import io
import sys

import tokenizers
import torch
import transformers

import mlir_spirv_ext
from examples import generate, train

WORDS = [f"w{number}" for number in range(40)]


def chat() -> None:
    """The model is random and tiny, so that nothing is downloaded."""
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.2,
        eos_token_id=0,
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained("model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    tokenizer.chat_template = "w1 {{ messages[0].content }} w2"
    tokenizer.save_pretrained("model")

    sys.argv[1:] = ["w7 w8", "--model", "model", "--format", "f32", "--tokens", "3"]
    with contextlib.redirect_stdout(io.StringIO()) as answer:
        generate.main()
    tokens = model.generate(torch.tensor([[1, 7, 8, 2]]), max_new_tokens=3)[0, 4:]
    if answer.getvalue().split() != [WORDS[token] for token in tokens]:
        sys.exit(f"the answer is {answer.getvalue()!r}, and on the CPU the tokens {tokens}")


def training_step() -> None:
    on_cpu, windows = train.GPT(1, 0), torch.randint(256, (2, train.CONTEXT + 1))
    on_device = copy.deepcopy(on_cpu).to("spirv")
    compiled = torch.compile(on_device, backend="spirv_ext", fullgraph=True)
    train.Trainer(on_device).step(compiled(windows.to("spirv")))
    train.Trainer(on_cpu).step(on_cpu(windows))
    torch.testing.assert_close(on_device.cpu()(windows), on_cpu(windows), atol=1e-3, rtol=0)


if __name__ == "__main__":
    print(f"running {mlir_spirv_ext.__file__}")
    torch.manual_seed(0)
    training_step()
    chat()
