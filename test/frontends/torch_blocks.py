"""The PyTorch layers that take more than a line."""

import torch
from torch import nn
from torch.nn import functional as F


def rotary(x):
    half = x.shape[-1] // 2
    frequencies = 100.0 ** (-torch.arange(half, dtype=torch.float32) / half)
    angles = torch.outer(torch.arange(x.shape[-2]).float(), frequencies).repeat(1, 2)
    return x * angles.cos() + torch.cat([-x[..., half:], x[..., :half]], -1) * angles.sin()


def masked_attention(q, k, v):
    positions = torch.arange(q.shape[-2])
    scores = (q @ k.mT / 8**0.5).masked_fill(positions > positions[:, None], -torch.inf)
    return scores.softmax(-1) @ v


def mean_pooling(tokens, is_token):
    weights = is_token[..., None].float()
    return F.normalize((tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def assign_slice(x, y):
    x = x.clone()
    x[:, 2:14:3] = y
    return x


def route_to_experts(x, router, experts):
    weights, chosen = (x @ router).softmax(-1).topk(2)
    return torch.einsum("nk,nd,nkde->ne", weights, x, experts[chosen])


def dequantize_int4(packed, scales):
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
    return (nibbles.float() - 8) * scales


def scaled_mm(a, b, scale_a, scale_b):
    return torch._scaled_mm(a, b.t(), scale_a, scale_b, out_dtype=torch.float32)


class LlamaBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(16, 1e-6), nn.RMSNorm(16, 1e-6)
        self.qkv, self.out = nn.Linear(16, 32, bias=False), nn.Linear(16, 16, bias=False)
        self.up, self.down = nn.Linear(16, 48, bias=False), nn.Linear(24, 16, bias=False)

    def forward(self, x):
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (4, 8)).transpose(1, 2)
        q, k, v = heads.split([2, 1, 1], 1)
        attended = masked_attention(rotary(q), rotary(k).expand_as(q), v.expand_as(q))
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, value = self.up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


class ResidualBlock(nn.Sequential):
    def __init__(self):
        first = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU()
        super().__init__(*first, nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4))

    def forward(self, x):
        return F.relu(x + super().forward(x))


class SqueezeExcite(nn.Sequential):
    def __init__(self):
        squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 2, 1), nn.SiLU()
        super().__init__(*squeeze, nn.Conv2d(2, 4, 1), nn.Hardsigmoid())

    def forward(self, x):
        return x * super().forward(x)
