target_sources(chaski_text PRIVATE automaton.cpp budget.cpp characters.cpp compiler.cpp grammar.cpp
  json_numbers.cpp json_terms.cpp matcher.cpp regex.cpp schema.cpp token_index.cpp)
