"""Adapters that PEFT writes."""

import copy

import peft
import torch


def adapted(model, folder, seed=0, saving=None, **options):
    config = peft.LoraConfig(**{"target_modules": "all-linear", "r": 5, "lora_alpha": 12} | options)
    model = peft.get_peft_model(copy.deepcopy(model), config)
    torch.manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "lora_" in name:
                weight.normal_(0, 0.08)
    model.save_pretrained(folder, **saving or {})
    return model.eval()
