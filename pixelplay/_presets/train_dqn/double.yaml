# Double DQN, with the tuned settings of van Hasselt et al. 2016.
double: true
shared_bias: true
target_every: 30k
epsilon_end: 0.01
eval_epsilon: 0.001
