"""Times thalweg beside its peers, to equal accuracy. Run it as `python -m comparison`."""
