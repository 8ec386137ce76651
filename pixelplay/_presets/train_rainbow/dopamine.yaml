# The Rainbow of Dopamine (Castro et al. 2018): C51, n-step returns and priorities.
protocol: sticky
dueling: false
noisy: false
double: false
importance_exponent: 0.5
importance_end: 0.5
epsilon_start: 1
epsilon_end: 0.01
clip: 0
num_envs: 1
init: dopamine
precision: float32
stack_padding: zeros

pixels:
  network: dopamine
