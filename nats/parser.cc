#include "nats/parser.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>

namespace xrcbus::nats {
namespace {

using Kind = Op::Kind;

struct Verb {
  std::string_view name;
  Kind kind;
  bool needs_blank;  // After the name.
  bool has_headers = false;
};

// No name is the start of another. The most frequent comes first.
constexpr Verb kClientVerbs[] = {
    {"PUB", Kind::kMessage, true},      {"HPUB", Kind::kMessage, true, true},
    {"SUB", Kind::kSubscribe, true},    {"UNSUB", Kind::kUnsubscribe, true},
    {"PING", Kind::kPing, false},       {"PONG", Kind::kPong, false},
    {"CONNECT", Kind::kConnect, false}, {"INFO", Kind::kInfo, false},
    {"+OK", Kind::kOk, false},          {"-ERR", Kind::kError, true},
};
constexpr Verb kServerVerbs[] = {
    {"LMSG", Kind::kMessage, true},  {"HMSG", Kind::kMessage, true, true},
    {"LS+", Kind::kSubscribe, true}, {"LS-", Kind::kUnsubscribe, true},
    {"PING", Kind::kPing, false},    {"PONG", Kind::kPong, false},
    {"INFO", Kind::kInfo, false},    {"+OK", Kind::kOk, false},
    {"-ERR", Kind::kError, true},
};

bool IsBlank(char c) { return c == ' ' || c == '\t'; }
char Upper(char c) { return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c; }

// The first verb that `input` starts with, or could once it is longer.
const Verb* FindVerb(std::span<const Verb> verbs, std::string_view input) {
  for (const Verb& verb : verbs) {
    const size_t common = std::min(verb.name.size(), input.size());
    size_t same = 0;
    while (same < common && Upper(input[same]) == verb.name[same]) ++same;
    if (same == common) return &verb;
  }
  return nullptr;
}

bool Invalid(std::string_view error, Op& op) {
  op.kind = Kind::kInvalid;
  op.text = error;
  return true;
}

bool Incomplete(size_t needed, Op& op) {
  op.size = needed;
  return false;
}

// Nine digits at most, as in nats-server, so that no sum of sizes overflows.
std::optional<size_t> Number(std::string_view word) {
  if (word.empty() || word.size() > 9) return std::nullopt;
  size_t number = 0;
  for (const char c : word) {
    if (c < '0' || c > '9') return std::nullopt;
    number = number * 10 + static_cast<size_t>(c - '0');
  }
  return number;
}

std::string_view Trim(std::string_view text) {
  while (!text.empty() && IsBlank(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsBlank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view TakeLastWord(std::string_view& rest) {
  while (!rest.empty() && IsBlank(rest.back())) rest.remove_suffix(1);
  size_t start = rest.size();
  while (start > 0 && !IsBlank(rest[start - 1])) --start;
  const std::string_view word = rest.substr(start);
  rest.remove_suffix(word.size());
  return word;
}

bool Subscription(std::string_view line, bool from_server, Op& op) {
  std::array<std::string_view, 4> words;
  size_t count = 0;
  while (count < words.size() && !(words[count] = TakeWord(line)).empty()) ++count;
  if (from_server) {
    // LS+ gives a group's weight too; a leaf has no use for it, as it prefers its own members.
    const size_t with_queue = op.kind == Kind::kSubscribe ? 3 : 2;
    if (count != 1 && count != with_queue) return Invalid(kParserError, op);
    op.subject = words[0];
    op.queues = words[1];
  } else if (op.kind == Kind::kSubscribe) {
    if (count != 2 && count != 3) return Invalid(kParserError, op);
    op.subject = words[0];
    op.queues = count == 3 ? words[1] : std::string_view();
    op.sid = words[count - 1];
  } else {
    if (count != 1 && count != 2) return Invalid(kParserError, op);
    op.sid = words[0];
    op.limit = Number(words[1]).value_or(0);
  }
  return true;
}

}  // namespace

std::string_view TakeWord(std::string_view& rest) {
  while (!rest.empty() && IsBlank(rest.front())) rest.remove_prefix(1);
  size_t end = 0;
  while (end < rest.size() && !IsBlank(rest[end])) ++end;
  const std::string_view word = rest.substr(0, end);
  rest.remove_prefix(end);
  return word;
}

[[gnu::flatten]] bool Parser::Next(std::string_view input, Op& op) const {
  if (input.empty()) return Incomplete(1, op);
  if (state_ == State::kStranger && Upper(input[0]) != 'C') {
    return Invalid(kAuthorizationViolation, op);
  }
  const bool from_server = state_ == State::kServer;
  const Verb* verb = from_server ? FindVerb(kServerVerbs, input) : FindVerb(kClientVerbs, input);
  if (verb == nullptr) return Invalid(kUnknownOperation, op);
  size_t start = verb->name.size();
  if (input.size() <= start) return Incomplete(input.size() + 1, op);
  if (IsBlank(input[start])) {
    ++start;
  } else if (verb->needs_blank) {
    return Invalid(kUnknownOperation, op);
  }

  const size_t longest = from_server ? kMaxServerControlLine : kMaxControlLine;
  std::string_view line = input.substr(start, longest + 2);
  const size_t newline = line.find('\n');
  line = line.substr(0, newline);
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (line.size() > longest) return Invalid(kControlLineExceeded, op);
  if (newline == std::string_view::npos) return Incomplete(input.size() + 1, op);
  op.kind = verb->kind;
  op.size = start + newline + 1;

  if (op.kind != Kind::kMessage && op.kind != Kind::kSubscribe && op.kind != Kind::kUnsubscribe) {
    op.text = Trim(line);
    return true;
  }
  // These words are written into other lines, where a reader might take a CR for the end.
  if (!from_server && line.find('\r') != std::string_view::npos) return Invalid(kParserError, op);
  return op.kind == Kind::kMessage ? Message(input, line, verb->has_headers, op)
                                   : Subscription(line, from_server, op);
}

bool Parser::NextPart(std::string_view input, size_t missing, Op& op) {
  if (input.size() >= missing + 2) {
    if (input.substr(missing, 2) != "\r\n") return Invalid(kUnknownOperation, op);
    op.kind = Kind::kLastPart;
    op.payload = input.substr(0, missing);
    op.size = missing + 2;
    return true;
  }
  op.kind = Kind::kPart;
  op.payload = input.substr(0, missing - 1);
  op.size = op.payload.size();
  return op.size > 0 || Incomplete(input.size() + 1, op);
}

bool Parser::Message(std::string_view input, std::string_view line, bool has_headers,
                     Op& op) const {
  if (has_headers && state_ == State::kClient) return Invalid(kHeadersNotSupported, op);
  const std::optional<size_t> total = Number(TakeLastWord(line));
  const std::optional<size_t> headers = has_headers ? Number(TakeLastWord(line)) : 0;
  op.subject = TakeWord(line);
  op.reply = TakeWord(line);
  op.queues = Trim(line);
  if (!total || !headers || *headers > *total || op.subject.empty()) {
    return Invalid(kParserError, op);
  }
  if (!op.queues.empty()) {
    // "+ REPLY QUEUE..." or "| QUEUE...".
    if (state_ != State::kServer || (op.reply != "+" && op.reply != "|")) {
      return Invalid(kParserError, op);
    }
    op.reply = op.reply == "+" ? TakeWord(op.queues) : std::string_view();
    op.queues = Trim(op.queues);
  }
  if (*total > max_payload_) return Invalid(kPayloadViolation, op);

  const size_t start = op.size;
  if (*total > kLargestWholeMessage) {
    // An announcement alone makes the broker set nothing aside.
    const size_t enough = start + kLargestWholeMessage;
    if (input.size() < enough) return Incomplete(enough, op);
    op.kind = Kind::kHead;
    op.headers = input.substr(start, std::min(*headers, kLargestWholeMessage));
    op.headers_size = *headers;
    op.payload_size = *total - *headers;
    return true;
  }
  const size_t end = start + *total;
  if (input.size() > end && input[end] != '\r') return Invalid(kUnknownOperation, op);
  if (input.size() < end + 2) return Incomplete(std::max(end, input.size()) + 1, op);
  if (input[end + 1] != '\n') return Invalid(kUnknownOperation, op);
  op.headers = input.substr(start, *headers);
  op.payload = input.substr(start + *headers, *total - *headers);
  op.size = end + 2;
  return true;
}

}  // namespace xrcbus::nats
