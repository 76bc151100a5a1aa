"""LSTM-DQN (Narasimhan, Kulkarni and Barzilay, 2015): one Q head for each part of a command."""
