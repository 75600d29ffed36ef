"""A history played again: the backtest, the queue simulation and the weekly record."""
