#!/bin/bash
# Unpacks Debian packages into a cache, and prints the folder. Nothing is installed, so no service
# is started or enabled. Remove the folder to get newer versions.
#
# usage: scripts/unpack.sh PACKAGE...
set -euo pipefail

[[ ${1:--} != -* ]] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; }
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gyre-packages
tree=$cache/$1
[[ ! -d $tree ]] || exec echo "$tree"

mkdir -p "$cache"
work=$(mktemp -d "$cache/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial"
cd "$work"

# Package lists of our own: the machine's may be stale, and only root can update those.
apt=(apt-get -qq -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work"
	-o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update >&2 || :
"${apt[@]}" download "$@" >&2
for package in *.deb; do dpkg -x "$package" tree; done
mv -T tree "$tree" 2>/dev/null || [[ -d $tree ]] # another run may have won
echo "$tree"
