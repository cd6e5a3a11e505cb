#!/usr/bin/env bash
# usage: build-engine.sh CHECKOUT TARGET
# Builds a checkout so that TARGET/bin holds the engine's program.
set -euo pipefail
checkout=$1 target=$2

if [ -f "$checkout/python/pyproject.toml" ]; then # SGLang
  python3 -m venv "$target" && "$target/bin/pip" install "$checkout/python"
elif [ -d "$checkout/vllm" ]; then
  python3 -m venv "$target" && "$target/bin/pip" install "$checkout"
else # llama.cpp
  cmake -S "$checkout" -B "$target" -DCMAKE_BUILD_TYPE=Release
  cmake --build "$target" --parallel "$(nproc)" --target llama-server
fi
