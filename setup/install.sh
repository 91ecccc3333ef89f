#!/usr/bin/env bash
# Downloads a release of mfd, checks it against the release's SHA256SUMS, and adds it to the job's PATH.
# macOS has bash 3.2: nothing newer is used.
set -euo pipefail

die() { echo "::error title=Set up mfd::$*"; exit 1; }

# At a release tag, and so at v1, Cargo.toml holds that release's version.
version=${MFD_VERSION:-$(sed -n '/^version = /{s/.*"\(.*\)".*/\1/p;q;}' "$(dirname "$0")/../Cargo.toml")}
version=${version#v}
[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || die "The version input must be a full version, such as 0.1.0."

case $(uname -sm) in
  'Linux x86_64') target=x86_64-unknown-linux-musl ;;
  'Linux aarch64' | 'Linux arm64') target=aarch64-unknown-linux-musl ;;
  'Darwin x86_64') target=x86_64-apple-darwin ;;
  'Darwin arm64') target=aarch64-apple-darwin ;;
  *) die "There is no mfd binary for $(uname -sm). Use a Linux or macOS runner, on x86_64 or arm64." ;;
esac

archive=mfd-$target.tar.gz
release=${MFD_DOWNLOAD_URL%/}/v$version
cd "$(mktemp -d "$RUNNER_TEMP/mfd.XXXXXX")"
for file in SHA256SUMS "$archive"; do
  curl -fsSL --retry 3 --connect-timeout 20 --max-time 300 -o "$file" "$release/$file" ||
    die "Could not download $release/$file. Check that v$version is released and public, or set download-url."
done

expected=$(awk -v file="$archive" '$2 == file {print $1}' SHA256SUMS)
[[ -n $expected ]] || die "The SHA256SUMS of v$version does not list $archive."
if command -v sha256sum >/dev/null; then found=$(sha256sum <"$archive"); else found=$(shasum -a 256 <"$archive"); fi
[[ ${found%% *} == "$expected" ]] || die "$archive does not match SHA256SUMS, so it was not installed: its SHA-256 is ${found%% *}."

mkdir bin
tar -xzf "$archive" -C bin mfd
bin/mfd --version
echo "$PWD/bin" >>"$GITHUB_PATH"
echo "version=$version" >>"$GITHUB_OUTPUT"
