"""The features' second moments U and V, on samples and on a whole distribution."""
