"""The state of an abstract run: values, path conditions, the tape and the limits."""
