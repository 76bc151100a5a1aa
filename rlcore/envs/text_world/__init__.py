"""Generated TextWorld games (Côté et al., 2018) as one Gymnasium environment. It needs the `textworld` extra."""
