"""Where the microphones and talkers are.

In the array's own frame its centre is the origin, and angles are in degrees, anticlockwise from its x axis.
That axis points from microphone 0 to the last of a line, and to microphone 0 of a circle.
"""
