#!/usr/bin/env bash
# usage: keep-history.sh RESULTS
# Adds tonight's run folders to the history's branch, and opens an issue if a shift is new.
set -euo pipefail
branch=tunegate-history
folder=$(mktemp -d)/history
notice=$folder.md
runs=()
for record in "$1"/*/run.json; do
  if [ -f "$record" ]; then runs+=("$(dirname "$record")"); fi
done
if [ ${#runs[@]} = 0 ]; then
  echo "No run was uploaded, so the history stays as it is." >&2
  exit 1
fi

gh auth setup-git
git init --quiet --initial-branch "$branch" "$folder"
origin=$(git remote get-url origin)
heads=$(git ls-remote --heads "$origin" "refs/heads/$branch")
if [ -n "$heads" ]; then git -C "$folder" pull --quiet --depth 1 "$origin" "$branch"; fi

if [ "${ACCEPT:-}" = true ]; then runs+=(--accept); fi
tunegate gate night --history "$folder" --notice "$notice" "${runs[@]}" >>"$GITHUB_STEP_SUMMARY"

status=0
if [ -s "$notice" ] && ! gh issue create --title "Performance has shifted: $(date -u +%F)" --body-file "$notice"; then
  # So that the next night reports it again.
  git -C "$folder" restore reported.json || rm "$folder/reported.json"
  status=1
fi
git -C "$folder" add --all
git -C "$folder" -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
  commit --quiet --allow-empty --message "Add the night of $(date -u +%F)"
git -C "$folder" push --quiet "$origin" "$branch"
exit $status
