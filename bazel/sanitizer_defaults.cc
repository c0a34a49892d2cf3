// Debian's Abseil is not instrumented, so ThreadSanitizer cannot see the atomic reference count
// that orders the last use of a shared absl::Status before its deletion. Naming the library, and
// not the function, needs no symbolizer.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the runtime's name
extern "C" const char* __tsan_default_suppressions() { return "race:libabsl_status.so\n"; }

// The software device keeps a sleeping thread, for which ThreadSanitizer would wait at every exit.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the runtime's name
extern "C" const char* __tsan_default_options() { return "atexit_sleep_ms=0"; }
