#!/bin/bash
# Uses an installed Gyre as its user would, with only PATH and pkg-config to find it.
#
# usage: use.sh PREFIX
set -euxo pipefail
share=$1/share
nqn=nqn.2016-06.io.spdk:cnode1
address='trtype:tcp traddr:127.0.0.1 trsvcid:4420'

# serve FLAG...: start a target, on the default socket.
serve() {
	nvmf_tgt "$@" &
	target=$!
	rpc.py -r 300 framework_wait_init
}

stop() {
	kill "$target"
	wait "$target"
}

measure() {
	nvme_perf -r "$address" -q 32 -o 4096 -w randrw -t 0.2 | awk '$1 == "Total" && $3 > 0' | grep .
}

serve
rpc.py bdev_malloc_create 64 512 -b Malloc0
rpc.py nvmf_create_transport -t TCP
rpc.py nvmf_create_subsystem $nqn -a
rpc.py nvmf_subsystem_add_ns $nqn Malloc0
rpc.py nvmf_subsystem_add_listener $nqn -t tcp -a 127.0.0.1 -s 4420
rpc.py save_config >target.json
stop

serve -c target.json
measure
[[ $(gyre_top.py -n 1 -d 0.1) == *Malloc0* && $(nvme_identify -r "$address") == *$nqn* ]]
cat >host.json <<END
{"subsystems": [{"subsystem": "bdev", "config": [{"method": "bdev_nvme_attach_controller", "params":
  {"name": "N", "trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": "4420", "subnqn": "$nqn"}}]}]}
END
bdevperf --no-rpc-server -c host.json -w verify -q 8 -o 4096 -t 0.2
if [[ -n ${ENGINES-} ]]; then
	fio --name=verify --thread --ioengine="$ENGINES/spdk_bdev" --spdk_json_conf=host.json \
		--filename=Nn1 --rw=randwrite --size=1M --verify=crc32c
fi
stop

# completes WORD...: what the shell offers for the last word.
completes() {
	set +x
	COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
	# shellcheck disable=SC1090 # an installed file
	source "$share/bash-completion/completions/$1"
	_gyre "$1" "${*: -1}"
	echo "${COMPREPLY[*]}"
}
[[ $(completes nvmf_tgt --exp) == --export && $(completes blob_tool ch) == check ]]
[[ $(completes rpc.py -s x bdev_malloc_c) == bdev_malloc_create ]]
[[ $(completes rpc.py bdev_malloc_create --u) == --uuid ]]

for name in nvmf_tgt iscsi_tgt vhost bdevperf nvme_perf nvme_identify blob_tool rpc.py gyre_top.py; do
	zcat -f "$share/man/man1/$name".1* >page.1
	mandoc -Tlint -Wwarning page.1
	mandoc page.1 | sed 's/.\x08//g' | grep -F -- '-h, --help'
done

# pkg-config gives lists of words.
# shellcheck disable=SC2046
for source in "$share"/doc/gyre/examples/*.c; do
	name=$(basename "$source" .c)
	for compiler in 'cc -std=c11 -x c' 'c++ -std=c++17 -x c++'; do
		$compiler -Wall -Wextra -Werror $(pkg-config --cflags gyre) -c "$source" -o example.o
		# As clang and some builds of GCC do, keep every library that is named.
		link=("${compiler%% *}" '-Wl,--no-as-needed' example.o)
		"${link[@]}" $(pkg-config --libs gyre) -o "$name.${compiler%% *}.shared"
		"${link[@]}" $(pkg-config --static --libs gyre) -o "$name.${compiler%% *}.static"
	done
done
for kind in {cc,c++}.{shared,static}; do
	[[ $("./bdev_hello.$kind") == 'Malloc0 holds: Hello, world' ]]
	[[ $(readelf -d "bdev_hello.$kind") == *libgyre.so.1* ]] && linked=shared || linked=static
	[[ $kind == *.$linked ]]
done

cp -r "$share/doc/gyre/examples/module" .
make -C module
serve --module module/window.so
[[ $(rpc.py rpc_get_methods) == *bdev_window_create* ]]
stop
