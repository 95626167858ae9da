#include "base/json.h"

#include <nlohmann/json.hpp>

#include "support/refusal.h"

namespace chaski {
namespace {

using testing::refuses_with;

TEST(Json, AcceptsAByteOrderMarkAndCrlf) {
  EXPECT_EQ(parse_json("\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n", "f"), Json({{"a", 1}}));
}

TEST(Json, RefusesBadSyntaxAndDeepNesting) {
  EXPECT_THAT([] { parse_json("{\n\"a\": }", "f.json"); }, refuses_with("f.json", "line 2"));
  EXPECT_THAT([] { parse_json(std::string(100000, '['), "f.json"); }, refuses_with("100 levels"));
  EXPECT_TRUE(parse_json("\"\\\"" + std::string(500, '[') + "\"", "f").is_string());
}

TEST(Fields, ConvertValuesAndTreatNullAsAbsent) {
  const Json object = parse_json(R"({"whole": 8192.0, "one": 2, "many": [2, 7], "no": null})", "f");
  const Fields fields(object, "f");
  EXPECT_EQ(fields.require<int>("whole"), 8192);
  EXPECT_EQ(fields.require<std::vector<int>>("one"), std::vector{2});
  EXPECT_EQ(fields.require<std::vector<int>>("many"), (std::vector{2, 7}));
  EXPECT_EQ(fields.get("no", 5), 5);
}

TEST(Fields, NameTheKeyThatIsWrong) {
  const Json object = parse_json(R"({"a": {"big": 4294967296, "text": "1", "part": 0.5}})", "f");
  const Fields fields = *Fields(object, "f").child("a");
  for (const char* key : {"big", "text", "part", "absent"}) {
    EXPECT_THAT([&] { fields.require<int>(key); }, refuses_with("f: a", key));
  }
}

}  // namespace
}  // namespace chaski
