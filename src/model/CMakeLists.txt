chaski_library(model
  SOURCES adapter.cpp peft.cpp
          architecture.cpp built_in_shapes.cpp cache_scales.cpp choose_weights.cpp config_keys.cpp
          find_weights.cpp footprint.cpp generation_defaults.cpp gguf_form.cpp linear.cpp model.cpp
          overrides.cpp random_weights.cpp recipes.cpp rope.cpp
          shard.cpp spec.cpp stored_rows.cpp tensor_finder.cpp
          architectures/baichuan.cpp architectures/bloom.cpp architectures/falcon.cpp
          architectures/glm.cpp architectures/llama.cpp architectures/meta.cpp
          architectures/own_code.cpp architectures/qwen.cpp
          schemes/auto_round.cpp schemes/awq.cpp schemes/compressed_tensors.cpp schemes/fp8.cpp
          schemes/gptq.cpp schemes/scheme.cpp schemes/stored_module.cpp
  USES base checkpoint quant text)
