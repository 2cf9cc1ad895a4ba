#!/usr/bin/env bash
# Provides the real servers that the tests run, as links in $tools/bin.
#
#   test/fetch-tools.sh                  everything that the tests need
#   test/fetch-tools.sh golangci-lint    only the named groups: etcd, kine, kube,
#                                        kube-old, kube-new, promtool, etcd-old,
#                                        postgres, age, golangci-lint
#
# The tests need kube-new only if KEYTURN_KUBERNETES chooses its version.
set -euo pipefail

age=1.3.1 kube=1.34.3 kube_old=1.29.4 kine=0.17.6 golangci=2.12.2
repo=$(cd "$(dirname "$0")/.." && pwd)
kube_new=$(sed -n 's|.*k8s.io/kubernetes v\([^ ]*\).*|\1|p' "$repo/test/tools/kubernetes/go.mod")
tools=${KEYTURN_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/keyturn}
mkdir -p "$tools/bin"
tools=$(cd "$tools" && pwd)
exec 9>"$tools/lock"
flock 9

say() { echo "fetch-tools: $*" >&2; }
die() { say "$@"; exit 1; }
have() { for name; do [ -x "$tools/bin/$name" ] || return 1; done; }
link() { ln -sfn "$(readlink -f "$1")" "$tools/bin/${2:-$(basename "$1")}"; }

# conda DIR PROGRAM PACKAGE... installs the packages in $tools/DIR, unless
# PROGRAM is there already.
conda() {
	local dir=$tools/$1 program=$2
	shift 2
	[ -x "$dir/bin/$program" ] && return
	command -v micromamba >/dev/null || return 1
	say "installing $* from conda-forge"
	micromamba create -q -y -p "$dir" --override-channels -c conda-forge "$@" >&2
}

# kube_dir VERSION prints a directory with a kube-apiserver of that minor version.
kube_dir() {
	local minor=${1%.*} dir
	for dir in "${KUBEBUILDER_ASSETS:-}" "$(dirname "$(command -v kube-apiserver || true)")"; do
		if [ -x "$dir/kube-apiserver" ] && [[ $("$dir/kube-apiserver" --version) == *" v$minor."* ]]; then
			echo "$dir"
			return
		fi
	done
	if conda "kube-$1" kube-apiserver "kubernetes-server=$1" "kubernetes-client=$1"; then
		echo "$tools/kube-$1/bin"
		return
	fi
	say "fetching kube-apiserver $minor with setup-envtest"
	go run sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.22 use "$minor.x" --bin-dir "$tools/envtest" -p path ||
		die "no kube-apiserver $minor: install micromamba, or set KUBEBUILDER_ASSETS"
}

fetch_kube() {
	local programs=(kube-apiserver kubectl kubeadm kube-controller-manager kube-scheduler) dir name
	have "${programs[@]}" && return
	dir=$(kube_dir $kube)
	for name in "${programs[@]}"; do
		# envtest's assets hold only the first two.
		if [ -x "$dir/$name" ]; then
			link "$dir/$name"
		elif command -v "$name" >/dev/null; then
			link "$(command -v "$name")" "$name"
		elif conda kube-$kube "$name" kubernetes-server=$kube kubernetes-client=$kube; then
			link "$tools/kube-$kube/bin/$name"
		else
			die "no $name: install micromamba, or put $name ${kube%.*} on PATH"
		fi
	done
}

fetch_kube_old() {
	local name=kube-apiserver-${kube_old%.*} dir
	have "$name" && return
	dir=$(kube_dir $kube_old)
	link "$dir/kube-apiserver" "$name"
}

fetch_kube_new() {
	local dir=$tools/kube-$kube_new/bin version=k8s.io/component-base/version minor=${kube_new%.*} name
	for name in kube-apiserver kube-controller-manager; do
		if [ ! -x "$dir/$name" ]; then
			say "building $name $kube_new"
			go build -C "$repo/test/tools/kubernetes" -o "$dir/$name" \
				-ldflags "-s -X $version.gitVersion=v$kube_new -X $version.gitMajor=${minor%.*} -X $version.gitMinor=${minor#*.}" "k8s.io/kubernetes/cmd/$name"
		fi
		link "$dir/$name" "$name-$minor"
	done
}

fetch_etcd() {
	local dir
	dir=$tools/etcd-$(sed -n 's|.*go.etcd.io/etcd/server/v3 v\([^ ]*\).*|\1|p' "$repo/test/tools/go.mod")/bin
	if [ ! -x "$dir/etcd" ] || [ ! -x "$dir/etcdutl" ]; then
		say "building etcd and etcdutl"
		go build -C "$repo/test/tools" -o "$dir/etcd" go.etcd.io/etcd/server/v3
		go build -C "$repo/test/tools" -o "$dir/etcdutl" go.etcd.io/etcd/etcdutl/v3
	fi
	link "$dir/etcd"
	link "$dir/etcdutl"
}

# conda-forge has no kine. Its SQLite is C, and compiles over a minute sooner at -O0.
fetch_kine() {
	local dir=$tools/kine-$kine/bin
	if [ ! -x "$dir/kine" ]; then
		say "building kine"
		CGO_ENABLED=1 CGO_CFLAGS=-O0 GOBIN=$dir go install github.com/k3s-io/kine@v$kine
	fi
	link "$dir/kine"
}

# etcdctl comes with this one.
fetch_etcd_old() {
	have etcdctl etcd-3.4 && return
	conda etcd-3.4.16 etcdctl etcd=3.4.16 || die "no etcd 3.4: install micromamba"
	link "$tools/etcd-3.4.16/bin/etcdctl"
	link "$tools/etcd-3.4.16/bin/etcd" etcd-3.4
}

# Only the soak runs this. It is not installed from here, as Debian's package starts a service.
fetch_postgres() {
	local servers=(/usr/lib/postgresql/*/bin/postgres)
	[ -x "${servers[-1]}" ] || die "no PostgreSQL: install Debian's package postgresql, whose service can be disabled"
	link "${servers[-1]}"
}

fetch_age() {
	conda age-$age age age=$age || GOBIN=$tools/age-$age/bin go install filippo.io/age/cmd/age@v$age
	link "$tools/age-$age/bin/age"
}

fetch_promtool() { "$repo/test/fetch-promtool.sh"; }

fetch_golangci_lint() {
	conda golangci-lint-$golangci golangci-lint golangci-lint=$golangci ||
		GOBIN=$tools/golangci-lint-$golangci/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci
	link "$tools/golangci-lint-$golangci/bin/golangci-lint"
}

if [ $# -eq 0 ]; then
	set -- kube kube-old promtool etcd etcd-old kine age
	[ "${KEYTURN_KUBERNETES:-}" != "${kube_new%.*}" ] || set -- "$@" kube-new
fi
for group; do
	declare -F "fetch_${group//-/_}" >/dev/null || die "unknown group $group"
	"fetch_${group//-/_}"
done
