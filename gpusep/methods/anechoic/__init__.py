"""Methods that take each path for one attenuation and one delay."""
