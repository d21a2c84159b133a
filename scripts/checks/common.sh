#!/bin/bash
# What check-packaging and check-dist share. Sourced from the top of the checkout.
. scripts/release/release.sh
export PYTHONDONTWRITEBYTECODE=1 LC_ALL=C PATH=$PATH:/usr/sbin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

step() { echo "== $* (${SECONDS}s)"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

# isolated COMMAND...: runs it with no network and no variables.
isolated() { unshare --net --map-root-user env -i AWS_EC2_METADATA_DISABLED=true "$@"; }

# signals COMMAND...: the command is a cfn-ready that does the main job.
signals() { unshare --net --map-root-user python3 scripts/checks/main_job.py "$@" || fail "$* did not signal"; }

# inspect_tree ROOT PREFIX BINARY
inspect_tree() {
  local root=$1 prefix=$2 unit file
  cmp "$3" "$root$prefix/bin/cfn-ready"
  [ -x "$root$prefix/bin/cfn-ready" ] || fail "$root: the binary is not executable"
  for unit in units/*; do
    sed "s|=/usr/bin/cfn-ready |=$prefix/bin/cfn-ready |" "$unit" | cmp - "$root$prefix/lib/systemd/system/${unit##*/}"
  done
  for file in 'man/man1/cfn-ready.1*' 'bash-completion/*/cfn-ready' 'zsh/*/_cfn-ready' 'fish/*/cfn-ready.fish' 'doc/*/THIRD-PARTY*'; do
    compgen -G "$root$prefix/share/$file" >/dev/null || fail "$root has no $file"
  done
  # A link would be an enabled unit, or a cfn-signal.
  file=$(find "$root" -mindepth 1 \( -type l -o -name cfn-signal -o -perm /6022 -o -type f ! -path "$root$prefix/*" \))
  [ -z "$file" ] || fail "$root should not have: $file"
}

# inspect_packages FOLDER MACHINE: unpacks each format into $work/MACHINE/FORMAT.
inspect_packages() {
  local folder machine=$2 into=$work/$2
  folder=$(realpath "$1")
  local bare=$folder/cfn-ready-$version-$machine rpm=$folder/cfn-ready-$version-1.$machine.rpm deb
  deb=$folder/cfn-ready_$version-1_$(debian_name "$machine").deb
  local query=(rpm --dbpath "$work/rpmdb" --query --package "$rpm")
  mkdir -p "$into"/{archive/usr/local,rpm}
  (cd "$folder" && sha256sum --quiet --check SHA256SUMS && diff <(ls -I SHA256SUMS) <(cut -c67- SHA256SUMS | sort))
  readelf --program-headers --dynamic "$bare" >"$into/elf"
  ! grep -E 'INTERP|NEEDED' "$into/elf" || fail "$bare is not static"
  # Rust makes a static PIE only for x86_64.
  [ "$machine" != x86_64 ] || grep -q 'file type is DYN' "$into/elf" || fail "$bare is not a PIE"

  tar -xzf "$bare.tar.gz" -C "$into/archive/usr/local" --strip-components=1
  inspect_tree "$into/archive" /usr/local "$bare"

  dpkg-deb --extract "$deb" "$into/deb"
  inspect_tree "$into/deb" /usr "$bare"
  ! dpkg-deb --ctrl-tarfile "$deb" | tar -t | grep -vxE '(\./)?(control)?' || fail "the deb has scripts"
  [ -z "$(dpkg-deb --field "$deb" Depends Pre-Depends)" ] || fail "the deb has dependencies"
  [ "$(dpkg-deb --field "$deb" Architecture)" = "$(debian_name "$machine")" ] || fail "the deb's architecture"

  rpm2archive --nocompression - <"$rpm" | tar -xC "$into/rpm"
  inspect_tree "$into/rpm" /usr "$bare"
  [ -z "$("${query[@]}" --scripts --triggers)" ] || fail "the rpm has scripts"
  [ "$("${query[@]}" --queryformat '%{ARCH} %{VERSION}')" = "$machine $package_version" ] || fail "the rpm's header"
  ! "${query[@]}" --requires | grep -v '^rpmlib(' || fail "the rpm has dependencies"
  # Amazon Linux 2 has rpm 4.11, which knows only these digests and features.
  [[ $("${query[@]}" --queryformat '%{SIGMD5} %{SHA1HEADER} %{PAYLOADCOMPRESSOR}') =~ ^[0-9a-f]{32}\ [0-9a-f]{40}\ xz$ ]] ||
    fail "rpm 4.11 needs an MD5 and a SHA-1 digest, and an xz payload"
  ! "${query[@]}" --requires | grep -vE '^rpmlib\((CompressedFileNames|FileDigests|PayloadFilesHavePrefix|PayloadIsXz|TildeInVersions)\)' ||
    fail "the rpm needs a feature that rpm 4.11 lacks"

  unsquashfs -quiet -no-progress -dest "$into/sysext" "$bare.raw"
  inspect_tree "$into/sysext" /usr "$bare"
  for line in ID=_any "ARCHITECTURE=$(systemd_name "$machine")"; do
    grep -qx "$line" "$into/sysext/usr/lib/extension-release.d/extension-release.cfn-ready" || fail "the sysext lacks $line"
  done
}
