"""What is run, with no data in it: a config, its models, and the way from records to readings."""
