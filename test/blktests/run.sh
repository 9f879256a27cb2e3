#!/bin/bash
# Runs blktests' nvme tests against Gyre in a guest. A test that is skipped counts as a failure.
#
# usage: test/blktests/run.sh BUILD_DIR BLKTESTS_DIR [tcp|rdma]... [NUMBER]...
# The results are left in BUILD_DIR/blktests.
set -euo pipefail

(($# >= 2)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; }
here=$(dirname "$(realpath "$0")") build=$(realpath "$1") checkout=$(realpath "$2")
shift 2

if [[ -z ${GYRE_IN_GUEST-} ]]; then
	[[ -x $checkout/check ]] || { echo "$checkout is not a checkout of blktests" >&2 && exit 2; }
	command -v gawk >/dev/null || { echo "blktests needs gawk" >&2 && exit 2; }
	rm -rf "$build/blktests"
	mkdir "$build/blktests"
	cd "$build/blktests"
	kernel=${XDG_CACHE_HOME:-$HOME/.cache}/gyre-guest/default
	exec "$here/../guest/boot.sh" --mem 2048 --timeout 7200 --console console.log -- \
		env "GYRE_IN_GUEST=$kernel" "$here/run.sh" "$build" "$checkout" "$@"
fi

# docs/testing.md says why the others are left out.
tests=(003 004 005 006 008 010 012 014 018 019 021 022 023 025 026 027 028 029 031 040 041 044 047 061)
transports=() chosen=() results=$PWD
for word; do
	if [[ $word == [0-9]* ]]; then chosen+=("$word"); else transports+=("$word"); fi
done
((${#chosen[@]} == 0)) || tests=("${chosen[@]}")
((${#transports[@]})) || transports=(tcp rdma)

# blktests cannot parse a release such as 6.12.1+deb12-amd64, so it is shown one without the "+".
release=$(uname -r) plain=${release/+/-}
mkdir -p /run/modules /run/bin /boot
mount --bind /usr/lib/modules /run/modules
mount -t tmpfs modules /usr/lib/modules
for name in "$release" "$plain"; do
	ln -sfn "/run/modules/$release" "/usr/lib/modules/$name"
	cp "$GYRE_IN_GUEST/boot/config-$release" "/boot/config-$name"
done
printf '#!/bin/sh\n%s "$@" | tr + -\n' "$(command -v uname)" >/run/bin/uname
chmod +x /run/bin/uname

modprobe -a crc32_generic crc32c_generic rdma_rxe rdma_ucm dummy loop nvme-tcp nvme-rdma nvmet
ip link add d0 mtu 9000 type dummy
ip addr add 192.168.77.1/24 dev d0
ip link set d0 up
rdma link add rxe0 type rxe netdev d0

export PATH=/run/bin:$PATH GYRE_SOCKET=/run/gyre.sock GYRE_TRADDR=192.168.77.1
export NVME_TARGET_CONTROL=$here/control.sh NVMET_BLKDEV_TYPES=device NVME_NUM_ITER=5 USE_RXE=1

# 031 makes a port of Linux's own target that it never uses. 044 sets that target's DH group for
# the host, so Gyre is held to the same one. 029 sends single commands of over 512 KiB.
mount -t configfs config /sys/kernel/config
mkdir "/sys/kernel/config/nvmet/hosts/$("$NVME_TARGET_CONTROL" config --show-hostnqn)"
cat >/run/gyre.json <<-JSON
	{"subsystems": [{"subsystem": "nvmf", "config": [
		{"method": "nvmf_set_config", "params": {"dhchap_dhgroups": ["ffdhe2048"]}},
		{"method": "nvmf_create_transport", "params": {"trtype": "tcp", "max_io_size": 1048576}},
		{"method": "nvmf_create_transport", "params": {"trtype": "rdma", "max_io_size": 1048576}}]}]}
JSON
"$build/bin/nvmf_tgt" -r "$GYRE_SOCKET" -c /run/gyre.json 2>target.log &
target=$!
"$here/../../scripts/rpc.py" -s "$GYRE_SOCKET" -r 300 framework_wait_init

cd "$checkout"
passed=0 failed=0
for transport in "${transports[@]}"; do
	for test in "${tests[@]}"; do
		size=32M
		[[ $test != 012 ]] || size=350M # XFS needs 300
		GYRE_TRTYPE=$transport NVMET_TRTYPES=$transport NVME_IMG_SIZE=$size \
			./check --output "/run/results/$transport" "nvme/$test" || :
		if grep -qs '^status.pass' /run/results/"$transport"/*/nvme/"$test"; then
			passed=$((passed + 1))
		else
			failed=$((failed + 1))
			echo "nvme/$test did not pass over $transport"
		fi
	done
done
cp -r /run/results/. "$results"
kill "$target"
wait "$target" || { failed=$((failed + 1)) && echo "the target did not stop cleanly"; }
echo "$passed passed, $failed failed"
((failed == 0))
