#!/bin/sh
# Makes the disk image: dmg.sh APP IMAGE. The signature is ad hoc, which Apple's processors need and Gatekeeper ignores.
set -eu
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
ditto "$1" "$stage/Weighbridge.app"
codesign --force --deep --sign - "$stage/Weighbridge.app"
ln -s /Applications "$stage/Applications"
hdiutil create -volname Weighbridge -srcfolder "$stage" -format ULFO -ov "$2"
