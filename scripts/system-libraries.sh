#!/bin/sh
# Installs what Qt needs from the system, or prints the command that would.
#   --xvfb  also the virtual display, for the tests
#   --installer  also what building the Linux installers needs
#   --sshd  instead, an ssh server and client, for the tests of a remote engine
#   --venv  instead, Python's venv module, which Debian and Ubuntu ship apart
set -eu
[ "$(uname)" = Linux ] || exit 0
PATH=$PATH:/sbin:/usr/sbin

# What is needed, and its package for apt-get, dnf and pacman.
QT='
libEGL.so.1              libegl1             libglvnd-egl         libglvnd
libGL.so.1               libgl1              libglvnd-glx         libglvnd
libX11-xcb.so.1          libx11-xcb1         libX11-xcb           libx11
libdbus-1.so.3           libdbus-1-3         dbus-libs            dbus
libfontconfig.so.1       libfontconfig1      fontconfig           fontconfig
libglib-2.0.so.0         libglib2.0-0        glib2                glib2
libxcb-cursor.so.0       libxcb-cursor0      xcb-util-cursor      xcb-util-cursor
libxcb-icccm.so.4        libxcb-icccm4       xcb-util-wm          xcb-util-wm
libxcb-image.so.0        libxcb-image0       xcb-util-image       xcb-util-image
libxcb-keysyms.so.1      libxcb-keysyms1     xcb-util-keysyms     xcb-util-keysyms
libxcb-randr.so.0        libxcb-randr0       libxcb               libxcb
libxcb-render-util.so.0  libxcb-render-util0 xcb-util-renderutil  xcb-util-renderutil
libxcb-shape.so.0        libxcb-shape0       libxcb               libxcb
libxcb-sync.so.1         libxcb-sync1        libxcb               libxcb
libxcb-xfixes.so.0       libxcb-xfixes0      libxcb               libxcb
libxcb-xkb.so.1          libxcb-xkb1         libxcb               libxcb
libxkbcommon-x11.so.0    libxkbcommon-x11-0  libxkbcommon-x11     libxkbcommon-x11'
XVFB='
Xvfb                     xvfb                xorg-x11-server-Xvfb xorg-server-xvfb
xauth                    xauth               xorg-x11-xauth       xorg-xauth'
# The package's dependencies are read from the builder's libraries, so all that Qt's plugins link to must be here.
INSTALLER='
libwayland-client.so.0   libwayland-client0  libwayland-client    wayland
libwayland-cursor.so.0   libwayland-cursor0  libwayland-cursor    wayland
libwayland-egl.so.1      libwayland-egl1     libwayland-egl       wayland
libgtk-3.so.0            libgtk-3-0          gtk3                 gtk3
objdump                  binutils            binutils             binutils
dpkg-deb                 dpkg                dpkg                 dpkg'

case "${1:-}" in
  --venv)
    "${PYTHON:=python3}" -c 'import ensurepip' 2>/dev/null && exit 0
    table="ensurepip $("$PYTHON" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])') python3-pip python" ;;
  --sshd) table='
sshd openssh-server openssh-server openssh
ssh  openssh-client openssh-clients openssh' ;;
  --xvfb) table="$QT$XVFB" ;;
  --installer) table="$QT$INSTALLER" ;;
  *) table=$QT ;;
esac

if command -v apt-get >/dev/null; then column=2 install='apt-get update -qq && apt-get install -y'
elif command -v dnf >/dev/null; then column=3 install='dnf install -y'
elif command -v pacman >/dev/null; then column=4 install='pacman -S --needed --noconfirm'
else column=1 install=
fi

libraries=$(ldconfig -p 2>/dev/null || true)
missing=$(echo "$table" | awk -v column=$column 'NF { print $1, $column }' | while read -r need package; do
  case "$libraries" in *"$need "*) continue ;; esac
  command -v "$need" >/dev/null || echo "$package"
done | sort -u | xargs)
[ -n "$missing" ] || exit 0

if [ -z "$install" ]; then
  echo "If the window does not open, install these with your package manager: $missing" >&2
  exit 0
fi
echo "Installing system packages: $missing"
if [ "$(id -u)" = 0 ]; then
  DEBIAN_FRONTEND=noninteractive sh -c "$install $missing" && exit 0
elif command -v sudo >/dev/null && { [ -t 0 ] || sudo -n true 2>/dev/null; }; then
  sudo sh -c "$install $missing" && exit 0
fi
printf 'They could not be installed from here. Run this, then try again:\n\n    sudo sh -c "%s %s"\n\n' "$install" "$missing" >&2
exit 1
