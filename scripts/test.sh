#!/bin/bash
# Installs what is missing, builds, lints and runs every test.
#
# usage: scripts/test.sh [STAGE]...
# Without a stage these run: lint default abi manual install asan stress iscsi tsan fuzz ceph guest
# demo. make soak runs the long ones, power and soak among them.
# With CI set in the environment, a skipped test counts as a failure.
set -euo pipefail
cd "$(dirname "$0")/.."

passed=0 failed=0 skipped=0 failures=()
parts=(--with-{aio,uring,rdma,pmem,rbd,vhost,http})
make=(make --no-print-directory "-j$(nproc)")

# check NAME COMMAND...: count a command as one test.
check() {
	if "${@:2}"; then
		passed=$((passed + 1))
	else
		failed=$((failed + 1)) failures+=("$1")
	fi
}

# suite NAME BUILD_DIR MAKE_TARGET: run pytest, and add up its report.
suite() {
	local report=$2/$3.xml status=0 total=0 bad=0 skips=0

	rm -f "$report"
	"${make[@]}" "B=$2" "$3" "PYTEST_FLAGS=-q --junitxml=$report" || status=$?
	if [[ -f $report ]]; then
		read -r total bad skips < <(python3 -c '
import sys, xml.etree.ElementTree as xml
cases = [{child.tag for child in case} for case in xml.parse(sys.argv[1]).iter("testcase")]
print(len(cases), sum(bool(c & {"failure", "error"}) for c in cases), sum("skipped" in c for c in cases))
' "$report")
	fi
	passed=$((passed + total - bad - skips))
	[[ -z ${CI-} ]] || bad=$((bad + skips)) skips=0
	# A build error, or a pytest that found nothing, leaves no failed test in the report.
	((status == 0 || bad > 0)) || bad=1
	failed=$((failed + bad)) skipped=$((skipped + skips))
	((bad == 0)) || failures+=("$1")
}

stage_lint() { check lint "${make[@]}" --keep-going --output-sync lint; }
stage_default() { suite default build test; }
stage_abi() { check abi "${make[@]}" abi-check; }
stage_manual() { suite manual build test-manual; }
stage_install() { suite install build test-install; }
stage_soak() { suite soak build test-soak; }
stage_power() { suite power build test-power; }
stage_ceph() { suite ceph build test-ceph; }
stage_guest() { suite guest build test-guest; }
stage_demo() { check demo scripts/demo.sh --seconds 1; }

configure_asan() {
	./configure --build-dir=build/asan --enable-asan --enable-werror "${parts[@]}" "--with-fio=$fio" >/dev/null
}

stage_asan() {
	configure_asan
	suite asan build/asan test
}

# Caps on memory cannot work under ASan, so those tests use the optimised build.
stage_stress() {
	configure_asan
	check programs "${make[@]}" --silent programs
	suite stress build/asan test-stress
}

stage_iscsi() {
	configure_asan
	suite iscsi build/asan test-iscsi
}

stage_tsan() {
	./configure --build-dir=build/tsan --enable-debug --enable-tsan --enable-werror >/dev/null
	suite tsan build/tsan test-teardown
}

stage_fuzz() {
	./configure --build-dir=build/fuzz --enable-fuzz --enable-werror "${parts[@]}" "--with-fio=$fio" >/dev/null
	check clang "${make[@]}" B=build/fuzz all
	suite fuzz build/fuzz test-fuzz
}

(($#)) || set -- lint default abi manual install asan stress iscsi tsan fuzz ceph guest demo
for stage; do
	declare -F "stage_$stage" >/dev/null || { sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; }
done

scripts/pkgdep.sh --test
fio=$(scripts/fio_headers.sh)
./configure --enable-werror "${parts[@]}" "--with-fio=$fio" >/dev/null
for stage; do
	printf '\n== %s (at %d s)\n' "$stage" "$SECONDS"
	"stage_$stage"
done

echo
((failed == 0)) || echo "Failed stages: ${failures[*]}"
summary="$passed passed, $failed failed"
((skipped == 0)) || summary+=", $skipped skipped"
echo "$summary"
((failed == 0))
