#include "cli/arguments.h"

#include <unistd.h>

#include <algorithm>
#include <optional>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/common/times.h"
#include "cli/completion.h"
#include "cli/flags.h"

namespace xrcbus::cli {
namespace {

bool TakeFrom(const std::string& value, SubscribeOptions& options) {
  options.from = value == "now"     ? From::kNow
                 : value == "last"  ? From::kLast
                 : value == "start" ? From::kStart
                                    : From::kTime;
  if (options.from != From::kTime) return true;
  if (const std::optional<absl::Time> time = ParseTime(value, absl::Now(), absl::LocalTimeZone())) {
    options.time = *time;
    return true;
  }
  options.from = From::kCursor;
  options.cursor = value;
  return value.starts_with("1.");
}

class Parser {
 public:
  Parser();
  absl::StatusOr<Invocation> Parse(std::vector<std::string> words);

 private:
  // Adds a command that becomes the invocation's if the user names it.
  template <typename Command>
  CLI::App& AddCommand(CLI::App& parent, const std::string& name, const std::string& help,
                       const Command& command, const std::string& examples) {
    CLI::App& app = *parent.add_subcommand(name, help);
    app.callback([this, &command] { invocation_.command = command; });
    app.footer("Examples:\n" + examples);
    return app;
  }

  void AddPub();
  void AddSub();
  void AddRequest();
  void AddReply();
  void AddStats();
  CLI::App& AddConsumers();
  void AddBench(CLI::App& app, BenchCommand& bench);
  void AddConnection(CLI::App& app, const std::string& group);
  static void AddListening(CLI::App& app, SubCommand& sub);
  static void AddFormat(CLI::App& app, const std::string& help, Format& format);
  absl::Status WrongUsage(const CLI::ParseError& error) const;

  CLI::App app_{"Publish and subscribe through an xrcbus broker, over RDMA.", "xrcbus"};
  Invocation invocation_;
  PubCommand pub_;
  SubCommand sub_;
  RequestCommand request_;
  SubCommand reply_;
  StatsCommand stats_;
  ConsumersCommand consumers_;
  DoctorCommand doctor_;
  BenchCommand latency_ = {.kind = BenchCommand::Kind::kLatency};
  BenchCommand throughput_ = {.kind = BenchCommand::Kind::kThroughput};
  std::string token_file_;
  std::optional<absl::Duration> reconnect_timeout_;
};

Parser::Parser() {
  app_.set_version_flag("--version", "xrcbus " + std::string(Version()),
                        "Print the version and exit");
  app_.require_subcommand(1);
  app_.get_formatter()->column_width(32);
  app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app_.get_formatter()->label("REQUIRED", "");
  app_.get_formatter()->label("Positionals", "Arguments");
  app_.group("Commands");

  AddPub();
  AddSub();
  AddRequest();
  AddReply();
  AddStats();
  CLI::App& consumers = AddConsumers();
  AddCommand(app_, "doctor", "Check this machine, and with --server the way to a broker", doctor_,
             "  xrcbus doctor\n  xrcbus doctor --server node7:7411");
  CLI::App& bench = *app_.add_subcommand("bench", "Measure latency or throughput through a broker");
  bench.require_subcommand(1);
  AddBench(AddCommand(bench, "latency", "Time from a publish until the same client receives it",
                      latency_,
                      "  xrcbus bench latency --spin\n  xrcbus bench latency --rate 100000 --size "
                      "64,4KiB --json"),
           latency_);
  AddBench(
      AddCommand(bench, "throughput", "Messages a second from one process to others", throughput_,
                 "  xrcbus bench throughput --sweep\n  xrcbus bench throughput --subscribers 16 "
                 "--server node7"),
      throughput_);

  // They may come before the command too, as an alias would put them, but are listed only after.
  AddConnection(app_, "");
  for (CLI::App* parent : {&app_, &bench, &consumers}) {
    for (CLI::App* command : parent->get_subcommands({})) {
      AddConnection(*command, command == &bench ? "" : "Connection");
    }
  }
  app_.footer(
      "Run \"xrcbus COMMAND --help\" for a command's options.\n"
      "Data goes to standard output, and all else to standard error.\n"
      "Exit status: 0 done, 1 failed, 2 wrong usage.");
}

void Parser::AddPub() {
  CLI::App& app =
      AddCommand(app_, "pub", "Publish a payload, a file, or each line of standard input", pub_,
                 "  xrcbus pub md.xnas.AAPL 189.30\n"
                 "  xrcbus pub daq.event --file event.bin\n"
                 "  tail -f app.log | xrcbus pub logs.app\n"
                 "  xrcbus pub --format json --speed 1 <recording.json");
  AddOperand(app, "SUBJECT", "Tokens with dots between, such as md.xnas.AAPL", pub_.subject);
  CLI::Option* payload =
      AddOperand(app, "PAYLOAD", "One message; put -- before it if it starts with -", pub_.payload);
  AddText(app, "--file", "PATH", "Send the whole file as one message; - is standard input",
          pub_.file)
      ->excludes(payload);
  app.add_flag_callback(
      "--verbatim", [this] { pub_.verbatim = true; },
      "Lines keep a CR before their LF, and a byte-order mark");
  AddHeaders(app, "A header for each message", pub_.headers);
  AddText(app, "--key", "KEY", "Messages with one key go to one member of a queue group, in order",
          pub_.key);
  AddChoice(app, "--format", "json replays what `sub --format json` wrote, and takes no SUBJECT",
            pub_.format, {{"raw", Format::kRaw}, {"json", Format::kJson}});
  AddFlag(app, "--speed", "FACTOR",
          "Replay at this many times the recorded pace (default flat out)",
          "a number above zero, such as 1, 10 or 0.5", [this](const std::string& value) {
            double& speed = pub_.speed.emplace();
            return absl::SimpleAtod(value, &speed) && speed > 0;
          });
}

void Parser::AddFormat(CLI::App& app, const std::string& help, Format& format) {
  AddChoice(app, "--format", help, format,
            {{"text", Format::kText}, {"raw", Format::kRaw}, {"json", Format::kJson}});
}

void Parser::AddListening(CLI::App& app, SubCommand& sub) {
  AddFlag(app, "PATTERN", "", "A subject, where * is one token and a final > is the rest", "",
          [&sub](const std::string& pattern) {
            sub.patterns.push_back(pattern);
            return true;
          })
      ->required();
  AddCount(app, "--count", "Exit after this many messages", sub.count);
  AddSeconds(app, "--timeout", "Exit after this long; a failure if --count is not reached",
             sub.timeout);
  AddFormat(app, "Escaped subject and payload (default), bare payload, or JSON", sub.format);
  CLI::Option* queue =
      AddText(app, "--queue", "GROUP", "Share the messages with the group's other members",
              sub.options.queue);
  AddSeconds(app, "--ack-wait", "When a job that is not taken goes to another member (default 30m)",
             sub.options.ack_wait)
      ->needs(queue);
  AddCount(app, "--max-deliveries", "When a job goes to _DEAD.SUBJECT instead (default 5)",
           sub.options.max_deliveries, 1, UINT32_MAX)
      ->needs(queue);
}

void Parser::AddSub() {
  CLI::App& app = AddCommand(app_, "sub", "Print the messages that match any pattern", sub_,
                             "  xrcbus sub 'md.*.AAPL' --from last --on-slow conflate\n"
                             "  xrcbus sub 'logs.>' --format raw --count 100 --timeout 10\n"
                             "  xrcbus sub 'md.>' 'orders.>' --format json >recording.json");
  SubscribeOptions& options = sub_.options;
  AddListening(app, sub_);
  app.get_option("PATTERN")->expected(1, -1)->allow_extra_args();
  AddChoice(app, "--on-slow", "What the broker does when this falls behind (default catch-up)",
            options.on_slow,
            {{"catch-up", SlowPolicy::kCatchUp},
             {"block", SlowPolicy::kBlock},
             {"drop", SlowPolicy::kDrop},
             {"conflate", SlowPolicy::kConflate},
             {"disconnect", SlowPolicy::kDisconnect}});
  AddSeconds(app, "--stall-timeout",
             "When a stuck block turns into catch-up (default 2; 0 is never). Implies block",
             options.stall_timeout, /*may_be_zero=*/true)
      ->each([&app, &options](const std::string&) {
        if (app.count("--on-slow") == 0) options.on_slow = SlowPolicy::kBlock;
      });
  AddBytes(app, "--max-pending", "How far behind counts as slow",
           [&options](size_t bytes) { options.max_pending_bytes = bytes; });
  AddFlag(
      app, "--from", "now|last|start|TIME|CURSOR",
      "Where to begin (default now); --format json gives cursors",
      "now, last, start, a cursor, or a time such as '2026-03-09 14:30', 14:30:05Z or '10m ago'",
      [&options](const std::string& value) { return TakeFrom(value, options); });
  AddFlag(app, "--consumer", "NAME", "Go on where NAME last stopped; the broker needs --data-dir",
          "a name that is not empty", [&options](const std::string& name) {
            options.consumer = name;
            return !name.empty();
          });
}

void Parser::AddRequest() {
  CLI::App& app = AddCommand(app_, "request", "Publish, and print the first answer", request_,
                             "  xrcbus request control.node7 status --timeout 1\n"
                             "  xrcbus request control.all status --replies all --timeout 1");
  AddOperand(app, "SUBJECT", "Where the responders listen", request_.subject)->required();
  CLI::Option* payload = AddOperand(app, "PAYLOAD", "The request", request_.payload);
  AddText(app, "--file", "PATH", "Send the whole file as the request; - is standard input",
          request_.file)
      ->excludes(payload);
  AddSeconds(app, "--timeout", "How long to wait for the answer (default 5)", request_.timeout);
  AddFormat(app, "Escaped subject and payload, bare payload (default), or JSON", request_.format);
  AddHeaders(app, "A header for the request", request_.headers);
  AddText(app, "--key", "KEY", "Requests with one key go to one member of a queue group",
          request_.key);
  AddFlag(app, "--replies", "N|all",
          "Print this many answers (default 1), or all until the timeout",
          "a whole number above zero, or all", [this](const std::string& value) {
            request_.replies = kAllReplies;
            return value == "all" ||
                   (absl::SimpleAtoi(value, &request_.replies) && request_.replies > 0);
          });
}

void Parser::AddReply() {
  CLI::App& app =
      AddCommand(app_, "reply", "Print the requests that match a pattern, and answer each", reply_,
                 "  xrcbus reply 'control.*' ready --queue nodes");
  AddListening(app, reply_);
  AddOperand(app, "PAYLOAD", "The answer", reply_.answer)->required();
  AddHeaders(app, "A header for each answer", reply_.answer_headers);
}

void Parser::AddStats() {
  CLI::App& app =
      AddCommand(app_, "stats", "Show the broker's clients, traffic and queue pairs", stats_,
                 "  xrcbus stats --watch\n  xrcbus stats --json | jq .queue_pairs");
  app.add_flag_callback(
      "--json", [this] { stats_.json = true; }, "Every figure, as one line of JSON");
  CLI::Option* watch = app.add_flag_callback(
      "--watch", [this] { stats_.watch = true; },
      "Refresh, with rates, and slow subscribers at the top");
  AddSeconds(app, "--interval", "Time between refreshes (default 1)", stats_.interval)
      ->needs(watch);
  AddCount(app, "--count", "Exit after this many refreshes", stats_.count)->needs(watch);
}

CLI::App& Parser::AddConsumers() {
  CLI::App& app =
      AddCommand(app_, "consumers", "List the named consumers with their lag, or delete one",
                 consumers_, "  xrcbus consumers\n  xrcbus consumers delete billing");
  app.require_subcommand(0, 1);
  app.add_flag_callback("--json", [this] { consumers_.json = true; }, "One line of JSON for each");
  CLI::App& remove = AddCommand(app, "delete", "Forget a consumer, and let its messages be dropped",
                                consumers_, "  xrcbus consumers delete billing");
  AddOperand(remove, "NAME", "A consumer that no connected subscriber has", consumers_.remove)
      ->required();
  return app;
}

void Parser::AddBench(CLI::App& app, BenchCommand& bench) {
  CLI::Option* size = AddBytes(app, "--size", "Payload size (default 64); several with commas",
                               [&bench](size_t bytes) { bench.sizes.push_back(bytes); })
                          ->delimiter(',')
                          ->take_all();
  app.add_flag_callback(
         "--sweep", [&bench] { bench.sizes.assign(kSweepSizes.begin(), kSweepSizes.end()); },
         "Each size from 16 B to 1 MiB, in steps of four times")
      ->excludes(size);
  AddCount(app, "--count", "Messages to time (default: by size and rate)", bench.count);
  AddCount(app, "--warmup", "Untimed messages first (default a tenth of --count)", bench.warmup, 0);
  AddCount(app, "--rate", "Send N a second; latency counts from when each was due", bench.rate, 1,
           1'000'000'000);
  if (bench.kind == BenchCommand::Kind::kThroughput) {
    AddCount(app, "--subscribers", "Subscriber processes (default 1)", bench.subscribers, 1, 1024);
    app.add_flag_callback(
        "--copy", [&bench] { bench.copy = true; },
        "Publish from a buffer; otherwise 128 KiB or more is claimed in place");
  }
  app.add_flag_callback(
      "--spin", [&bench] { bench.spin = true; }, "Never sleep; needs a core for each process");
  AddText(app, "--subject", "SUBJECT", "The subject to use (default bench.RANDOM)", bench.subject);
  AddSeconds(app, "--timeout", "Fail after this long with no progress (default 30)", bench.timeout);
  app.add_flag_callback(
      "--json", [&bench] { bench.json = true; }, "One line of JSON for each size");
}

void Parser::AddConnection(CLI::App& app, const std::string& group) {
  ClientOptions& options = invocation_.connection.options;
  const auto take_transports = [&options](const std::string& value) {
    const absl::StatusOr<Transports> transports = ParseTransports(value);
    if (transports.ok()) options.transports = *transports;
    return transports.ok();
  };
  for (CLI::Option* option : {
           AddText(app, "--server", "HOST:PORT",
                   absl::StrCat("The broker (default ", kDefaultServer, "); several with commas"),
                   invocation_.connection.servers),
           AddText(app, "--bind", "ADDR", "The source address, and so the device", options.bind),
           AddFlag(app, "--transports", "xrc,rc,tcp",
                   "Those allowed; xrc alone makes a fallback an error",
                   "some of xrc, rc and tcp, with commas", take_transports),
           AddText(app, "--xrc-domain", "PATH", "The file that names the XRC domain",
                   options.xrc_domain),
           AddText(app, "--name", "NAME", "Shown in the broker's stats and log", options.name),
           AddText(app, "--token-file", "PATH", "A file that holds a user's token", token_file_),
           AddSeconds(app, "--connect-timeout", "How long to try to connect (default 10)",
                      options.connect_timeout),
           AddSeconds(app, "--reconnect-timeout", "How long to try to get a lost connection back",
                      reconnect_timeout_, /*may_be_zero=*/true),
           AddCount(app, "--tos", "The IP type-of-service byte, which picks the fabric's queue",
                    options.tos, 0, 255),
           AddBytes(app, "--mtu", "The largest path MTU, 256 to 4096; the ports may lower it",
                    [&options](size_t bytes) { options.mtu = bytes; }),
           // Elsewhere a bare number is seconds, but other RDMA programs take an exponent here.
           AddFlag(app, "--ack-timeout", "TIME",
                   "How long a packet waits for its acknowledgement (default 67ms)",
                   "a time with its unit, such as 67ms",
                   [&options](const std::string& value) {
                     return absl::ParseDuration(value, &options.ack_timeout);
                   }),
       }) {
    option->group(group)->take_last();
  }
}

absl::Status Parser::WrongUsage(const CLI::ParseError& error) const {
  std::string path = "xrcbus";
  const CLI::App* named = &app_;
  while (!named->get_subcommands().empty()) {
    named = named->get_subcommands().front();
    path += " " + named->get_name();
  }
  const bool lacks_command = named->get_require_subcommand_min() > 0;
  const std::vector<std::string> unknown = app_.remaining(/*recurse=*/true);
  std::string problem = error.what();
  if (!unknown.empty()) {
    // Only the first word, and no value: it may be a token that was meant for another flag.
    const std::string& word = unknown.front();
    problem = word.starts_with('-')
                  ? "unknown flag " + word.substr(0, word.find('='))
                  : (lacks_command ? "unknown command \"" : "unexpected argument \"") + word + "\"";
  } else if (dynamic_cast<const CLI::ArgumentMismatch*>(&error) != nullptr) {
    problem = problem.substr(0, problem.find(':')) + " takes one value";
  } else if (lacks_command && dynamic_cast<const CLI::RequiredError*>(&error) != nullptr) {
    problem = "name one of " + absl::StrJoin(named->get_subcommands({}), ", ",
                                             [](std::string* out, const CLI::App* command) {
                                               *out += command->get_name();
                                             });
  }
  return absl::InvalidArgumentError(absl::StrCat(problem, "; see ", path, " --help"));
}

absl::StatusOr<Invocation> Parser::Parse(std::vector<std::string> words) {
  if (!words.empty() && words[0] == "--complete")
    return Invocation{PrintCommand{Complete(app_, std::span(words).subspan(1))}};
  std::ranges::replace(words, "++", kHiddenPlusPlus);
  std::ranges::reverse(words);
  try {
    app_.parse(words);
  } catch (const CLI::CallForHelp&) {
    return Invocation{PrintCommand{app_.help()}};
  } catch (const CLI::CallForVersion& version) {
    return Invocation{PrintCommand{std::string(version.what()) + "\n"}};
  } catch (const CLI::ParseError& error) {
    return WrongUsage(error);
  }

  ClientOptions& options = invocation_.connection.options;
  if (options.name.empty())
    options.name = absl::StrCat(app_.get_subcommands()[0]->get_name(), "-", getpid());
  // What runs until it is stopped outlasts any absence of the broker; a script's step must end.
  const bool endless = std::holds_alternative<SubCommand>(invocation_.command) || stats_.watch;
  options.reconnect_timeout =
      reconnect_timeout_.value_or(endless ? absl::InfiniteDuration() : absl::Seconds(10));
  if (!token_file_.empty()) {
    absl::StatusOr<std::string> token = ReadToken(token_file_);
    if (!token.ok()) return token.status();
    options.token = *std::move(token);
  }
  return invocation_;
}

}  // namespace

absl::StatusOr<Invocation> ParseArguments(std::vector<std::string> words) {
  return Parser().Parse(std::move(words));
}

}  // namespace xrcbus::cli
