"""Playing games: one adapter for each engine, the back ends, and the batch above them."""
