#!/bin/bash
# Puts each of Gyre's files in place, or takes it away. make install and make uninstall run this,
# with B, VERSION, FIO_DIR, STATIC_LIBS, DESTDIR, PREFIX and LIBDIR in the environment.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/../.."
umask 022

action=$1
bin=$PREFIX/bin share=$PREFIX/share
programs=(nvmf_tgt bdevperf nvme_perf nvme_identify blob_tool)
commands=(rpc.py gyre_top.py)

# place PATH COMMAND...: have the command make that file, whose full name it gets last.
place() {
	local path=$DESTDIR$1

	# Never write into an old file: a running program may have it mapped.
	rm -f "$path"
	[[ $action == install ]] || return 0
	mkdir -p "${path%/*}"
	"${@:2}" "$path"
}

# copy MODE FOLDER FILE...
copy() {
	for file in "${@:3}"; do place "$2/${file##*/}" install -m "$1" "$file"; done
}

# fill TEMPLATE PATH
fill() {
	local text
	text=$(<"$1")
	text=${text//\/usr\/local/"$PREFIX"} text=${text//@LIBDIR@/"$LIBDIR"}
	text=${text//@VERSION@/"$VERSION"} text=${text//@STATIC_LIBS@/"$STATIC_LIBS"}
	printf '%s\n' "$text" >"$2"
}

# describe PROGRAM: its manual page and its completion.
describe() {
	place "$share/man/man1/${1##*/}.1" python3 -B scripts/package/man_page.py "$VERSION" "$1"
	place "$share/bash-completion/completions/${1##*/}" ln -s ../../gyre/completion.bash
}

copy 644 "$PREFIX/include/gyre" include/gyre/*.h
copy 644 "$LIBDIR" "$B/lib/libgyre.a"
place "$LIBDIR/libgyre.so.$VERSION" install -m 644 "$B/lib/libgyre.so"
place "$LIBDIR/libgyre.so.${VERSION%%.*}" ln -s "libgyre.so.$VERSION"
place "$LIBDIR/libgyre.so" ln -s "libgyre.so.${VERSION%%.*}"
for name in gyre gyre-shared; do
	place "$LIBDIR/pkgconfig/$name.pc" fill "scripts/package/$name.pc.in"
done
for engine in spdk_bdev spdk_nvme; do
	[[ $action == install && -z $FIO_DIR ]] || copy 644 "$LIBDIR/gyre" "$B/fio/$engine"
done

# Not the build's link named perf, which would shadow Linux's.
for name in "${programs[@]}"; do
	copy 755 "$bin" "$B/bin/$name"
	describe "$B/bin/$name"
done
for name in iscsi_tgt vhost; do
	place "$bin/$name" ln -s nvmf_tgt
	place "$share/man/man1/$name.1" ln -s nvmf_tgt.1
	place "$share/bash-completion/completions/$name" ln -s nvmf_tgt
done
copy 755 "$share/gyre/scripts" "${commands[@]/#/scripts/}" scripts/{setup,gen_nvme}.sh
copy 644 "$share/gyre/scripts" scripts/rpc_schema.jsonl
for name in "${commands[@]}"; do
	place "$bin/$name" ln -s "../share/gyre/scripts/$name"
	describe "scripts/$name"
done
copy 644 "$share/gyre" scripts/package/completion.bash

place "$PREFIX/lib/systemd/system/gyre.service" fill scripts/gyre.service
place "$PREFIX/lib/sysusers.d/gyre.conf" fill scripts/package/sysusers.conf

copy 644 "$share/doc/gyre" README.md LICENSE
copy 644 "$share/doc/gyre/docs" docs/*.*
copy 644 "$share/doc/gyre/examples" examples/*.c
copy 644 "$share/doc/gyre/examples/module" examples/module/{Makefile,*.c}

if [[ $action == uninstall ]]; then
	rm -rf "$DESTDIR$share/gyre/scripts/__pycache__"
	for folder in "$PREFIX/include" "$LIBDIR" "$share" "$share/doc"; do
		[[ ! -d $DESTDIR$folder/gyre ]] || find "$DESTDIR$folder/gyre" -type d -empty -delete
	done
fi
[[ -n $DESTDIR || ! -w /etc ]] || PATH=$PATH:/sbin ldconfig
echo "Gyre $VERSION is ${action}ed in $DESTDIR$PREFIX."
