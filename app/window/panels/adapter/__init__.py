"""The Adapter panel, which checks, scores, repairs and merges an adapter."""
