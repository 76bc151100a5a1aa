"""LSTM-DQN (Narasimhan, Kulkarni and Barzilay, 2015), for text or numeric observations and discrete actions.

An action, called a command in text games, may have several parts, such as a verb and an object. Each part has its own
head of Q-values.
"""
