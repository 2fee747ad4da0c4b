"""What a careful researcher would write instead, for ReLU on a linear manifold."""
