"""The two proofs that a rewrite needs: nothing else holds the tensor, and the result is the same."""
