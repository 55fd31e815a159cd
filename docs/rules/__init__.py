"""The pages of the rules, installed as `autograd_fix.rule_pages` for `autograd-fix explain`."""
