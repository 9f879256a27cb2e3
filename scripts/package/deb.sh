#!/bin/bash
# Packs what make install would put under /usr into a Debian package. make deb runs this.
set -euo pipefail
cd "$(dirname "$0")/../.."
umask 022

command -v dpkg-shlibdeps >/dev/null || { echo "deb.sh: install dpkg-dev" >&2 && exit 1; }
architecture=$(dpkg --print-architecture)
libdir=/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)
package=$(realpath "$B")/gyre_${VERSION}_$architecture.deb
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

root=$work/debian/gyre
DESTDIR=$root PREFIX=/usr LIBDIR=$libdir scripts/package/install.sh install >/dev/null
cp LICENSE "$root/usr/share/doc/gyre/copyright"
cd "$root"
mapfile -t binaries < <(find usr/bin ".$libdir" -type f ! -name '*.pc' ! -name '*.a')
# Symbols stay, so that a backtrace or a profile has names.
strip --strip-debug "${binaries[@]}" ".$libdir/libgyre.a"
for page in usr/share/man/man1/*; do
	if [[ -L $page ]]; then
		ln -s "$(readlink "$page").gz" "$page.gz" && rm "$page"
	else
		gzip -9n "$page"
	fi
done

mkdir DEBIAN
touch ../control
libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "${binaries[@]/#/$root/}")
cat >DEBIAN/control <<END
Package: gyre
Version: $VERSION
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The Gyre authors} <${DEBEMAIL:-root@localhost}>
Section: admin
Priority: optional
Installed-Size: $(du -sk usr | cut -f1)
Depends: ${libraries#*=}, python3
Suggests: nvme-cli, fio, ibverbs-providers, librbd1, libpmem1, libmicrohttpd12, pkg-config
Description: userspace NVMe-oF, iSCSI and vhost storage framework
 Targets, benchmarks, an RPC client, and the C library beneath them. Gyre takes
 SPDK's RPC methods, config files and command lines.
END
echo 'activate-noawait ldconfig' >DEBIAN/triggers
echo "libgyre ${VERSION%%.*} gyre (>= $VERSION)" >DEBIAN/shlibs
find usr -type f -exec md5sum {} + >DEBIAN/md5sums

# The service is never enabled or restarted here: when disks go away is the operator's choice.
install -m 755 /dev/stdin DEBIAN/postinst <<'END'
#!/bin/sh
set -e
if command -v systemd-sysusers >/dev/null; then systemd-sysusers gyre.conf; fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
END
install -m 755 /dev/stdin DEBIAN/prerm <<'END'
#!/bin/sh
rm -rf /usr/share/gyre/scripts/__pycache__
END
dpkg-deb --root-owner-group -Zgzip --build . "$package" >/dev/null
echo "$package"
