# shellcheck shell=bash disable=SC2154 # the variables are tools/test's
# The lanes of tools/test. Each leaves JUnit XML in $report, and fails if anything in it did.

# Fuzzers share the ASan lane's objects, so that lane instruments the code that parses input.
ASAN=(--config=asan '--per_file_copt=^(proto|core|nats)/,-_test\.cc$@-fsanitize=fuzzer-no-link')

# Programs that run on any device, as paths under bazel-bin.
DEVICE_SUITES=(tests/conformance/conformance_test tests/transport_test)
GUEST_SUITE=tests/guest/guest_test

label_of() { echo "//${1%/*}:${1##*/}"; }

fuzzers() { bazel query "attr(tags, '\\bfuzz\\b', set(${targets[*]}))"; }

# bazel_tests ARGUMENT...: reads from Bazel's event log which reports this run wrote.
bazel_tests() {
  local events=$report/events.json status=0 file
  bazel test --keep_going --build_tests_only --nocache_test_results --test_timeout=300,600,1200,3600 \
    "--build_event_json_file=$events" "$@" || status=$?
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

tsan_lane() { bazel_tests --config=tsan -- "${targets[@]}"; }

asan_lane() {
  local found
  found=$(fuzzers) || return
  # shellcheck disable=SC2086 # a list of labels
  bazel_tests "${ASAN[@]}" -- "${targets[@]}" $found
}

fuzz_lane() {
  local found
  found=$(fuzzers) || return
  # shellcheck disable=SC2086 # a list of labels
  bazel_tests "${ASAN[@]}" --test_arg=-seed=0 \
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
