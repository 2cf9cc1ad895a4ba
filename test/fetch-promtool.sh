#!/usr/bin/env bash
# Provides promtool beside the programs of fetch-tools.sh. conda-forge's
# prometheus lacks it, so it is unpacked from Debian's, which is not installed.
set -euo pipefail

bin=${KEYTURN_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/keyturn}/bin
[ -x "$bin/promtool" ] && exit
mkdir -p "$bin"
if command -v promtool >/dev/null; then
	ln -sfn "$(command -v promtool)" "$bin/promtool"
	exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if command -v apt-get >/dev/null; then
	# Package lists of its own need no root, and leave the machine's alone.
	mkdir -p "$work/lists/partial"
	apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
	"${apt[@]}" update || true
	for package in promtool prometheus; do # a package of its own since Debian 13
		(cd "$work" && "${apt[@]}" download "$package" 2>/dev/null) || continue
		dpkg-deb --extract "$work/${package}_"*.deb "$work/root"
		install -m 0755 "$work/root/usr/bin/promtool" "$bin/promtool"
		exit
	done
fi
echo "fetch-promtool: no promtool: put one, from any Prometheus release, on PATH" >&2
exit 1
