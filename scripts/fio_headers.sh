#!/bin/bash
# Gets the headers of the installed fio from the distribution's source package, and prints their
# folder. They go under ~/.cache/gyre-fio. It needs no root, and changes none of apt's own files.
#
# usage: ./configure --with-fio="$(scripts/fio_headers.sh)"
set -euo pipefail

die() {
	echo "fio_headers.sh: $*" >&2
	exit 1
}

(($# == 0)) || { sed -n '2,/^set /s/^# \?//p' "$0" && exit 0; }
version=$(dpkg-query -W -f '${source:Version}' fio 2>/dev/null) || true
[[ -n $version ]] || die "the fio package is not installed; run scripts/pkgdep.sh --test"
command -v dpkg-source >/dev/null || die "install dpkg-dev, or run scripts/pkgdep.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gyre-fio
headers=$cache/${version//:/_}
[[ ! -d $headers ]] || exec echo "$headers"

mkdir -p "$cache"
work=$(mktemp -d "$cache/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/sources" "$work/lists/partial" "$work/headers"
cd "$work"

# Most machines list no source packages, so a copy of their lists asks for those instead.
list='' parts='' count=0
eval "$(apt-config shell list Dir::Etc::sourcelist/f parts Dir::Etc::sourceparts/d)"
for file in "$list" "$parts"/*.list "$parts"/*.sources; do
	[[ -r $file ]] || continue
	count=$((count + 1))
	sed -E '/^\s*deb-src\s/d; s/^\s*deb\s/deb-src /; s/^Types:.*/Types: deb-src/I' "$file" \
		>"sources/$count.${file##*.}"
done
apt=(apt-get -qq -o Dir::Etc::sourcelist=/dev/null -o "Dir::Etc::sourceparts=$work/sources"
	-o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")

# A third party's archive may have no sources, which matters only if fio is then not found.
"${apt[@]}" update &>log || true
"${apt[@]}" source "fio=$version" &>>log ||
	die "cannot get the source of fio $version; if it was superseded, upgrade fio:"$'\n'"$(<log)"
cd fio-*/
./configure --disable-native &>../log || die "fio's configure failed:"$'\n'"$(<../log)"
find . -name '*.h' -exec cp --parents -t ../headers {} +
mv -T ../headers "$headers" 2>/dev/null || [[ -d $headers ]]
echo "$headers"
