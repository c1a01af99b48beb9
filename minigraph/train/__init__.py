"""Module and what it trains with: `mx.mod`, `mx.io`, `mx.optimizer`, `mx.init` and the rest."""
