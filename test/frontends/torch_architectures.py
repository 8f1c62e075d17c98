"""Architectures of `transformers` in tiny sizes, and a U-Net."""

import torch
import transformers
from torch import nn
from torch.nn import functional as F

WORDS = 60
TEXT = {
    "vocab_size": WORDS,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "use_cache": False,
}
DENSE = TEXT | {"intermediate_size": 24}
GROUPED = DENSE | {"num_key_value_heads": 1, "head_dim": 8}
SEQ2SEQ = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
}


def tokens(batch, length):
    return {"input_ids": torch.randint(3, WORDS, (batch, length))}


def padded(batch, length):
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return tokens(batch, length) | {"attention_mask": mask.long()}


def translated(batch, length):
    return padded(batch, length) | {"decoder_input_ids": tokens(batch, length - 1)["input_ids"]}


def images(batch, _length):
    return {"pixel_values": torch.randn(batch, 3, 16, 16)}


def any_images(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 4 * length, 20)}


def speech(batch, length):
    words = tokens(batch, length)["input_ids"]
    return {"input_features": torch.randn(batch, 6, 20), "decoder_input_ids": words}


def noisy_images(batch, length):
    return {"x": torch.randn(batch, 3, 2 * length, 12), "time": torch.rand(batch)}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(32, 3, 1)
        self.clock, self.norm = nn.Linear(6, 8), nn.GroupNorm(2, 8)
        self.down, self.up = nn.Conv2d(8, 16, 3, 2, 1), nn.ConvTranspose2d(16, 8, 2, 2)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, x, time):
        phases = time[:, None] * 0.3 ** torch.arange(3)
        clock = self.clock(torch.cat([phases.sin(), phases.cos()], 1))
        fine = F.silu(self.norm(self.enter(x) + clock[..., None, None]))
        coarse = self.down(fine)
        patches = coarse.flatten(2).mT
        coarse = coarse + self.attention(patches, patches, patches)[0].mT.reshape(coarse.shape)
        wide = F.interpolate(coarse, scale_factor=2.0)
        return (self.leave(torch.cat([fine, self.up(coarse), wide], 1)),)


def model(kind, **sizes):
    return lambda: transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **sizes)
    )


# How to make each, and its inputs.
ARCHITECTURES = {
    "bert": (model("bert", **DENSE), padded),
    "roberta": (model("roberta", **DENSE), padded),
    "deberta": (model("deberta-v2", **DENSE, relative_attention=True, position_buckets=4), padded),
    "gpt2": (model("gpt2", **TEXT), padded),
    "neox": (model("gpt_neox", **DENSE), tokens),
    "bloom": (model("bloom", **TEXT), padded),
    "opt": (model("opt", **TEXT, ffn_dim=24, word_embed_proj_dim=16), padded),
    "llama": (model("llama", **GROUPED), padded),
    "mistral": (model("mistral", **GROUPED, sliding_window=3), tokens),
    "qwen3": (model("qwen3", **GROUPED), tokens),
    "gemma2": (model("gemma2", **GROUPED, sliding_window=3), tokens),
    "mixtral": (model("mixtral", **GROUPED, num_local_experts=4), tokens),
    "mamba": (model("mamba", **TEXT, state_size=4), tokens),
    "t5": (model("t5", **TEXT, d_kv=8, d_ff=24, num_decoder_layers=1), translated),
    "bart": (model("bart", **TEXT, **SEQ2SEQ), translated),
    "whisper": (
        model("whisper", **TEXT, **SEQ2SEQ, num_mel_bins=6, max_source_positions=10),
        speech,
    ),
    "vit": (model("vit", **DENSE, image_size=16, patch_size=4), images),
    "swin": (
        model(
            "swin",
            image_size=16,
            patch_size=2,
            embed_dim=8,
            depths=[2, 1],
            num_heads=[2, 2],
            window_size=4,
        ),
        images,
    ),
    "convnext": (model("convnext", num_stages=2, hidden_sizes=[4, 8], depths=[1, 1]), any_images),
    "resnet": (model("resnet", embedding_size=4, hidden_sizes=[8, 8], depths=[1, 1]), any_images),
    "unet": (UNet, noisy_images),
}
