// Kinds of flag, on top of CLI11. Each stores into a variable that must outlive the parse, and
// refuses a bad value with what it wanted. Only arguments.cc includes this, as CLI11 is slow to
// compile.

#ifndef XRCBUS_CLI_FLAGS_H_
#define XRCBUS_CLI_FLAGS_H_

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "xrcbus/message.h"

namespace xrcbus::cli {

// CLI11 takes a bare "++" for the end of a command. So each is given a NUL, which no real argument
// can hold, until it reaches its flag.
inline const std::string kHiddenPlusPlus("++\0", 3);

// `take` returns whether the value is one of those that `wanted` describes.
inline CLI::Option* AddFlag(CLI::App& app, const std::string& name, const std::string& value_name,
                            const std::string& help, const std::string& wanted,
                            std::function<bool(const std::string&)> take) {
  const auto take_all = [=, take = std::move(take)](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (take(value == kHiddenPlusPlus ? "++" : value)) continue;
      throw CLI::ValidationError(absl::StrCat(name, " takes ", wanted, ", not \"", value, "\""));
    }
    return true;
  };
  return app.add_option(name, CLI::callback_t(take_all), help)->type_name(value_name);
}

// A positional argument, which may be empty.
template <typename Text>
CLI::Option* AddOperand(CLI::App& app, const std::string& name, const std::string& help,
                        Text& text) {
  return AddFlag(app, name, "", help, "", [&text](const std::string& value) {
    text = value;
    return true;
  });
}

template <typename Text>
CLI::Option* AddText(CLI::App& app, const std::string& name, const std::string& value_name,
                     const std::string& help, Text& text) {
  return AddFlag(app, name, value_name, help, "a " + value_name, [&text](const std::string& value) {
    text = value;
    return !value.empty();
  });
}

template <typename Count>
CLI::Option* AddCount(CLI::App& app, const std::string& name, const std::string& help, Count& count,
                      uint64_t least = 1, uint64_t most = 1'000'000'000'000'000) {
  return AddFlag(app, name, "N", help, absl::StrCat("a whole number from ", least, " to ", most),
                 [=, &count](const std::string& value) {
                   double number = 0;  // So that 1e6 works.
                   const bool valid = absl::SimpleAtod(value, &number) &&
                                      number == std::floor(number) && number >= least &&
                                      number <= most;
                   if (valid) count = static_cast<uint64_t>(number);
                   return valid;
                 });
}

template <typename Duration>
CLI::Option* AddSeconds(CLI::App& app, const std::string& name, const std::string& help,
                        Duration& duration, bool may_be_zero = false) {
  return AddFlag(
      app, name, "SECONDS", help,
      absl::StrCat(may_be_zero ? "a time" : "a time above zero", ", such as 2, 0.5 or 500ms"),
      [=, &duration](const std::string& value) {
        absl::Duration parsed;
        const bool valid =
            absl::ParseDuration(value, &parsed) || absl::ParseDuration(value + "s", &parsed);
        duration = parsed;
        return valid &&
               (parsed > absl::ZeroDuration() || (may_be_zero && parsed == absl::ZeroDuration()));
      });
}

inline bool ParseBytes(std::string text, size_t& bytes) {
  try {
    return CLI::AsSizeValue(/*kb_is_1000=*/true)(text).empty() && absl::SimpleAtoi(text, &bytes);
  } catch (const CLI::ValidationError&) {
    return false;
  }
}

inline CLI::Option* AddBytes(CLI::App& app, const std::string& name, const std::string& help,
                             std::function<void(size_t)> store) {
  return AddFlag(app, name, "BYTES", help, "a size up to 1GiB, such as 64, 4KiB or 1MB",
                 [store = std::move(store)](const std::string& value) {
                   size_t bytes = 0;
                   const bool valid = ParseBytes(value, bytes) && bytes <= size_t{1} << 30;
                   if (valid) store(bytes);
                   return valid;
                 });
}

template <typename Value>
CLI::Option* AddChoice(CLI::App& app, const std::string& name, const std::string& help,
                       Value& chosen, const std::vector<std::pair<std::string, Value>>& choices) {
  const std::string words = absl::StrJoin(
      choices, "|", [](std::string* out, const auto& choice) { out->append(choice.first); });
  return AddFlag(app, name, words, help, words, [=, &chosen](const std::string& value) {
    for (const auto& [word, meaning] : choices) {
      if (word != value) continue;
      chosen = meaning;
      return true;
    }
    return false;
  });
}

inline void AddHeaders(CLI::App& app, const std::string& help, Headers& headers) {
  AddFlag(app, "--header", "NAME:VALUE", help + "; may be repeated",
          "NAME:VALUE on one line, with a name of printable ASCII and no space",
          [&headers](const std::string& text) {
            const size_t colon = text.find(':');
            if (colon == 0 || colon == std::string::npos) return false;
            headers.emplace_back(text.substr(0, colon),
                                 absl::StripAsciiWhitespace(text.substr(colon + 1)));
            return std::ranges::all_of(headers.back().first, absl::ascii_isgraph) &&
                   text.find_first_of("\r\n") == std::string::npos;
          })
      ->take_all();
}

}  // namespace xrcbus::cli

#endif  // XRCBUS_CLI_FLAGS_H_
