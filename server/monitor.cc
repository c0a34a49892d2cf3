#include "server/monitor.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/text.h"
#include "server/metrics.h"

namespace xrcbus::server {
namespace {

HttpResponse With(HttpResponse response, std::string_view header, std::string_view value) {
  response.headers.emplace_back(header, value);
  return response;
}

HttpResponse Health(broker::Broker& broker, bool draining) {
  if (draining) return HttpResponse::Line(503, "draining");
  // This returns only if every shard still answers.
  const std::string outage = broker.GetStats().outage;
  return outage.empty() ? HttpResponse::Line(200, "ok") : HttpResponse::Line(503, outage);
}

// Null if the request may see stats.
std::optional<HttpResponse> Refusal(const broker::Access& access, const HttpRequest& request,
                                    const core::Socket& from) {
  if (const absl::Status admitted = access.CheckPeer(from); !admitted.ok())
    return HttpResponse::Line(absl::IsUnavailable(admitted) ? 503 : 403, core::Cat(admitted));
  const std::string scheme = "Bearer ";
  const std::string& credentials = request.authorization;
  const auto user = access.Authenticate(
      absl::StartsWithIgnoreCase(credentials, scheme) ? credentials.substr(scheme.size()) : "");
  if (!user.ok()) {
    return With(
        HttpResponse::Line(401, core::Cat(user.status(), "; send Authorization: Bearer TOKEN")),
        "WWW-Authenticate", "Bearer");
  }
  if ((*user)->stats) return std::nullopt;
  return HttpResponse::Line(403,
                            core::Cat("user ", core::Quote((*user)->name), " may not see stats"));
}

}  // namespace

HttpServer::Responder Monitor(broker::Broker& broker, const std::atomic<bool>& draining) {
  return [&broker, &draining](const HttpRequest& request,
                              const core::Socket& from) -> HttpResponse {
    if (request.method != "GET" && request.method != "HEAD")
      return With(HttpResponse::Line(405, "only GET and HEAD are served"), "Allow", "GET, HEAD");
    if (request.path == "/healthz") return Health(broker, draining);
    if (request.path != "/metrics" && request.path != "/stats")
      return HttpResponse::Line(404, "the pages are /metrics, /healthz and /stats");
    if (std::optional<HttpResponse> refusal = Refusal(broker.access(), request, from))
      return *std::move(refusal);
    const broker::Stats stats = broker.GetStats();
    if (request.path == "/metrics")
      return {.content_type = kMetricsContentType, .body = ToMetrics(stats)};
    return {.content_type = "application/json", .body = broker::ToJson(stats) + "\n"};
  };
}

}  // namespace xrcbus::server
