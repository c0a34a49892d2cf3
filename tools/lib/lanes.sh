# shellcheck shell=bash disable=SC2154 # the variables are tools/test's
# The lanes of tools/test. Each leaves JUnit XML in $report, and fails if anything in it did.

# The suites that a sanitizer leaves to --full, as patterns of labels. For ASan they are the long
# ones that mostly exercise test code. For TSan, also those that add no thread to the rest's.
ASAN_REST='^//(softrdma|tests/conformance|tests/simulation)[/:]|^//tests:examples_test$|^//tests/store:simulation_test$'
TSAN_REST=$ASAN_REST'|^//(broker/(common|routing)|cli|core/stream|nats|server|tests/wire)[/:]'
TSAN_REST+='|^//tests:cli_test$|^//tests/large:|:repair_test$'

# Programs that run on any device, as paths under bazel-bin.
DEVICE_SUITES=(tests/conformance/conformance_test tests/transport_test)
GUEST_SUITE=tests/guest/guest_test

label_of() { echo "//${1%/*}:${1##*/}"; }

fuzzers() { bazel query "attr(tags, '\\bfuzz\\b', set(${targets[*]}))"; }

# suites intersect|except PATTERN: the tests that a wildcard finds, and that do or do not match.
suites() {
  bazel query "let all = tests(//...) except attr(tags, '\\bmanual\\b', //...) in
    \$all $1 filter('$2', \$all)"
}

# CI's share of the tests under a sanitizer that leaves PATTERN to --full, unless some were named.
chosen_suites() { if [[ ${targets[*]} == //... ]]; then suites except "$1"; else echo "${targets[*]}"; fi; }

# bazel_tests ARGUMENT...: reads from Bazel's event log which reports this run wrote.
bazel_tests() {
  local events=$report/events.json status=0 file
  bazel test --keep_going --build_tests_only --nocache_test_results --test_timeout=300,600,1200,3600 \
    ${nats_server:+"--test_env=XRCBUS_NATS_SERVER=$nats_server"} "--build_event_json_file=$events" "$@" || status=$?
  jq -r '.testResult.testActionOutput[]? | select(.name == "test.xml") | .uri' "$events" |
    while read -r file; do
      install -D -m 644 "${file#file://}" "$report/${file##*/testlogs/}"
    done || status=1
  return "$status"
}

# run_built PROGRAM [ARGUMENT...]: runs a test program as Bazel would, without Bazel.
run_built() {
  local program=$built/$1 scratch status=0
  shift
  scratch=$(mktemp -d)
  (cd "$program.runfiles/xrcbus" &&
    TEST_SRCDIR=$program.runfiles TEST_WORKSPACE=xrcbus TEST_TMPDIR=$scratch \
      XML_OUTPUT_FILE=$report/${program##*/}.xml timeout --foreground 1200 "$program" "$@") || status=$?
  rm -rf "$scratch"
  return "$status"
}

build_programs() {
  local program labels=()
  for program; do labels+=("$(label_of "$program")"); done
  bazel build "${labels[@]}" && built=$(bazel info bazel-bin)
}

host_lane() { bazel_tests ${XRCBUS_DISK_CACHE:+"--disk_cache=$XRCBUS_DISK_CACHE"} -- "${targets[@]}"; }

soak_lane() { bazel_tests --test_env=XRCBUS_STRESS_DIVISOR=1 -- "${targets[@]}"; }

mlx5_lane() {
  bazel_tests ${XRCBUS_DISK_CACHE:+"--disk_cache=$XRCBUS_DISK_CACHE"} \
    ${XRCBUS_STRESS_DIVISOR:+--test_env=XRCBUS_STRESS_DIVISOR} //tests/mlx5:lane
}

compat_lane() { XRCBUS_REPORTS=$reports tools/lib/pytest-lane compat; }

# sanitized CONFIG COMMAND...: runs the tests that the command lists.
sanitized() {
  local found
  found=$("${@:2}") || return
  # shellcheck disable=SC2086 # a list of labels
  bazel_tests "--config=$1" -- $found
}

asan_suites() { chosen_suites "$ASAN_REST" && fuzzers; }
asan_lane() { sanitized asan asan_suites; }
tsan_lane() { sanitized tsan chosen_suites "$TSAN_REST"; }
asan-rest_lane() { sanitized asan suites intersect "$ASAN_REST"; }
tsan-rest_lane() { sanitized tsan suites intersect "$TSAN_REST"; }

fuzz_lane() {
  local found
  found=$(fuzzers) || return
  # shellcheck disable=SC2086 # a list of labels
  bazel_tests --config=asan --test_arg=-seed=0 \
    "--test_arg=-max_total_time=$seconds" "--test_timeout=$((seconds + 300))" -- $found
}

device_lane() {
  local program status=0
  [[ $built ]] || build_programs "${DEVICE_SUITES[@]}" || return
  for program in "${DEVICE_SUITES[@]}"; do
    XRCBUS_TEST_ADDRESS=$address XRCBUS_TEST_BIND=${bind:-$address} run_built "$program" || status=1
  done
  return "$status"
}

# The guest's own suite goes last, since it pulls the cable.
inside_guest() {
  local status=0
  XRCBUS_REPORTS=$report tools/test --built "$built" --device 192.0.2.1 --bind 192.0.2.2 || status=1
  run_built "$GUEST_SUITE" && return "$status"
}

guest_lane() {
  build_programs "${DEVICE_SUITES[@]}" "$GUEST_SUITE" || return
  env "built=$built" "report=$report" XRCBUS_STRESS_DIVISOR=20 tools/rdma-vm --timeout 1800 \
    --writable "$report" -- bash -c 'source tools/lib/lanes.sh && inside_guest'
}
