#!/bin/bash
# Slurm 24.11 with accounting, in a Debian 13 root on a Debian 12 machine. Run as root.
#
#   modern.sh CMD...    run CMD in that root, in this checkout, with its Python on PATH
#
# The first call builds the root in MODERN_ROOT, which takes a few minutes. It installs nothing
# on the machine, and mounts only inside a namespace of its own. MIRROR overrides Debian's.
set -euo pipefail
ROOT=$(realpath -m "${MODERN_ROOT:-${TMPDIR:-/tmp}/nightring-debian-13}")
CHECKOUT=$(realpath "$(dirname "$0")/..")

enter() {
  unshare --mount --propagation private bash -euc '
    mount --bind "$0" "$0"; cd "$0"
    for folder in proc sys dev; do mount --rbind /$folder $folder; done
    mount --bind "$1" srv/nightring
    pivot_root . old; umount --lazy /old; cd /srv/nightring
    exec env -i HOME=/root LANG=C.UTF-8 PIP_CERT=/srv/ca.crt PYTHONDONTWRITEBYTECODE=1 \
      PATH=/opt/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin "${@:2}"' "$ROOT" "$CHECKOUT" "$@"
}

build() (
  [ -z "$(ls -A "$ROOT" 2>/dev/null)" ] || { echo "$ROOT is not empty. Remove it." >&2; exit 2; }
  tmp=$(mktemp -d); trap 'rm -rf "$tmp"' EXIT
  chmod 777 "$tmp"; cd "$tmp"
  apt-get -qq update && apt-get -qq download debootstrap libmariadb3
  for deb in ./*.deb; do dpkg-deb -x "$deb" x; done
  DEBOOTSTRAP_DIR=$tmp/x/usr/share/debootstrap x/usr/sbin/debootstrap --variant=minbase \
    --include=ca-certificates trixie "$ROOT" ${MIRROR:+"$MIRROR"} >log || { tail log; exit 1; }
  mkdir -p "$ROOT"/{old,srv/nightring,opt/oldmariadb}
  cp /etc/hosts "$ROOT/etc/hosts" # the lab mounts its own over it
  cp /etc/ssl/certs/ca-certificates.crt "$ROOT/srv/ca.crt"
  # slurmdbd dies at once with Debian 13's MariaDB client library, and works with Debian 12's.
  cp -L x/usr/lib/*/libmariadb.so.3 "$ROOT/opt/oldmariadb/"
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$ROOT/usr/sbin/policy-rc.d"
  enter bash -euc 'apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends slurmctld slurmd \
      slurm-client slurmdbd slurm-wlm-mysql-plugin mariadb-server munge libpmix2t64 iproute2 \
      nftables procps hostname cron tzdata python3-venv >/srv/apt.log 2>&1 || { tail /srv/apt.log; exit 1; }
    python3 -m venv /opt/venv'
  touch "$ROOT/built"
)

[ $# -gt 0 ] || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
[ -e "$ROOT/built" ] || build
if ! cmp -s "$CHECKOUT/pyproject.toml" "$ROOT/installed"; then
  enter pip install --quiet -c constraints.txt -e '.[jax,notify,dev]'
  cp "$CHECKOUT/pyproject.toml" "$ROOT/installed"
fi
enter "$@"
