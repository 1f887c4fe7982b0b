"""A GPT-style network of any width, trained on the spot to tell whether a word of up to 16 letters has an a."""

import torch
from torch import nn

import fpverify

A, B, SEP, EOS = range(4)


def trained(width, layers=2, heads=4, steps=600):
    torch.manual_seed(0)
    embedding, head = nn.Embedding(4, width), nn.Linear(width, 4)
    layer = nn.TransformerEncoderLayer(width, heads, 2 * width, 0, "gelu", batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)
    optimizer = torch.optim.AdamW(nn.ModuleList([embedding, encoder, head]).parameters(), lr=0.002)
    for step in range(steps):
        length = step % 17
        words = torch.where(torch.rand(64, length) < torch.rand(64, 1) ** 3, A, B)
        ids = torch.cat([words, torch.full((64, 1), SEP)], dim=1)
        mask = nn.Transformer.generate_square_subsequent_mask(length + 1)
        logits = head(encoder(embedding(ids), mask=mask))[:, -1]
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, torch.where((words == A).any(dim=1), EOS, SEP)).backward()
        optimizer.step()
    names = {"alphabet": "a,b", "special": "<sep>,<eos>", "separator": "<sep>", "accept": "<eos>"}
    return fpverify.from_torch(encoder, embedding, head, causal=True, **names)
