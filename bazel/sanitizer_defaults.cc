// Debian's Abseil is not instrumented, so ThreadSanitizer cannot see the atomic reference count
// that orders the last use of a shared absl::Status before its deletion. The deleting frame is in
// the library, or after a tail call in Status::Unref, which may be inlined.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the runtime's name
extern "C" const char* __tsan_default_suppressions() {
  return "race:libabsl_status.so\nrace:absl::*::Status::Unref\nrace:absl/status/status.h\n";
}

// The software device keeps a sleeping thread, for which ThreadSanitizer would wait at every exit.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the runtime's name
extern "C" const char* __tsan_default_options() { return "atexit_sleep_ms=0"; }
