"""Run the user's program again, on the tool's own account, without changing any file that exists.

`runner` starts and ends a rerun. Inside it, `redirection` sends Python's writes to an `overlay` in a scratch
folder, and `landlock` has the kernel refuse all others.
"""
