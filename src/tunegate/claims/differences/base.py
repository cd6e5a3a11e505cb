from tunegate.claims.differences import Difference as Difference
