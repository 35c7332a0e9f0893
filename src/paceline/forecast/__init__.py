"""The family of forecasts: an ensemble of local and global models, weighted on rolling backtests."""
