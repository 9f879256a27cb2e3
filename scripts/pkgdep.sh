#!/bin/bash
# Installs the packages that Gyre needs and this Debian or Ubuntu machine lacks.
#
# usage: scripts/pkgdep.sh [--test] [--dry-run]
#   --test     also what the tests and the linters need
#   --dry-run  only print the missing packages
set -euo pipefail

build=(gcc g++ make libc6-dev pkg-config python3 dpkg-dev
	libdpdk-dev libjsoncpp-dev libnuma-dev libisal-dev libssl-dev libaio-dev liburing-dev librbd-dev
	librdmacm-dev libibverbs-dev ibverbs-providers libpmem-dev libmicrohttpd-dev)
checks=(openssl curl gnutls-bin systemd clang libclang-rt-dev llvm abigail-tools mandoc git
	libcunit1-dev python3-venv clang-format clang-tidy shellcheck valgrind)
iscsi=(libiscsi-bin qemu-utils qemu-block-extra)
ceph=(ceph-mon ceph-osd ceph-common)
guest=(qemu-system-x86 busybox-static kmod cpio socat xz-utils zstd iproute2 nvme-cli fio e2fsprogs
	dmsetup procps)

die() {
	echo "pkgdep.sh: $*" >&2
	exit 1
}

wanted=("${build[@]}") dry_run=''
for option; do
	case $option in
	--test) wanted+=("${checks[@]}" "${iscsi[@]}" "${ceph[@]}" "${guest[@]}") ;;
	--dry-run) dry_run=y ;;
	-h | --help) sed -n '2,/^set /s/^# \?//p' "$0" && exit 0 ;;
	*) die "unknown option $option; see --help" ;;
	esac
done
command -v apt-get >/dev/null || die "this is not Debian or Ubuntu; install the equivalents of: ${wanted[*]}"

missing=()
for package in "${wanted[@]}"; do
	[[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ ^installed ]] ||
		missing+=("$package")
done
((${#missing[@]})) || exit 0
[[ -z $dry_run ]] || exec printf '%s\n' "${missing[@]}"

root=()
if ((EUID != 0)); then
	command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
	root=(sudo)
fi

# Some of these packages bring services (Ceph, fio). policy-rc.d is how Debian is told to
# start none; a machine that has a policy of its own keeps it.
policy=/usr/sbin/policy-rc.d
if [[ ! -e $policy ]]; then
	trap '"${root[@]}" rm -f "$policy"' EXIT
	printf '#!/bin/sh\nexit 101\n' | "${root[@]}" install -m 755 /dev/stdin "$policy"
fi

echo "Installing: ${missing[*]}"
apt=("${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
"${apt[@]}" update || echo "pkgdep.sh: going on with the package lists as they are" >&2
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
