"""The exact score of a folded manifold, by the replica formula."""
