#include "tests/support/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

namespace xrcbus::test {

struct Json::Node {
  nlohmann::json value;
};

Json::Json(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

Json Json::Parse(std::string_view text) { return Json(Node{nlohmann::json::parse(text)}); }

std::vector<Json> Json::ParseLines(std::string_view text) {
  std::vector<Json> values;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    values.push_back(Parse(text.substr(0, end)));
    text.remove_prefix(end);
  }
  return values;
}

Json Json::operator[](std::string_view member) const {
  if (!has(member)) throw std::runtime_error("no " + std::string(member) + " in " + dump());
  return Json(Node{node_->value.at(std::string(member))});
}

bool Json::has(std::string_view member) const { return node_->value.contains(std::string(member)); }

std::vector<Json> Json::items() const {
  if (!node_->value.is_array()) throw std::runtime_error("not an array: " + dump());
  std::vector<Json> items;
  for (const nlohmann::json& item : node_->value) items.push_back(Json(Node{item}));
  return items;
}

size_t Json::size() const { return node_->value.size(); }

Json Json::named(std::string_view name) const {
  for (const Json& item : items()) {
    if (item["name"].text() == name) return item;
  }
  throw std::runtime_error("nothing is named " + std::string(name) + " in " + dump());
}

bool Json::null() const { return node_->value.is_null(); }
bool Json::boolean() const { return node_->value.get<bool>(); }
int64_t Json::integer() const { return node_->value.get<int64_t>(); }
double Json::number() const { return node_->value.get<double>(); }
std::string Json::text() const { return node_->value.get<std::string>(); }
std::string Json::dump() const { return node_->value.dump(); }

}  // namespace xrcbus::test
