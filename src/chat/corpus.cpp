#include "chat/corpus.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/jinja/spelling.h"
#include "text/json_file.h"
#include "text/records.h"
#include "text/text_file.h"

namespace chaski::chat {

Conversation ChatRecord::conversation(const ChatTemplate& chat) const {
  const std::optional<jinja::Value> value = jinja::from_json(request);
  if (!value) fail("the record is too large, or nests too deeply");
  return read_conversation(value->dict(), chat);
}

Corpus read_corpus(const std::filesystem::path& path) {
  std::string text = text::read_text_file(path);
  if (!text::has_json_extension(path) && !text::starts_with_record(text))
    return {std::move(text), {}};

  Corpus corpus;
  text::for_each_record(
      text, path.string(), [&](const text::Record& record, const std::string& source) {
        if (const text::Record request = text::chat_request_of(record, source);
            !request.is_null()) {
          if (!request.at("messages").empty()) corpus.chats.push_back({source, request.dump()});
        } else if (record.contains("text") && record.at("text").is_string()) {
          corpus.text += (corpus.text.empty() ? "" : "\n\n") + record.at("text").get<std::string>();
        } else {
          fail(R"({} has no "messages", "conversations", "instruction" or "text"; to use the JSON )"
               "itself as text, name the file .txt",
               source);
        }
        if (!corpus.text.empty() && !corpus.chats.empty())
          fail("{}: conversations and texts are mixed; give each kind its own file", source);
      });
  return corpus;
}

}  // namespace chaski::chat
