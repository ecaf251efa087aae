#!/bin/sh
# Installs the wheel, and then this repository by its URL, in new environments outside the checkout, and takes each
# through a whole fine-tune: prove_package.sh TRAINING_PYTHON MODEL. The URL gives what has been committed.
set -eu
checkout=$(realpath "$(dirname "$0")/..")
training_python=$(realpath --no-symlinks "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$training_python" -m build --outdir "$work/dist" "$checkout" >/dev/null
for source in "$work"/dist/*.whl "git+file://$checkout"; do
  cd "$(mktemp -d -p "$work")"
  "${PYTHON:-python3}" -m venv venv
  venv/bin/pip install --quiet --no-compile "${TORCH:-torch}"
  venv/bin/pip install --quiet --no-compile "$source"
  env -u PYTHONDONTWRITEBYTECODE "$training_python" "$checkout/installer/flow.py" "$PWD/venv/bin/weighbridge" "$2"
done
echo "The wheel and the git URL both install, and follow a fine-tune from its plan to the merged model."
