"""Each talker has a spatial covariance, so talkers may outnumber microphones."""
