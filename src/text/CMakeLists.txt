pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

chaski_library(text
  SOURCES added_tokens.cpp bpe.cpp byte_spelling.cpp definition.cpp detokenizer.cpp
          gguf_vocabulary.cpp merge_table.cpp normalizer.cpp pattern.cpp pre_tokenizer.cpp
          sentencepiece_model.cpp python_repr.cpp text_file.cpp token_decoder.cpp tokenizer.cpp tokenizer_config.cpp
          tokenizer_json.cpp utf8.cpp vocabulary.cpp
  USES base
  LINKS PkgConfig::PCRE2 PkgConfig::UTF8PROC)
