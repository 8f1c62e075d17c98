"""A token's logits have the same bits in a prompt, decoded from a cache, and beside other sequences.

As a script, this checks that on the device of MLIR_SPIRV_DEVICE, and prints their hash.
"""

import argparse
import hashlib
import sys

import torch
from torch import nn
from torch.nn import functional as F

import mlir_spirv_ext.torch  # noqa: F401

LAYERS, WORDS, WIDTH, HEADS, KEY_HEADS, DEPTH = 2, 100, 96, 4, 2, 24
LENGTH, CACHE = 70, 160
HASHES = {"float32": "bfebadcd1507db58", "bfloat16": "46b9f2588e666e06"}


def seeded(*shape):
    """From the device's generator, which is the same everywhere."""
    return torch.randn(shape, device="spirv") * shape[-1] ** -0.5


def rotate(x, turn):
    cos, sin = turn[:, None].unbind(-2)
    return x * cos + torch.cat([-x[..., DEPTH // 2 :], x[..., : DEPTH // 2]], -1) * sin


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        rows = [HEADS * DEPTH, KEY_HEADS * DEPTH, KEY_HEADS * DEPTH, WIDTH, 160, 160]
        shapes = [*((count, WIDTH) for count in rows), (WIDTH, 160)]
        self.layers = nn.ModuleList(
            nn.ParameterList(2 * seeded(*shape) for shape in shapes) for _ in range(LAYERS)
        )
        self.table = nn.Parameter(seeded(WORDS, WIDTH))
        steps = torch.arange(DEPTH, device="spirv") % (DEPTH // 2)
        angles = torch.arange(CACHE, device="spirv")[:, None] * (steps * -0.5).exp()
        self.turns = nn.Buffer(torch.stack([angles.cos(), angles.sin()], 1))

    def forward(self, tokens, places, caches=None):
        """Without caches it is a prompt. With them, each sequence may be at a place of its own."""
        x, turn = F.embedding(tokens, self.table), self.turns[places]
        for number, (*qkv, merge, gate, up, down) in enumerate(self.layers):
            h, mask = F.rms_norm(x, [WIDTH], eps=1e-5), None
            q, k, v = (F.linear(h, w).unflatten(2, (-1, DEPTH)).transpose(1, 2) for w in qkv)
            q, k = rotate(q, turn), rotate(k, turn)
            if caches:
                rows = torch.arange(len(tokens), device=x.device)[:, None]
                for cache, new in zip(caches[number], (k, v), strict=True):
                    cache[rows, :, places] = new.transpose(1, 2)
                k, v = caches[number]
                mask = torch.arange(CACHE, device=x.device) <= places[:, None, :, None]
            mixed = F.scaled_dot_product_attention(q, k, v, mask, 0, not caches, enable_gqa=True)
            x = x + F.linear(mixed.transpose(1, 2).flatten(2), merge)
            h = F.rms_norm(x, [WIDTH], eps=1e-5)
            x = x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)
        return F.linear(F.rms_norm(x, [WIDTH], eps=1e-5), self.table)


@torch.no_grad()
def logits(dtype, is_eager=False):
    """Those of one sequence, computed in each way."""
    torch.manual_seed(0)
    model = Llama().to(getattr(torch, dtype))
    run = torch.compile(model, backend="spirv_ext", fullgraph=True, dynamic=False, disable=is_eager)
    tokens = torch.randint(WORDS, (3, LENGTH), device="spirv")
    places = torch.arange(LENGTH, device="spirv").repeat(3, 1)

    def decode(tokens, places):
        shape = len(tokens), KEY_HEADS, CACHE, DEPTH
        caches = [[model.table.new_full(shape, torch.nan) for _ in "kv"] for _ in model.layers]
        steps = zip(tokens.cpu().split(1, 1), places.cpu().split(1, 1), strict=True)
        made = [run(*(x.contiguous().to("spirv") for x in step), caches).cpu() for step in steps]
        return torch.cat(made, 1)

    # The first sequence of the batch lags behind the others.
    lagging = torch.cat([places[:1] // 2, places[1:]])
    return {
        "in a prompt": run(tokens[1:2], places[:1])[0].cpu(),
        "decoded": decode(tokens[1:2], places[:1])[0],
        "decoded beside others": decode(tokens, lagging)[1],
        "in a prompt beside others": run(tokens, places)[1].cpu(),
    }


def digest(x):
    return hashlib.sha256(x.contiguous().view(torch.uint8).numpy()).hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtype", choices=HASHES)
    parser.add_argument("--eager", action="store_true", help="run op by op, and compile no graph")
    arguments = parser.parse_args()
    digests = {way: digest(x) for way, x in logits(arguments.dtype, arguments.eager).items()}
    for way, found in digests.items():
        print(found, way)
    is_right = set(digests.values()) == {HASHES[arguments.dtype]}
    print("passed" if is_right else "FAILED", "on", torch.spirv.get_device_name())
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
