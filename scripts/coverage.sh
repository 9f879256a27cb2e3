#!/bin/bash
# Prints the share of each folder's lines that have run in a build with --enable-coverage.
#
# usage: scripts/coverage.sh BUILD_DIR
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t notes < <(find "$1"/obj/{lib,module} -name '*.gcno' 2>/dev/null)
((${#notes[@]})) || { echo "coverage.sh: $1 was not built with --enable-coverage" >&2 && exit 1; }

gcov --no-output "${notes[@]}" 2>/dev/null | awk -F "[':% ]+" '
	function add(name) { lines[name] += $5; ran[name] += $3 * $5 / 100 }
	$1 == "File" { split($2, part, "/") }
	$1 == "Lines" && part[1] ~ /^(lib|module)$/ {
		add(part[1] "/" part[2] (part[1] == "module" ? "/" part[3] : ""))
		add(part[1])
		delete part
	}
	END { for (name in lines) printf "%-22s %5.1f%% of %d\n", name, 100 * ran[name] / lines[name], lines[name] }
' | sort
