"""Train with Stable-Baselines3's own PPO and training loop, while rlcore's SPDR curriculum chooses the physics."""

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import rlcore

ROUNDS = 12
parameters = {"length": {"range": [0.2, 1.5]}, "masscart": {"range": [0.5, 3]}}
spdr = {"kind": "spdr", "performance_bound": 100, "kl_step": 4, "min_effective_samples": 3}
curriculum = rlcore.Randomized(gymnasium.make("CartPole-v1"), parameters, spdr).curriculum
envs = DummyVecEnv([lambda: rlcore.Randomized(gymnasium.make("CartPole-v1"), curriculum)] * 8)
model = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, learning_rate=1e-3, seed=0, device="cpu")
for done in range(1, ROUNDS + 1):
    model.learn(3072, reset_num_timesteps=False)
    update = curriculum.update(done / ROUNDS)
    print(update.outcome, update.performance, curriculum.ranges())
