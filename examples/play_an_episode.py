"""A trained agent in a program of your own: python examples/play_an_episode.py RUN"""

import sys

import pixelplay

agent = pixelplay.load(sys.argv[1])
with agent.make_env() as env:
    observation, _ = env.reset(seed=1)
    agent.reset()
    print("first values:", agent.values(observation))
    score, over = 0.0, False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        score, over = score + float(reward), terminated or truncated
print("score:", score)
