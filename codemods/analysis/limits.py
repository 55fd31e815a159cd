"""Every limit of the analysis, with its reason. None depends on the length of a file."""

from __future__ import annotations

# Work is counted in one unit, a few microseconds, so that output is the same on any machine.
STATEMENT_WORK = 25
CALL_WORK = 15
CONDITION_WORK = 2
"""For each node of a path condition that has to be worked out."""
VISIT_WORK = 1
"""For each object, item or graph node that a search of the heap or of the tape meets."""
RUN_WORK = 600
"""For setting a run up and reading its results."""

OWN_BUDGET = 8_000
"""For a root's own statements."""
OWN_STATEMENT_CREDIT = 150
"""What each statement of a root adds to its budget, so that a long function is followed to its end."""
FUNCTION_BUDGET = 9_000
"""For what one function calls. Past it, calls are deferred and path conditions widened."""
TRAINING_BUDGET = 15_000
"""For training code, whose helpers are followed and whose models are not."""
MODELS_BUDGET = 40_000
"""For training code with its models, which are followed only to settle a suspicion or for a hook."""
BUILDING_BUDGET = 20_000
"""For the models that a trainer's constructor builds, to the same end."""
LIVE_MODEL_BUDGET = 3_000_000
"""For all that one call of `out_of_place` follows."""
OVERDRAFT = 15_000
"""Work that cannot be put off may overrun a budget by this much. Then the run stops."""
CALLERS_BUDGET = 25_000
"""For all the runs of one function's callers."""
ENTRIES_BUDGET = 50_000
"""For the callers of a file's training code."""
OTHER_ENTRIES_BUDGET = 25_000
"""For the training of other files that runs through a file."""

ROUNDS = 6
"""How often a run is repeated to follow the calls that its writes turn out to depend on."""
ROUNDS_BUDGET = 60_000
"""No further round begins once those before it have cost this much."""
CALL_DEPTH = 30
RECURSION = 3
RESULT_DEPTH = 3
"""How deep in lists and dicts a returned layer is looked for, to try it out."""

HELPER_DEPTH = 2
TRAINING_HELPER_DEPTH = 3
"""How many calls deep the def-use passes follow helpers that lead to no write, or to no backward."""

CALLERS = 24
"""A function that is used in more places keeps its writes to arguments."""
CALLER_LEVELS = 6
OPTIONAL_CALLERS = 4
"""The nearest callers that are run where safety does not need them all."""
OPTIONAL_CALLER_LEVELS = 2
SUBCLASS_LEVELS = 4
"""How many calls above a write a method is tried with the subclasses that fill its gaps."""
TRAINING_CALLER_LEVELS = 4
LEAD_LEVELS = 2
"""Through how many files a call is known, by its name, to lead to a backward or a hook."""
ENTRY_LEVELS = 4
"""How many files may lie between a write and the training that runs it."""
ENTRY_FILES = 8
STAR_IMPORTS = 40
"""How many files are searched for a name that `import *` may have brought."""

EXACT_CUBES = 48
"""A path condition with more alternatives is widened. Its cost can grow exponentially."""
COARSE_CUBES = 4
"""The same, once the budget is spent."""
EQUALITIES = 3
"""How many constants a value is remembered to have been compared with."""
ALTERNATIVES = 8
"""A value with more is widened: its alternatives are merged."""
EXACT_ALTERNATIVES = 2
"""Those that widening leaves as they are, so that faults can still be shown on them."""
OBJECT_ALTERNATIVES = 12
"""Objects cannot be merged. Past this many, the analysis loses track of them."""
ITEMS = 400
"""A longer list is no longer followed item by item. Doubling one in a loop would never end."""
CONSTANT_ITEMS = 6
"""A loop over more constants runs as one of unknown length."""
INDEXED_CONSTANTS = 20
"""An unknown index into more constants gives an unknown number."""
GUESSED_VALUES = 4
"""How many values an unknown key may find, or an unseen caller pass to a callback."""
EPOCH_WORK = 10_000
"""A loop around a training loop is not run again once it has cost this much."""
UNROLLED_RANGE = 4
UNROLLED_NESTING = 2
FOLDED_NUMBER = 10**6
FOLDED_TEXT = 200

WRITE_HISTORY = 6
"""How many writes on different paths a tensor's graph remembers."""
RECENT_READS = 8
ALIAS_NAMES = 6
"""How many of a tensor's names are kept as evidence."""
KIND_ANCESTORS = 200
"""How many operands back the analysis looks for what shows a value to be a tensor."""
PLAIN_NAMES = 3
"""Through how many variables the outline follows a number or a container.

The interpreter decides the rest.
"""
MISTAKES = 2
"""A function with more in-place methods that would each break a backward was not written for one."""
CARRIER_DEPTH = 4
"""How many attributes deep a graph that is carried between iterations is looked for."""

CACHED_LINES = 200_000
"""The syntax trees that stay in memory between files, at about a kilobyte a line.

No verdict depends on it.
"""
CACHED_LINES_OF_A_WORKER = 65_000
"""The same for each of several processes."""
CACHED_NEIGHBOURS = 12
"""How many of the latest trees stay, though nothing has shown that they will be needed again."""
CACHED_TEXT = 100_000_000
"""The same for the text of files, in characters."""
CACHED_WORK = 1_500_000
"""The same for training entries, by the work of their runs, at some 40 bytes a unit."""
