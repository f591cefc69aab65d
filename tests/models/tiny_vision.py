"""Hugging Face vision models with random weights, small enough to make on the spot."""

import torch
import transformers

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = {"image_size": 16, "patch_size": 8}


def save(folder, make, processor, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = make().eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def save_dinov2(folder, seed=0):
    config = transformers.Dinov2Config(**SMALL, **PATCHES, initializer_range=0.2)
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 20}, crop_size=16)
    return save(folder, lambda: transformers.Dinov2Model(config), processor, seed)
