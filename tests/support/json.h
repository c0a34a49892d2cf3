// A parsed JSON value that is cheap to include.
//
//     EXPECT_EQ(Json::Parse(text)["queue_pairs"]["rc"].integer(), 3);
//
// Bad JSON, a missing member or the wrong type throws, which fails the test and names the cause.

#ifndef XRCBUS_TESTS_SUPPORT_JSON_H_
#define XRCBUS_TESTS_SUPPORT_JSON_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace xrcbus::test {

class Json {
 public:
  static Json Parse(std::string_view text);
  // One value a line.
  static std::vector<Json> ParseLines(std::string_view text);

  Json operator[](std::string_view member) const;
  bool has(std::string_view member) const;
  std::vector<Json> items() const;
  size_t size() const;
  // The item of this array whose "name" is `name`.
  Json named(std::string_view name) const;

  bool null() const;
  bool boolean() const;
  int64_t integer() const;
  double number() const;
  std::string text() const;
  // As JSON again, for failure messages.
  std::string dump() const;

 private:
  struct Node;
  explicit Json(Node node);

  std::shared_ptr<const Node> node_;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_SUPPORT_JSON_H_
