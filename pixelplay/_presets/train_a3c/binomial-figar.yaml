# The agent draws each repeat from a binomial whose n and p it learns.
extends: doom
binomial_repeats: true
binomial_bias: 20
binomial_entropy_weight: 0.005
discount_by_repeat: true
