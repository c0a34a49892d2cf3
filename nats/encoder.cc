#include "nats/encoder.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/escaping.h"
#include "core/base/subject.h"
#include "core/base/text.h"

namespace xrcbus::nats {
namespace {

constexpr std::string_view kLineEnd = "\r\n";
constexpr size_t kLongestNumber = 20;
// A verb, a reply marker, two numbers, their blanks and both line ends.
constexpr size_t kFraming = 64;

bool IsWord(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
  return core::IsPlainSubject(text) || (!text.empty() && std::ranges::none_of(text, is_space));
}

// What a message's line says.
struct Head {
  std::string_view subject;
  std::string_view reply;
  size_t headers_size = 0;
  size_t payload_size = 0;

  bool addressed() const { return IsWord(subject) && (reply.empty() || IsWord(reply)); }
  size_t longest_line() const { return subject.size() + reply.size() + kFraming; }
};

Head HeadOf(const proto::MessageParts& message) {
  return {message.subject, message.reply, message.headers.size(), message.payload.size()};
}

size_t BodyOffset(proto::Record record) {
  return proto::kRecordHeaderSize + record.subject().size() + record.reply().size();
}

Head HeadOf(proto::Record record, const Subjects& subjects, bool with_headers) {
  const size_t headers_size = record.header().headers_size;
  return {subjects.subject, subjects.reply, with_headers ? headers_size : 0,
          record.size() - BodyOffset(record) - headers_size};
}

proto::MessageParts PartsOf(proto::Record record, const Subjects& subjects, bool with_headers) {
  return {subjects.subject, subjects.reply, with_headers ? record.headers() : std::string_view(),
          record.payload()};
}

char* Word(char* at, std::string_view word) {
  at = proto::CopyBytes(at, word);
  *at = ' ';
  return at + 1;
}

char* LineEnd(char* at) {
  at[0] = '\r';
  at[1] = '\n';
  return at + 2;
}

char* Sizes(char* at, const Head& head) {
  if (head.headers_size > 0) {
    at = std::to_chars(at, at + kLongestNumber, head.headers_size).ptr;
    *at++ = ' ';
  }
  return LineEnd(std::to_chars(at, at + kLongestNumber, head.headers_size + head.payload_size).ptr);
}

// These two reserve room for the line and `extra` bytes, and return the line's end, or null.
char* ClientLine(const Head& head, std::string_view sid, size_t extra, OutputBuffer& out) {
  if (!head.addressed()) return nullptr;
  char* at = out.Reserve(head.longest_line() + sid.size() + extra);
  if (head.headers_size > 0) *at++ = 'H';
  at = Word(Word(Word(at, "MSG"), head.subject), sid);
  if (!head.reply.empty()) at = Word(at, head.reply);
  return Sizes(at, head);
}

char* LeafLine(const Head& head, std::span<const std::string> queues, size_t extra,
               OutputBuffer& out) {
  if (!head.addressed() || !std::ranges::all_of(queues, IsWord)) return nullptr;
  size_t most = head.longest_line() + extra;
  for (const std::string& queue : queues) most += queue.size() + 1;
  char* at = Word(out.Reserve(most), head.headers_size == 0 ? "LMSG" : "HMSG");
  at = Word(at, head.subject);
  if (!queues.empty()) at = Word(at, head.reply.empty() ? "|" : "+");
  if (!head.reply.empty()) at = Word(at, head.reply);
  for (const std::string& queue : queues) at = Word(at, queue);
  return Sizes(at, head);
}

bool WriteBody(char* at, const proto::MessageParts& message, OutputBuffer& out) {
  if (at == nullptr) return false;
  out.Commit(LineEnd(proto::CopyBytes(proto::CopyBytes(at, message.headers), message.payload)));
  return true;
}

}  // namespace

bool WriteMessage(const proto::MessageParts& message, std::string_view sid, OutputBuffer& out) {
  const size_t body = message.headers.size() + message.payload.size();
  return WriteBody(ClientLine(HeadOf(message), sid, body, out), message, out);
}

bool WriteLeafMessage(const proto::MessageParts& message, std::span<const std::string> queues,
                      OutputBuffer& out) {
  const size_t body = message.headers.size() + message.payload.size();
  return WriteBody(LeafLine(HeadOf(message), queues, body, out), message, out);
}

[[gnu::flatten]] bool MessageWriter::Begin(std::string_view piece, const Subjects& subjects,
                                           bool with_headers, std::string_view sid) {
  const proto::Record record(piece.data());
  if (record.size() == piece.size()) {
    return WriteMessage(PartsOf(record, subjects, with_headers), sid, out_);
  }
  const char* end = ClientLine(HeadOf(record, subjects, with_headers), sid, 0, out_);
  if (end == nullptr) return false;
  out_.Commit(end);
  BeginBody(piece, with_headers);
  return true;
}

bool MessageWriter::BeginLeaf(std::string_view piece, const Subjects& subjects, bool with_headers,
                              std::span<const std::string> queues) {
  const proto::Record record(piece.data());
  if (record.size() == piece.size()) {
    return WriteLeafMessage(PartsOf(record, subjects, with_headers), queues, out_);
  }
  const char* end = LeafLine(HeadOf(record, subjects, with_headers), queues, 0, out_);
  if (end == nullptr) return false;
  out_.Commit(end);
  BeginBody(piece, with_headers);
  return true;
}

void MessageWriter::BeginBody(std::string_view piece, bool with_headers) {
  const proto::Record record(piece.data());
  skipped_ = with_headers ? 0 : record.header().headers_size;
  missing_ = record.size() - BodyOffset(record);
  out_.ExpectParts(missing_ - skipped_ + kLineEnd.size());
  Continue(piece.substr(BodyOffset(record)));
}

void MessageWriter::Continue(std::string_view piece) {
  if (missing_ == 0) return;
  missing_ -= piece.size();
  const size_t skip = std::min(skipped_, piece.size());
  skipped_ -= skip;
  out_.AppendPart(piece.substr(skip));
  if (missing_ == 0) out_.AppendPart(kLineEnd);
}

bool WriteInterest(std::string_view pattern, std::string_view queue, size_t count,
                   OutputBuffer& out) {
  if (!IsWord(pattern) || (!queue.empty() && !IsWord(queue))) return false;
  std::string line = core::Cat(count > 0 ? "LS+ " : "LS- ", pattern);
  if (!queue.empty()) line += core::Cat(" ", queue);
  if (!queue.empty() && count > 0) line += core::Cat(" ", count);
  out.Append(line + "\r\n");
  return true;
}

void WriteError(std::string_view text, OutputBuffer& out) {
  out.Append(core::Cat("-ERR '", text, "'\r\n"));
}

std::string Quoted(std::string_view text) {
  return core::Cat("\"", absl::Utf8SafeCHexEscape({text.data(), text.size()}), "\"");
}

}  // namespace xrcbus::nats
