"""The members of a blend beside the network: how each is fitted, stored and run. No torch."""
