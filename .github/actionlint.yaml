paths:
  .github/workflows/*.yml:
    ignore:
      # GitHub has had this key since May 2026, and actionlint 1.7.12 is older.
      - 'unexpected key "queue" for "concurrency" section'
