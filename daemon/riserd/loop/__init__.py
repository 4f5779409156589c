"""The decision loop: from chunks, through the models and the policy, to actions and the journal's rows.

Its arrays are indexed by slot, which is the channel number less one.
"""
