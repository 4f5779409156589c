"""Matches reads to a target's sequences from raw signal, without basecalling. This package imports numba."""
