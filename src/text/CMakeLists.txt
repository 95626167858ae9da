pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

chaski_library(text
  SOURCES added_tokens.cpp bpe.cpp byte_level_files.cpp byte_spelling.cpp chat_formats.cpp
          chat_template.cpp definition.cpp detokenizer.cpp family_rules.cpp gguf_vocabulary.cpp
          merge_table.cpp normalizer.cpp pattern.cpp pre_tokenizer.cpp python_repr.cpp
          python_strings.cpp reply_parser.cpp sentencepiece_model.cpp splittings.cpp text_file.cpp
          token_decoder.cpp tokenizer.cpp tokenizer_config.cpp tokenizer_json.cpp utf8.cpp
          vocabulary.cpp chat_built_in_prompts.cpp chat_conversation.cpp chat_prompt.cpp
          corpus.cpp gguf_markers.cpp gguf_overrides.cpp json_file.cpp marked_text.cpp records.cpp
          jinja/budget.cpp
          jinja/expression_parser.cpp jinja/filters.cpp jinja/lexer.cpp jinja/methods.cpp
          jinja/operators.cpp jinja/render.cpp jinja/spelling.cpp jinja/statement_parser.cpp
          jinja/tests.cpp jinja/value.cpp
  USES base
  LINKS Boost::headers PkgConfig::PCRE2 PkgConfig::UTF8PROC)
add_subdirectory(grammar)

find_library(CSV_LIBRARY csv REQUIRED)
target_sources(chaski_text PRIVATE csv.cpp)
target_link_libraries(chaski_text PRIVATE ${CSV_LIBRARY})
