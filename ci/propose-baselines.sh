#!/usr/bin/env bash
# usage: propose-baselines.sh RUN...
# Refreshes baselines from run folders, and opens a pull request that shows old against new.
# A run that is refused fails the job, and does not hold back the others.
set -euo pipefail
status=0
changes=$(mktemp)
for run in "$@"; do
  tunegate baseline refresh --run "$run" --reason="${REASON:-}" 2>&1 | tee -a "$changes" || status=$?
done
if [ -z "$(git status --porcelain baselines)" ]; then
  echo "No baseline was refreshed." >&2
  exit 1
fi
branch=tunegate-baselines-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT
git switch --create "$branch"
git add baselines
git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
  commit --message "Refresh the baselines" --message "${REASON:-No figure got worse.}"
gh auth setup-git
git push origin "$branch"
# Indented, so that it stays text.
head -c 50000 "$changes" | sed 's/^/    /' |
  gh pr create --base "$GITHUB_REF_NAME" --head "$branch" --title "Refresh the baselines" --body-file -
exit $status
