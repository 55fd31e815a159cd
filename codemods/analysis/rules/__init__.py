"""One file for each rule, with its words. `catalogue.py` finds them."""
