from tunegate.claims.differences import between_builds as between_builds
