#!/bin/bash
# blktests' NVME_TARGET_CONTROL for Gyre: makes and removes a subsystem with one RAM disk.
#
#   GYRE_SOCKET    a running target's RPC socket; it needs the transport already
#   GYRE_TRTYPE    tcp or rdma
#   GYRE_TRADDR    where it is to listen, on port 4420
#   NVME_IMG_SIZE  the disk's size, as for blktests
set -euo pipefail

host_id=0f01fb42-9f7f-4856-b0b3-51e60b8de349
keys=${GYRE_SOCKET%/*}/keys

# call METHOD MEMBERS. Not through rpc.py, which takes seconds to start in an emulated guest.
call() {
	local reply

	reply=$(echo "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"$1\", \"params\": {$2}}" |
		socat -t 60 - "UNIX-CONNECT:$GYRE_SOCKET")
	[[ $reply == *'"result"'* ]] || { echo "$1: $reply" >&2 && return 1; }
}

show() {
	case $1 in
	--show-blkdev-type) echo device ;;
	--show-trtype) echo "$GYRE_TRTYPE" ;;
	--show-hostnqn) echo "nqn.2014-08.org.nvmexpress:uuid:$host_id" ;;
	--show-hostid) echo "$host_id" ;;
	--show-traddr | --show-host-traddr) echo "$GYRE_TRADDR" ;;
	--show-trsvid) echo 4420 ;;
	--show-subsys-uuid) echo 91fdba0d-f87b-4c25-b80f-db7be1418b9e ;;
	--show-subsysnqn) echo blktests-subsystem-1 ;;
	*) echo "$0: cannot show $1" >&2 && return 2 ;;
	esac
}

# add_key PARAMETER SECRET: prints the member that gives a host this key.
add_key() {
	[[ -n $2 ]] || return 0
	(umask 077 && mkdir -p "$keys" && echo "$2" >"$keys/$1")
	call keyring_file_add_key "\"name\": \"$1\", \"path\": \"$keys/$1\""
	echo ", \"$1\": \"$1\""
}

set_up() {
	local blocks=$(($(numfmt --from=iec "$NVME_IMG_SIZE") / 512)) secrets

	secrets=$(add_key dhchap_key "$host_key" && add_key dhchap_ctrlr_key "$ctrlr_key")
	call bdev_malloc_create "\"name\": \"$nqn\", \"block_size\": 512, \"num_blocks\": $blocks"
	call nvmf_create_subsystem "\"nqn\": \"$nqn\", \"any_name\": true"
	call nvmf_subsystem_add_ns "\"nqn\": \"$nqn\",
		\"namespace\": {\"bdev_name\": \"$nqn\", \"uuid\": \"$uuid\"}"
	call nvmf_subsystem_add_host "\"nqn\": \"$nqn\", \"host\": \"$host\" $secrets"
	call nvmf_subsystem_add_listener "\"nqn\": \"$nqn\", \"listen_address\": {
		\"trtype\": \"$GYRE_TRTYPE\", \"traddr\": \"$GYRE_TRADDR\", \"trsvcid\": \"4420\"}"
}

clean_up() {
	call nvmf_delete_subsystem "\"nqn\": \"$nqn\""
	call bdev_malloc_delete "\"name\": \"$nqn\""
	for key in "$keys"/*; do
		[[ ! -e $key ]] || { call keyring_file_remove_key "\"name\": \"${key##*/}\"" && rm "$key"; }
	done
}

command=$1
shift
[[ $command != config ]] || { show "$1"; exit; }
nqn='' uuid='' host='' host_key='' ctrlr_key=''
while (($#)); do
	case $1 in
	--subsysnqn) nqn=$2 ;;
	--subsys-uuid) uuid=$2 ;;
	--hostnqn) host=$2 ;;
	--hostkey) host_key=$2 ;;
	--ctrlkey | --ctrkey) ctrlr_key=$2 ;;
	*) echo "$0: unknown option $1" >&2 && exit 2 ;;
	esac
	shift 2
done
case $command in
setup) set_up ;;
cleanup) clean_up ;;
*) echo "$0: unknown command $command" >&2 && exit 2 ;;
esac
