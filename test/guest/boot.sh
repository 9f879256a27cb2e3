#!/bin/bash
# Run a command as root in a throwaway QEMU guest (TCG) and exit with its status.
#
# usage: test/guest/boot.sh [OPTION]... -- COMMAND...
#   --cpus N        virtual CPUs (default 2)
#   --mem MiB       memory, at most 2048 (default 1024)
#   --timeout S     stop the guest after S seconds and exit 124 (default 600)
#   --kernel PKG    kernel package (default: the first that apt has of
#                   linux-image-6.12-amd64, linux-image-amd64, linux-image-generic)
#   --to-host P     guest's 10.0.2.100:P leads to the host's 127.0.0.1:P (needs socat)
#   --to-guest P    host's 127.0.0.1:P leads to the guest's 10.0.2.15:P
#   --console FILE  keep the kernel's console log in FILE
#   --channel PATH  QEMU connects to the Unix socket PATH; the guest's end is /dev/vport*p4
#   --qemu ARG      pass one argument to QEMU
#
# The guest sees the host's files, but only writes under the current directory
# reach the host. It has no other network access, no stdin, and of the caller's
# environment only PATH. Status 125: the guest failed to start or crashed.
set -euo pipefail

die() { echo "guest: $*" >&2; exit 125; }
number() { [[ $2 =~ ^[1-9][0-9]{0,5}$ ]] || die "$1 needs a positive number"; }

# One relay per connection. Its stderr is the connection, so it must not log there.
relay='socat -lf/dev/null -b65536 FD:0,,nodelay TCP:127.0.0.1'
cpus=2 mem=1024 limit=600 kernel='' console='' channel='' net=user,id=net,restrict=on,ipv6=off extra=()
while [[ ${1-} != -- ]]; do
	(($# >= 2)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 125; }
	case $1 in
	--cpus) number "$@"; cpus=$2 ;;
	--mem) number "$@"; mem=$2 ;;
	--timeout) number "$@"; limit=$2 ;;
	--kernel) kernel=$2 ;;
	--to-host) number "$@"; net+=",guestfwd=tcp:10.0.2.100:$2-cmd:$relay:$2,,nodelay" ;;
	--to-guest) number "$@"; net+=",hostfwd=tcp:127.0.0.1:$2-10.0.2.15:$2" ;;
	--console) console=$2 ;;
	--channel) channel=$2 ;;
	--qemu) extra+=("$2") ;;
	*) die "unknown option $1" ;;
	esac
	shift 2
done
shift
(($#)) || die "no command given"
((mem <= 2048)) || die "--mem is at most 2048"
here=$(pwd -P)
[[ $here != / ]] || die "refusing to share / writable"
caller_path=$PATH
PATH+=:/usr/sbin:/sbin

# Unpack the kernel once; remove its folder from the cache to get a newer one.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gyre-guest
tree=$cache/${kernel:-default}
mkdir -p "$cache"
run=$(mktemp -d "$cache/run.XXXXXX")
qemu=''
trap '[[ -z $qemu ]] || kill "$qemu" 2>/dev/null || :; rm -rf "$run"' EXIT
if [[ ! -d $tree ]]; then
	# Package lists of our own: the machine's may be stale, and only root can update those.
	mkdir -p "$run/lists/partial"
	apt=(-o "Dir::State::lists=$run/lists" -o "Dir::Cache=$run" -o "APT::Sandbox::User=$(id -un)")
	apt-get -qq "${apt[@]}" update >&2 || :
	for kernel in ${kernel:-linux-image-6.12-amd64 linux-image-amd64 linux-image-generic}; do
		mapfile -t packages < <(apt-cache "${apt[@]}" depends --recurse --important "$kernel" 2>/dev/null |
			grep -E '^linux-(image|binary|modules|modules-extra)-[0-9]+\.[0-9]+\.[0-9]')
		((${#packages[@]} == 0)) || break
	done
	((${#packages[@]})) || die "apt has no kernel package $kernel"
	(cd "$run" && apt-get -qq "${apt[@]}" download "${packages[@]}") >&2 || die "cannot download $kernel"
	for package in "$run"/*.deb; do dpkg -x "$package" "$run/tree"; done
	[[ -d $run/tree/lib ]] || ln -s usr/lib "$run/tree/lib"
	depmod -b "$run/tree" "$(ls "$run/tree/lib/modules")"
	mv -T "$run/tree" "$tree" 2>/dev/null || [[ -d $tree ]] # another run may have won
fi
release=$(ls "$tree/lib/modules")

# The initramfs: busybox, the modules needed to reach the host's files, the job.
mkdir -p "$run"/fs/{bin,dev,mod,host,rw,new}
cp "$(command -v busybox)" "$run/fs/bin/" || die "busybox-static is needed"
n=10
while read -r module; do
	[[ $module == *.zst ]] && unpack=zstd || unpack=xz
	"$unpack" -dcf "$module" >"$run/fs/mod/$n.ko"
	n=$((n + 1))
done < <(modprobe -C /dev/null -d "$tree" -S "$release" -a --show-depends virtio_pci \
	virtio_console virtio_net 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !seen[$2]++ {print $2}')
printf %s "$here" >"$run/fs/cwd"
printf %s "$(realpath "$tree/lib/modules")" >"$run/fs/modules"
printf 'export HOME=/root SYSTEMD_IGNORE_CHROOT=1 PATH=%q\ncd %q && exec %s\n' \
	"$caller_path:/usr/sbin:/sbin" "$here" "${*@Q}" >"$run/fs/job"
install "$(dirname "$0")/init.sh" "$run/fs/init"
(cd "$run/fs" && find . | cpio --quiet -o -H newc -R 0:0) >"$run/initrd"

# Ports 1 to 3 carry stdout, stderr and the status. They end in plain files, so
# that a slow reader cannot hold output back until the guest has powered off.
touch "$run"/{1,2}
console=${console:-$run/console}
ports=()
for n in 1 2 3; do
	ports+=(-chardev "file,id=port$n,path=${run//,/,,}/$n" -device "virtserialport,chardev=port$n,nr=$n")
done
[[ -z $channel ]] ||
	ports+=(-chardev "socket,id=port4,path=${channel//,/,,}" -device "virtserialport,chardev=port4,nr=4")
# With a thread for each CPU, QEMU 7.2 can run stale code as Linux patches itself, which panics it.
timeout --foreground -k 5 "$limit" qemu-system-x86_64 -accel tcg,thread=single -machine q35 \
	-cpu max,la57=off -smp "$cpus" -m "$mem" -nodefaults -display none -no-reboot "${extra[@]}" \
	-kernel "$tree/boot/vmlinuz-$release" -initrd "$run/initrd" -serial "file:$console" \
	-append 'console=ttyS0 loglevel=5 panic=-1 intel_iommu=on no_timer_check mitigations=off cryptomgr.notests' \
	-fsdev local,path=/,id=host,security_model=none,readonly=on,multidevs=remap \
	-fsdev "local,path=${here//,/,,},id=here,security_model=none,multidevs=remap" \
	-device virtio-9p-pci,bus=pcie.0,fsdev=host,mount_tag=host \
	-device virtio-9p-pci,bus=pcie.0,fsdev=here,mount_tag=here \
	-netdev "$net" -device virtio-net-pci,bus=pcie.0,netdev=net,romfile= \
	-device virtio-serial-pci,bus=pcie.0 "${ports[@]}" </dev/null &
qemu=$! result=0
tail -c +1 -f -s 0.1 --pid="$qemu" "$run/1" &
tail -c +1 -f -s 0.1 --pid="$qemu" "$run/2" >&2 &
wait "$qemu" || result=$?
qemu=''
wait
[[ ! -s $run/3 ]] || exit "$(<"$run/3")"
[[ ! -s $console ]] || tail -n 30 "$console" >&2
((result != 124 && result != 137)) || { echo "guest: timed out after $limit s" >&2; exit 124; }
die "the guest stopped before the command finished"
