"""How sound gets from talkers to microphones: simulated rooms, the free field and measured rooms."""
