#!/bin/sh
# Installs the package in a clean Debian that has no Python, and uses it there: prove.sh PACKAGE TRAINING_PYTHON MODEL.
# Needs root, debootstrap, lintian, Xvfb and xdotool.
set -eu
deb=$(realpath "$1")
training_python=$(realpath --no-symlinks "$2")
model=$3
root=$(mktemp -d)
display=
cleanup() {
  [ -z "$display" ] || kill "$server"
  findmnt --list --noheadings --output TARGET | grep "^$root/" | sort -r | xargs -r umount
  rm -rf --one-file-system "$root"
}
trap cleanup EXIT
inside() { chroot "$root" env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"; }

lintian --fail-on error "$deb" &
linting=$!
debootstrap --variant=minbase "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$root" >/dev/null
chmod 755 "$root"
mount -t proc proc "$root/proc"
cp /etc/hosts "$root/etc/hosts"
cp "$deb" "$root/weighbridge.deb"
inside apt-get update -qq
inside apt-get install -y -qq --no-install-recommends /weighbridge.deb >/dev/null
if inside sh -c 'command -v python3 || command -v python'; then exit 1; fi

inside weighbridge doctor
inside weighbridge sample /root/sample
inside weighbridge check /root/sample/model
inside weighbridge sweep /root/sample/model --tokens 256 --dtype fp32 --repeats 1
inside weighbridge fit /root/sample/model --tokens 64 --lora-rank 4 --qlora --dtype fp32 --measure
inside weighbridge explain /root/sample/run-died | grep would-fit

# Only now does a Python come in, as the environment that a user would train in. It is not on the PATH.
for prefix in $("$training_python" -c 'import sys; print(sys.prefix, sys.base_prefix)'); do
  [ "$prefix" != /usr ] || { echo "The training Python must not be the system's own." >&2; exit 1; }
  mkdir -p "$root$prefix"
  mount --bind -o ro "$prefix" "$root$prefix"
done
inside apt-get install -y -qq --no-install-recommends libsqlite3-0 libssl3 libffi8 >/dev/null  # For that Python.
mkdir "$root/root/flow"
cp -rL "$model" "$root/root/flow/base"
for script in flow tickets fine_tune; do cp "$(dirname "$0")/../$script.py" "$root/root/flow"; done
inside sh -c "cd /root/flow && $training_python flow.py weighbridge base"

# The server runs outside, so that its own libraries cannot make up for any that the package forgot.
Xvfb -displayfd 3 -screen 0 1400x900x24 -nolisten tcp -noreset 3>"$root/display" 2>/dev/null &
server=$!
until [ -s "$root/display" ]; do sleep 0.2; done
display=:$(cat "$root/display")
inside DISPLAY="$display" timeout 20 weighbridge /root/sample/adapter-broken &
window=$!
DISPLAY=$display timeout 19 xdotool search --sync --onlyvisible --name '^Weighbridge$' >/dev/null
wait "$window" || [ $? = 124 ]  # It stayed open until it was told to stop.

mkdir -p "$root/root/.config/weighbridge"
echo '{"version": 1, "engine": "builtin"}' >"$root/root/.config/weighbridge/settings.json"
inside dpkg --install /weighbridge.deb >/dev/null  # Over itself, which takes the steps of an upgrade.
inside weighbridge --version
inside dpkg --purge weighbridge >/dev/null
[ -s "$root/root/.config/weighbridge/settings.json" ]
[ -z "$(find "$root/usr" -iname '*weighbridge*')" ]
wait "$linting"
echo "The package installs, runs, upgrades and goes again, and lintian finds no error."
