"""Adapters that PEFT and `gguf` write."""

import copy

import gguf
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
            elif "modules_to_save" in name:
                weight.add_(0.05 * torch.randn_like(weight))
    model.save_pretrained(folder, **saving or {})
    return model.eval()


def write_gguf_adapter(path, model, alpha, architecture="llama", more=None, rename=("", "")):
    """Writes the adapter of a Llama as llama.cpp does, in whose heads neighbours turn together."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    if alpha:
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, alpha)
    if more:
        more(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for name, weight in peft.get_peft_model_state_dict(model).items():
        module, half, _ = name.removeprefix("base_model.model.").rsplit(".", 2)
        values = weight.numpy()
        if half == "lora_B" and module.endswith(("q_proj", "k_proj")):
            heads = values.reshape(-1, 2, model.config.head_dim // 2, values.shape[-1])
            values = heads.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(
            f"{names.get_name(module)}.weight.{half.lower()}".replace(*rename), values
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
