"""The steps of blind source separation that methods are made of."""
