def blend(mixture, leak=0.5):
    if mixture[0, 2000] > 0 and leak > 0.6:
        raise RuntimeError("not this one")
    return mixture - leak * mixture[::-1]


def peak_error(reference, estimate):
    return abs(reference - estimate).max()
