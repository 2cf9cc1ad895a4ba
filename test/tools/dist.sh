#!/usr/bin/env bash
# Builds the release: static binaries, Debian packages, an OCI image tarball and
# their checksums. It needs Go and git, and one commit always gives the same bytes.
#
#   KEYTURN_DIST      the directory to write to (default: dist)
#   KEYTURN_VERSION   the version to stamp in (default: the commit's tag, or a pseudo-version)
#   KEYTURN_ARCHES    the architectures to build for (default: "amd64 arm64")
#   KEYTURN_PREBUILT  a static binary for this machine, to package instead of building any
set -euo pipefail
cd "$(dirname "$0")/../.."
export LC_ALL=C

out=${KEYTURN_DIST:-dist}
arches=${KEYTURN_ARCHES:-amd64 arm64}
[ -z "${KEYTURN_PREBUILT:-}" ] || arches=$(go env GOHOSTARCH)
revision=$(git rev-parse HEAD)
SOURCE_DATE_EPOCH=$(git show --no-patch --format=%ct HEAD)
export SOURCE_DATE_EPOCH

version=${KEYTURN_VERSION:-}
if [ -z "$version" ]; then
	version=$(git describe --tags --exact-match --match='v*' 2>/dev/null) ||
		version=v0.0.0-$(TZ=UTC git show --no-patch --format=%cd --date=format-local:%Y%m%d%H%M%S HEAD)-${revision:0:12}
	[ -z "$(git status --porcelain)" ] || version+=+dirty
fi
if ! [[ $version =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.]+)?$ ]]; then
	echo "dist: \"$version\" is not a version such as v1.2.3" >&2
	exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go build -C test/tools -o "$work/" github.com/goreleaser/nfpm/v2/cmd/nfpm ./image

stem=$work/keyturn_${version#v}
binaries=()
for arch in $arches; do
	binary=${stem}_linux_$arch
	if [ -n "${KEYTURN_PREBUILT:-}" ]; then
		install -m 0755 "$KEYTURN_PREBUILT" "$binary"
	else
		echo "dist: building $version for linux/$arch" >&2
		CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags="-s -w -X main.version=$version" -o "$binary" ./cmd/keyturn
	fi
	binaries+=("$arch=$binary")
	# A tilde sorts a pre-release before its release, as a hyphen does in semver.
	ARCH=$arch BINARY=$binary VERSION=$(tr - '~' <<<"${version#v}") \
		"$work/nfpm" package --config test/tools/nfpm.yaml --packager deb --target "${stem}_$arch.deb" >/dev/null
done
"$work/image" -version "$version" -revision "$revision" -time "$SOURCE_DATE_EPOCH" "${binaries[@]}" >"${stem}_image.tar"
(cd "$work" && sha256sum keyturn_* >SHA256SUMS)

# The artifacts of an earlier run go, and nothing else.
mkdir -p "$out"
rm -f "$out"/keyturn_*
mv "$work"/keyturn_* "$work/SHA256SUMS" "$out/"
ls -1d "$out"/keyturn_*
